"""What the Solana verifier accepts and refuses without asking a node."""

from base64 import b64decode, b64encode

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.hash import Hash
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.message import MessageV0
from solders.null_signer import NullSigner
from solders.pubkey import Pubkey
from solders.transaction import VersionedTransaction

from tests.support.solana_cluster import (
    BUYER,
    GAS,
    NETWORK,
    PAYLOADS,
    TREASURY,
    USDC,
)
from tests.support.solana_payloads import ACCEPTED, REFUSED, read
from tollway.chains.ports import Refusal
from tollway.chains.solana import adapter, tokens
from tollway.chains.solana.addresses import LIGHTHOUSE, MEMO, TOKEN, token_account
from tollway.clock import wall_clock

VERIFIER = adapter.verifier(NETWORK, None, wall_clock)
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)


PAYLOAD, TERMS = read(ACCEPTED["python"])
RAW = b64decode(PAYLOAD["transaction"])
PAYMENT = VERIFIER.parse(PAYLOAD, TERMS).payment


@pytest.mark.parametrize("name", [n for n in REFUSED if REFUSED[n]["stage"] == "offline"])
def test_a_bad_payload_gets_its_reason_without_a_node(name):
    with pytest.raises(Refusal) as refusal:
        VERIFIER.parse(*read(REFUSED[name]))
    assert refusal.value.code == REFUSED[name]["reason"]


def test_junk_in_our_signature_slot_makes_no_other_payment():
    assert VERIFIER.parse(*read(ACCEPTED["python_junk_in_fee_payer_slot"])).payment == PAYMENT


def test_spaces_and_line_ends_change_nothing():
    text = PAYLOAD["transaction"]
    terms = msgspec.structs.replace(TERMS, pay_to=f" {TERMS.pay_to}\n", asset=f"{TERMS.asset} ")
    payload = {"transaction": f"{text[:76]}\r\n{text[76:]}\n", "unknown": 1}

    assert VERIFIER.parse(payload, terms).payment == PAYMENT


def test_terms_in_another_asset_are_refused():
    terms = msgspec.structs.replace(TERMS, asset=PAYLOADS["state"]["mints"][1])
    with pytest.raises(Refusal, match="mint_mismatch"):
        VERIFIER.parse(PAYLOAD, terms)


def built(*instructions, signer=BUYER):
    budget = [set_compute_unit_limit(20_000), set_compute_unit_price(5_000_000)]
    message = MessageV0.try_compile(GAS.pubkey(), [*budget, *instructions], [], Hash.default())
    transaction = VersionedTransaction(message, [NullSigner(GAS.pubkey()), signer])
    return {"transaction": b64encode(bytes(transaction)).decode()}


TRANSFER = tokens.transfer(USDC, BUYER.pubkey(), TREASURY.pubkey(), TERMS.amount)
GUARD = Instruction(LIGHTHOUSE, b"\x05\0", [tokens.readonly(GAS.pubkey())])


@pytest.mark.parametrize(
    ("instructions", "reason"),
    [
        ([TRANSFER, *[GUARD] * 5], "instructions_length"),
        ([TRANSFER, Instruction(LIGHTHOUSE, b"\x00", [])], "unknown_fourth"),
        ([TRANSFER, GUARD, GUARD, Instruction(LIGHTHOUSE, b"\x10", [])], "unknown_sixth"),
        ([Instruction(LIGHTHOUSE, b"\x00", []), TRANSFER], "no_transfer"),
        ([Instruction(MEMO, b"first", []), TRANSFER], "no_transfer"),
        ([GUARD, TRANSFER, set_compute_unit_price(10**9)], "unknown_fifth"),
    ],
)
def test_only_assertions_may_stand_around_the_transfer(instructions, reason):
    assert VERIFIER.parse(built(GUARD, GUARD, TRANSFER, GUARD), TERMS)
    with pytest.raises(Refusal, match=reason):
        VERIFIER.parse(built(*instructions), TERMS)


def test_a_payment_out_of_the_treasury_is_refused():
    pay_to = Keypair().pubkey()
    payload = built(tokens.transfer(USDC, TREASURY.pubkey(), pay_to, TERMS.amount), signer=TREASURY)
    with pytest.raises(Refusal, match="fee_payer_transferring_funds"):
        VERIFIER.parse(payload, msgspec.structs.replace(TERMS, pay_to=str(pay_to)))


@SEEDED
@given(
    st.integers(0, len(RAW) - 1),
    st.integers(0, 8),
    st.binary(max_size=8),
    st.sampled_from([0, 129]),
)
def test_no_change_to_the_bytes_makes_another_payment(place, cut, inserted, skip):
    place = min(place + skip, len(RAW))
    changed = b64encode(RAW[:place] + inserted + RAW[place + cut :]).decode()
    try:
        payment = VERIFIER.parse({"transaction": changed}, TERMS).payment
    except Refusal:
        return
    assert payment == PAYMENT


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


@SEEDED
@given(st.sampled_from(["transaction", "feePayer", "memo", "asset", "pay_to"]), JSON)
def test_any_value_in_any_field_is_a_refusal_or_the_same_payment(field, value):
    payload, terms = PAYLOAD | {field: value}, TERMS
    if field in ("asset", "pay_to"):
        terms = msgspec.structs.replace(terms, **{field: str(value)})
    terms = msgspec.structs.replace(terms, extra=terms.extra | {field: value})
    try:
        payment = VERIFIER.parse(payload, terms).payment
    except Refusal:
        return
    assert (field, payment) == ("memo", PAYMENT)


@SEEDED
@given(st.sampled_from([b"", b"\x81", RAW[:130], RAW[:133]]), st.binary(max_size=300))
def test_random_bytes_are_refused(start, rest):
    with pytest.raises(Refusal):
        VERIFIER.parse({"transaction": b64encode(start + rest).decode()}, TERMS)


@pytest.mark.parametrize(
    "text",
    [
        *("", "0x" + "11" * 20, "l" * 44, "1" * 200, "\ud800"),
        *map(str, (TREASURY.pubkey(), GAS.pubkey(), token_account(TREASURY.pubkey(), USDC))),
        *map(str, (USDC, TOKEN, Pubkey.default())),
    ],
    ids=repr,
)
def test_a_wallet_where_a_payout_would_be_lost_is_refused(text):
    with pytest.raises(ValueError, match="address"):
        VERIFIER.wallet(text)
