import pytest

from tests.support.stellar_model import running


@pytest.fixture
async def model():
    async with running() as model:
        yield model
