"""Priority fees, and the keys that sign."""

import json

import pytest

from tests.support.solana_cluster import BUYER, GAS, NETWORK
from tollway.chains.ports import (
    Keys,
    Misconfigured,
)
from tollway.chains.solana import adapter
from tollway.chains.solana.transactions import unit_price
from tollway.clock import wall_clock


def test_the_price_follows_the_market_between_floor_and_ceiling():
    prices = [unit_price(recent, NETWORK) for recent in ([], [0], [0, 10, 5000, 9000], [10**12])]
    assert prices == [1_000, 1_000, 9_000, 1_000_000]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        (Keys(treasury=str(GAS)), "treasuryKey is the key of"),
        (Keys(gas=(str(GAS), str(BUYER))), "not in gasAddresses"),
        (Keys(gas=(str(GAS)[:-2],)), "64 bytes"),
        (Keys(treasury="[1, 2"), "64 bytes"),
        (Keys(treasury=json.dumps([7] * 64)), "64 bytes"),
    ],
)
def test_a_wrong_key_is_named_but_not_shown(keys, complaint):
    with pytest.raises(Misconfigured, match=complaint) as error:
        adapter.chain(NETWORK, None, wall_clock, keys)
    assert not any(key in str(error.value) for key in (*keys.gas, keys.treasury or "no key"))
