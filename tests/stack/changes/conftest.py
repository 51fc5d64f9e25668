import pytest

from tests.support.receiver import LOOPBACK_WEBHOOKS
from tests.support.world import BASE, QUICK, open_world
from tollway.devnet.files import merged

SECOND, READER = "the-second-admins-token", "the-auditors-token"
LISTED = "0x" + "5a" * 20


def open_guarded(tmp_path_factory, **options):
    """A world in which a wallet needs an hour and two tokens, and withdrawals a listed address."""
    tokens = [
        {"name": "second", "token": "env:SECOND_TOKEN"},
        {"name": "auditor", "token": "env:READER_TOKEN", "readOnly": True},
    ]
    settings = {
        "gateway": {"adminTokens": tokens},
        "discovery": {"selfRegistration": True},
        "changes": {
            "walletDelaySeconds": 3600,
            "walletNeedsApproval": True,
            "withdrawalAddresses": {BASE: [LISTED]},
        },
    }
    return open_world(
        tmp_path_factory.mktemp("changes"),
        networks=[BASE],
        settings=merged(QUICK | LOOPBACK_WEBHOOKS, settings),
        env={"SECOND_TOKEN": SECOND, "READER_TOKEN": READER},
        **options,
    )


@pytest.fixture(scope="module")
async def guarded(tmp_path_factory):
    async with open_guarded(tmp_path_factory) as world:
        yield world


@pytest.fixture(scope="module")
async def idle(tmp_path_factory):
    """Only its gateway runs, so planted rows stay as they are and no webhook is sent."""
    async with open_guarded(tmp_path_factory, services=("gateway",)) as world:
        yield world
