"""What the Stellar verifier accepts and refuses without asking a node."""

from base64 import b64decode, b64encode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from stellar_sdk import scval, xdr

from tests.support.stellar_model import PAYLOADS
from tests.support.stellar_payloads import INVALID, NETWORK, STOCK, TERMS
from tollway.chains.ports import Refusal
from tollway.chains.stellar.schemes.exact import parse

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=400)


def test_another_envelope_around_the_same_entry_is_the_same_payment():
    [rewrapped] = [case for case in PAYLOADS["alsoValid"] if case["name"] == "rewrapped-one-cent"]

    assert parse(NETWORK, rewrapped, TERMS) == parse(NETWORK, STOCK, TERMS)


def test_a_strangers_signature_does_not_count_as_checked():
    [case] = [case for case in INVALID if case["name"] == "signed-by-another-key"]

    assert not parse(NETWORK, case, TERMS).signature_checked


@pytest.mark.parametrize("field", ["public_key", "signature", None])
@pytest.mark.parametrize("value", [scval.to_uint32(1), scval.to_string("a"), scval.to_bytes(b"")])
def test_a_signature_in_another_form_is_refused_as_a_wrong_one(field, value):
    envelope = xdr.TransactionEnvelope.from_xdr(STOCK["transaction"])
    [entry] = envelope.v1.tx.operations[0].body.invoke_host_function_op.auth
    signatures = entry.credentials.address.signature.vec.sc_vec
    fields = scval.from_struct(signatures[0])
    signatures[0] = scval.to_struct(fields | {field: value}) if field else value

    with pytest.raises(Refusal, match="simulation_failed: the signature is not of this auth entry"):
        parse(NETWORK, {"transaction": envelope.to_xdr()}, TERMS)


def test_terms_in_another_asset_are_refused_though_the_payload_is_usdc():
    with pytest.raises(Refusal, match="wrong_asset"):
        parse(NETWORK, STOCK, replace(TERMS, asset=NETWORK.forwarder))


def test_line_ends_and_letter_case_change_nothing():
    text = STOCK["transaction"]
    wrapped = {"transaction": f" {text[:76]}\r\n{text[76:]}\n", "unknown": 1}
    sloppy = replace(TERMS, pay_to=f" {TERMS.pay_to.lower()}", asset=TERMS.asset.lower())

    assert parse(NETWORK, wrapped, sloppy) == parse(NETWORK, STOCK, TERMS)


@SEEDED
@given(st.one_of(st.none(), st.integers(), st.text(), st.just("A" * 40_000), st.lists(st.none())))
def test_anything_but_an_envelope_is_malformed(value):
    with pytest.raises(Refusal, match="payload_malformed"):
        parse(NETWORK, {"transaction": value}, TERMS)


@SEEDED
@given(st.lists(st.tuples(st.integers(0, 969), st.integers(1, 255)), min_size=1, max_size=3))
def test_a_damaged_payload_is_refused_or_is_still_the_signed_payment(flips):
    raw = bytearray(b64decode(STOCK["transaction"]))
    for position, mask in flips:
        raw[position] ^= mask

    try:
        offer = parse(NETWORK, {"transaction": b64encode(raw).decode()}, TERMS)
    except Refusal:
        return
    assert offer == parse(NETWORK, STOCK, TERMS)
