"""One chain of each family behind a proxy, and two replicas of everything."""

import pytest

from tests.stack.faults.families.chains import NEXT
from tests.support.books import fill_treasuries
from tests.support.world import QUICK, STELLAR, open_world
from tollway.devnet import files

_TWICE = {"attempts": 2, "firstBackoffSeconds": 0.2}
# A worker that was held up must get its answer, and not a timeout.
_NETWORK = {"rpcTimeoutSeconds": 400, "attestationOverdueSeconds": 3}
SETTINGS = {
    "nats": {"ackWaitSeconds": 2},
    "refunds": {"wholeOpensAccount": False},
    "sagas": {"silenceSeconds": 5},
    "retries": dict.fromkeys(("transfer", "burn", "attestation", "mint", "refund"), _TWICE),
    # A transaction lives long enough for a story to deliver it late.
    "networks": dict.fromkeys(NEXT, _NETWORK) | {STELLAR: _NETWORK | {"transactionSeconds": 12}},
}


@pytest.fixture(scope="package")
async def running_families(tmp_path_factory):
    async with open_world(
        tmp_path_factory.mktemp("families"),
        networks=list(NEXT),
        replicas=2,
        block_seconds=0.5,
        proxied=True,
        settings=files.merged(QUICK, SETTINGS),
    ) as world:
        await fill_treasuries(world)
        yield world


@pytest.fixture
async def families(running_families):
    yield running_families
    for proxy in running_families.proxies.values():
        proxy.reset()
    await running_families.stack.steer_iris(outageStatus=None)
