import pytest

from tests.support.gateways import NODE_KEY, READER_TOKEN, Replica, replicas
from tests.support.world import BASE, QUICK, STELLAR, open_world


@pytest.fixture(scope="package")
async def edge(tmp_path_factory, traces):
    """Two networks behind proxies. Its tests run one after another, and may hold a chain up."""
    secret = tmp_path_factory.mktemp("secrets") / "reader"
    secret.write_text(READER_TOKEN)
    reader = {"name": "auditor", "token": f"file:{secret}", "readOnly": True}
    async with open_world(
        tmp_path_factory.mktemp("edge"),
        networks=[BASE, STELLAR],
        settings=QUICK | {"gateway": {"adminTokens": [reader]}},
        proxied=True,
        env=traces.env,
    ) as world:
        yield world


@pytest.fixture(scope="package")
async def main(edge):
    return Replica("gateway-0", edge.stack.gateway)


@pytest.fixture(scope="package")
async def hasty(edge):
    """A second replica. It gives up waiting early, lets anyone register, and has a node's key."""
    settings = {
        "gateway": {"settleWaitSeconds": 3},
        "discovery": {"selfRegistration": True, "registrationsPerHour": 2},
        "networks": {BASE: {"rpcUrls": [f"{edge.proxies[BASE].url}/?key={NODE_KEY}"]}},
    }
    async with replicas(edge, settings) as [replica]:
        yield replica
