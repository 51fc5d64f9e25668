import pytest

from tests.support.world import ARBITRUM, BASE, QUICK, open_world

SETTINGS = QUICK | {
    "health": {"watchSeconds": 0.5, "closeAfterSeconds": 4},
    "retries": {step: {"attempts": 1} for step in ("burn", "transfer")},
    "networks": {id: {"treasuryWatchSeconds": 1, "treasuryWindow": 8} for id in (BASE, ARBITRUM)},
}


@pytest.fixture(scope="package")
async def watched_stack(tmp_path_factory):
    """It looks at itself often, and its tests stop it in every way."""
    folder = tmp_path_factory.mktemp("health")
    options = {"settings": SETTINGS, "proxied": True, "networks": (BASE, ARBITRUM)}
    async with open_world(folder, **options) as world:
        yield world


@pytest.fixture
async def watched(watched_stack):
    yield watched_stack
    for proxy in watched_stack.proxies.values():
        proxy.reset()
