import pytest

from tests.support.gateways import replicas
from tests.support.world import QUICK, open_world

SETTINGS = QUICK | {
    "retries": {
        step: {"attempts": 2, "firstBackoffSeconds": 0.2} for step in ("burn", "transfer", "pull")
    },
    "audit": {"periodSeconds": 5},
}


@pytest.fixture(scope="package")
async def running_stack(tmp_path_factory):
    """All four networks behind proxies. Its tests run one after another."""
    folder = tmp_path_factory.mktemp("strays")
    async with open_world(folder, settings=SETTINGS, proxied=True) as world:
        yield world


@pytest.fixture
async def stack(running_stack):
    yield running_stack
    for proxy in running_stack.proxies.values():
        proxy.reset()


@pytest.fixture(scope="package")
async def strict(running_stack):
    """A second gateway, with the setting that `init` and `dev` turn on."""
    async with replicas(running_stack, {"gateway": {"refuseUnknownFields": True}}) as [replica]:
        yield replica


@pytest.fixture(scope="package")
async def second(running_stack):
    async with replicas(running_stack, {}) as [replica]:
        yield replica
