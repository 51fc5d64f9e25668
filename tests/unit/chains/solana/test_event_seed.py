import hmac
from datetime import timedelta

import pytest
from base58 import b58encode
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from solders.hash import Hash
from solders.instruction import AccountMeta, Instruction

from tests.support.solana_cluster import KEYS, NETWORK, TREASURY
from tests.support.solana_payloads import BURN
from tests.support.solana_signer import RemoteSigner
from tollway.chains.network import OtherTreasury
from tollway.chains.ports import Attempt, Keys, Misconfigured
from tollway.chains.solana.addresses import MEMO, Addresses
from tollway.chains.solana.event_seed import EventSeed
from tollway.chains.solana.keys import Signers, address_of, event_seed_of
from tollway.chains.solana.seed_check import BURN_LIFE, check_event_seed
from tollway.chains.solana.transactions import TransactionPlan, sign_all
from tollway.clock import wall_clock

NOW = wall_clock()
MOVED = Keys(treasury=RemoteSigner(TREASURY), event_seed=event_seed_of(KEYS).reveal())
CHANGED = replace(MOVED, event_seed=EventSeed.new().reveal())


@settings(derandomize=True, deadline=None)
@given(st.binary(max_size=130), st.integers(0, 200))
def test_the_seed_gives_what_an_hmac_under_the_secret_gives(secret, length):
    seed, label = EventSeed.parse(EventSeed.of_secret(secret).reveal()), bytes(range(length))
    assert seed.derive(label) == hmac.digest(secret, label, "sha256")


def test_the_seed_does_not_hold_the_secret():
    assert TREASURY.secret().hex() not in MOVED.event_seed
    assert MOVED.event_seed[-16:] not in repr(EventSeed.parse(f" {MOVED.event_seed.upper()}\r\n"))


@pytest.mark.parametrize(
    "text", [bytes(TREASURY).hex(), b58encode(bytes(TREASURY)).decode(), MOVED.event_seed[:-1]]
)
def test_what_is_no_seed_is_refused_and_not_shown(text):
    with pytest.raises(Misconfigured, match="eventSeed") as error:
        EventSeed.parse(text)
    assert text not in str(error.value)


async def burn_aged(age):
    event = Signers(KEYS, Addresses.of(NETWORK)).event(NETWORK.id, "p:burn")
    note = Instruction(MEMO, b"", [AccountMeta(address_of(event), True, True)])
    plan = TransactionPlan(signers=[TREASURY, event], instructions=[note])
    [signed] = await sign_all([plan.compile(Hash.default(), 1, 1)])
    return Attempt(effect_key="p:burn", number=1, call=BURN, signed=signed, signed_at=NOW - age)


@pytest.mark.parametrize(
    ("keys", "is_allowed", "is_open", "age", "complaint"),
    [
        (KEYS, False, True, timedelta(), None),
        (MOVED, False, True, timedelta(), None),
        (CHANGED, False, True, timedelta(), "can still land"),
        (CHANGED, True, True, timedelta(), "can still land"),
        (CHANGED, False, True, BURN_LIFE, "allowNewEventSeed"),
        (CHANGED, False, False, timedelta(days=90), "allowNewEventSeed"),
        (CHANGED, True, True, BURN_LIFE, None),
        (CHANGED, True, False, timedelta(), None),
    ],
)
async def test_a_seed_changes_only_on_purpose_and_never_under_a_burn_that_can_land(
    keys, is_allowed, is_open, age, complaint
):
    network = replace(NETWORK, allow_new_event_seed=is_allowed)
    burns = [(await burn_aged(age), is_open)]
    if complaint is None:
        assert check_event_seed(network, keys, burns, NOW) is None
    else:
        with pytest.raises(Misconfigured, match=complaint):
            check_event_seed(network, keys, burns, NOW)


def test_a_second_treasury_needs_a_seed_of_the_networks_own():
    network = replace(NETWORK, other_treasuries=(OtherTreasury(address=NETWORK.usdc),))
    with pytest.raises(Misconfigured, match="eventSeed: expected one"):
        check_event_seed(network, KEYS, [], NOW)
