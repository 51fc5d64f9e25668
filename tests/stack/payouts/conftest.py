import pytest

from tests.support.world import ARBITRUM, QUICK, open_world

SETTINGS = {
    **QUICK,
    "sagas": {**QUICK["sagas"], "subsidyAfterSeconds": 8},
    "fees": {"platformBps": 30},
    "networks": {ARBITRUM: {"burnLimit": 1_000_000}},
    "webhooks": {"allow": ["127.0.0.1/32"], "retrySeconds": [0.2, 0.2], "timeoutSeconds": 60},
}


@pytest.fixture(scope="package")
async def batching(tmp_path_factory):
    """Its own: these tests count all the gas on a chain, and stop services."""
    async with open_world(tmp_path_factory.mktemp("books"), settings=SETTINGS) as world:
        yield world
