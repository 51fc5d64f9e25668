import pytest

from tests.support.rpc_proxy import rpc_proxy
from tests.support.stellar_model import running


@pytest.fixture
async def model():
    async with running() as model:
        yield model


@pytest.fixture
async def proxy(model):
    async with rpc_proxy(model.url) as proxy, model.reached_at(proxy.url):
        yield proxy
