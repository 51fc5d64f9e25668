"""Permit2 payloads as the stock SDKs sent them, and the rule for a shared allowance."""

import json
from copy import deepcopy
from itertools import permutations, product

import pytest

from tests.support.paths import ROOT
from tests.support.permit2 import other_forms
from tests.unit.chains.evm.test_wire import network_of
from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.allowances import fit_in_any_order
from tollway.chains.evm.schemes.ports import Draw, Permit
from tollway.chains.evm.schemes.registry import PARSERS, scheme_of
from tollway.chains.evm.usdc import Usdc
from tollway.chains.ports import Refusal
from tollway.devnet.evm.permit2 import settle_call
from tollway.gateway.protocols import bazaar, x402

VECTORS = json.loads((ROOT / "tests/vectors/x402-schemes.json").read_text())
CASES = [case for case in VECTORS["cases"] if "permit2Digest" in case]
NETWORK = network_of("eip155:84532")
SPONSORED = next(case for case in CASES if case["name"] == "upto-sponsored")["calls"][0]["request"]
SOMEONE = "0x" + "5a" * 20


def parse(body, is_charge=True):
    request = x402.read_request(json.dumps(body).encode())
    payment = request.payment_payload
    terms = x402.terms_of(request.payment_requirements, payment.extensions, is_charge)
    return PARSERS[terms.scheme](NETWORK, Accounts.of(NETWORK)).parse(payment.payload, terms)


def changed(path, value):
    body = deepcopy(SPONSORED)
    payment = body["paymentPayload"]
    root, *steps, last = path.split(".")
    place = {
        "payload": payment["payload"],
        "signed": payment["payload"]["permit2Authorization"],
        "permit": payment["extensions"]["eip2612GasSponsoring"]["info"],
        "terms": body["paymentRequirements"],
    }[root]
    for step in steps:
        place = place[step]
    place[last] = value
    return body


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['name']} {case['sdk'][:4]}")
def test_a_recorded_call_has_its_digest_payer_and_calldata(case):
    for call in case["calls"]:
        body, is_charge = call["request"], call["path"] == "/settle"
        if case["name"] == "upto-over":
            with pytest.raises(Refusal, match=call["reply"]["errorReason"]):
                parse(body)
            continue
        offer, payment = parse(body, is_charge), body["paymentPayload"]
        scheme = scheme_of(offer.payment)

        assert f"0x{scheme.digest_and_signature(NETWORK)[0].hex()}" == case["permit2Digest"]
        assert (offer.payment.payer, offer.signature_checked) == (call["reply"]["payer"], True)
        assert offer.payment.amount == int(body["paymentRequirements"]["amount"])
        assert offer.is_sponsored == ("permitDigest" in case)
        if offer.payment.amount:
            extensions = payment["extensions"] if offer.is_sponsored else None
            expected = settle_call(
                payment["payload"], extensions=extensions, charge=offer.payment.amount
            )
            assert scheme.invocation(Usdc(NETWORK.usdc)).wire() == expected
            assert expected["data"][:10] in str(VECTORS["selectors"])


def test_neither_spelling_nor_signature_changes_a_payments_identity():
    payload = SPONSORED["paymentPayload"]["payload"]
    signed = payload["permit2Authorization"]
    variants = [
        *(changed("payload.signature", form) for form in other_forms(payload["signature"])),
        changed("signed.nonce", f"0x{int(signed['nonce']):064x}"),
        changed("signed.nonce", int(signed["nonce"])),
        changed("signed.from", f" {signed['from'].lower()}\n"),
        changed("terms.scheme", " UpTo"),
        changed("terms.amount", 0),
    ]

    found = {(offer.payment.identity, offer.signature_checked) for offer in map(parse, variants)}

    assert found == {(parse(SPONSORED).payment.identity, True)}


@pytest.mark.parametrize(
    ("path", "value", "reason"),
    [
        ("signed.spender", VECTORS["contracts"]["exactProxy"], "invalid_permit2_spender"),
        ("signed.permitted.token", SOMEONE, "permit2_token_mismatch"),
        ("signed.witness.to", SOMEONE, "invalid_permit2_recipient_mismatch"),
        ("signed.witness.facilitator", None, "invalid_payload: witness.facilitator"),
        ("signed.witness", [], "invalid_payload: permit2Authorization.witness"),
        ("signed.nonce", str(2**256), "invalid_payload: permit2Authorization.nonce"),
        ("signed.deadline", -1, "invalid_payload: permit2Authorization.deadline"),
        ("permit.from", SOMEONE, "eip2612_from_mismatch"),
        ("permit.asset", SOMEONE, "eip2612_asset_mismatch"),
        ("permit.spender", SOMEONE, "eip2612_spender_not_permit2"),
        ("permit.amount", "2500", "permit2_2612_amount_mismatch"),
        ("permit.signature", "0x12", "invalid_eip2612_extension_format"),
        ("terms.asset", SOMEONE, "unsupported_asset"),
        ("terms.amount", "-1", "invalid_payment_requirements"),
        ("terms.scheme", "exact", "invalid_permit2_spender"),
    ],
)
def test_a_fault_is_refused_by_name(path, value, reason):
    with pytest.raises(Refusal, match=reason):
        parse(changed(path, value))


@pytest.mark.parametrize(
    ("amount", "reason"), [("2500", "permit2_amount_mismatch"), ("0", "invalid_payment_req")]
)
def test_only_the_maximum_is_verified(amount, reason):
    with pytest.raises(Refusal, match=reason):
        parse(changed("terms.amount", amount), is_charge=False)


def test_a_listing_shows_the_maximum_and_not_the_charge():
    request = x402.read_request(json.dumps(SPONSORED).encode())

    assert (request.payment_requirements.amount, bazaar._as_asked(request).amount) == (
        "2500",
        "10000",
    )


def all_land(draws, allowance, nonce):
    """Plays the pulls as the proxy and the token would."""
    for draw in draws:
        if draw.permit and draw.permit.nonce == nonce:
            allowance, nonce = draw.permit.value, nonce + 1
        if (allowance := allowance - draw.amount) < 0:
            return False
    return True


def test_pulls_that_are_said_to_fit_land_in_every_order():
    permits = [None, *(Permit(value=4, nonce=n, deadline=0, signature=b"") for n in (0, 1, 2))]
    kinds = [
        Draw(spender="", recipient="", amount=amount, permit=permit, without_permit=bytes)
        for amount, permit in product((1, 2, 4), permits)
    ]
    fitting = 0
    for size, allowance in product((2, 3), (0, 3, 8)):
        for draws in product(kinds, repeat=size):
            lands = all(all_land(order, allowance, 1) for order in permutations(draws))
            fits = fit_in_any_order(draws, allowance, 1)
            # It is cautious only about a permit that was signed ahead of its turn.
            assert fits == lands or (lands and any(d.permit == permits[3] for d in draws))
            fitting += fits
    assert fitting
