import pytest

from tests.devnet.stellar.world import running


@pytest.fixture
async def world():
    async with running() as world:
        yield world
