"""Which channels a puller credits. The gateway wrote their rows, and faces the internet."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.support.sagas import START
from tests.unit.channels.test_channel_wire import NETWORK, USDC
from tollway.chains.channels import contract_of
from tollway.chains.evm.addresses import address
from tollway.puller.channel_watch import ChannelWatch
from tollway.saga.channels.contract import ChannelConfig
from tollway.saga.channels.records import Channel
from tollway.store.rosters import Roster, Standing

KEY = "0279be667ef9dcbbac55a06295ce870b07029bfcdb2dce28d959f2815b16f81798"
CONTRACT = contract_of(NETWORK, None, lambda: START)
STRANGER = address("0x" + "55" * 20)
CONFIG = ChannelConfig(
    payer=STRANGER,
    payer_authorizer=STRANGER,
    receiver=address(NETWORK.treasury),
    receiver_authorizer=CONTRACT.authorizer(KEY, "mer_1"),
    token=USDC,
    withdraw_delay=900,
    salt=bytes(32),
)


def is_credited(config=CONFIG, standing=Standing.CURRENT, is_given_up=False, **changes):
    times = dict.fromkeys(("created_at", "active_at", "due_at"), START)
    owner = {"network": NETWORK.id, "merchant_id": "mer_1", "direct": False}
    channel = Channel(**{"id": CONTRACT.id_of(config), "config": config} | owner | times | changes)
    treasury = SimpleNamespace(address=NETWORK.treasury, standing=standing, is_given_up=is_given_up)
    watch = ChannelWatch(None, NETWORK, CONTRACT, lambda: START, lambda: None)
    return watch._is_credited(channel, Roster(NETWORK, [treasury]), [KEY])


def test_a_merchants_own_channels_are():
    assert is_credited()
    assert is_credited(standing=Standing.RETIRING)
    assert is_credited(
        replace(CONFIG, receiver=STRANGER, receiver_authorizer=STRANGER), direct=True
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"merchant_id": "mer_2"},
        {"id": "0x" + "00" * 32},
        {"config": replace(CONFIG, token=STRANGER)},
        {"config": replace(CONFIG, receiver=STRANGER)},
        {"direct": True},
        {"standing": Standing.LEAKED},
        {"standing": Standing.RETIRING, "is_given_up": True},
    ],
)
def test_no_other_is(changes):
    assert not is_credited(**changes)
