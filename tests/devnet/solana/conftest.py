import pytest

from tests.chains.solana.world import running_world


@pytest.fixture
async def world():
    async with running_world() as world:
        yield world
