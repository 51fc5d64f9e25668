import msgspec
import pytest

from tests.stack.faults.mesh import open_mesh
from tests.support.world import ARBITRUM, BASE, QUICK
from tollway.devnet import files
from tollway.devnet.iris.behaviour import Behaviour

_TWICE = {"attempts": 2, "firstBackoffSeconds": 0.2}
_NETWORK = {"resendSeconds": 1, "attestationOverdueSeconds": 3, "rpcTimeoutSeconds": 60}
SETTINGS = {
    "nats": {"ackWaitSeconds": 2},
    "gateway": {"settleWaitSeconds": 8},
    "sagas": {"silenceSeconds": 5, "slowRetrySeconds": 1, "unclaimedGraceSeconds": 8},
    # Only a test ends the penalty.
    "iris": {"penaltySeconds": 3600},
    "retries": {
        "pull": {"maxBackoffSeconds": 1},
        "record": _TWICE | {"attemptTimeoutSeconds": 1},
        "transfer": _TWICE | {"attemptTimeoutSeconds": 4},
        **dict.fromkeys(("burn", "attestation", "mint", "refund"), _TWICE),
    },
    "networks": {BASE: _NETWORK, ARBITRUM: _NETWORK | {"fastTransfers": True}},
}


@pytest.fixture(scope="package")
async def running_mesh(tmp_path_factory):
    async with open_mesh(tmp_path_factory.mktemp("mesh"), files.merged(QUICK, SETTINGS)) as mesh:
        yield mesh


@pytest.fixture
async def mesh(running_mesh):
    mesh = running_mesh
    yield mesh
    mesh.base.reset()
    mesh.arbitrum.reset()
    mesh.iris.rewrite = None
    await mesh.stack.steer_iris(**msgspec.to_builtins(Behaviour(penalty_seconds=0)))
    await mesh.sql("UPDATE iris_budget SET paused_until = now()")
