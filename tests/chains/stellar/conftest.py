import pytest

from tests.devnet.stellar.model import running


@pytest.fixture
async def model():
    async with running() as model:
        yield model
