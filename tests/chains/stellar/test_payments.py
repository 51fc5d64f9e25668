import asyncio
from base64 import b64decode, b64encode
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from stellar_sdk import Keypair, MuxedAccount, xdr

from tests.support import stellar_model as models
from tests.support.stellar_model import BUYER, CCTP, CHANNELS, NOTRUST, OTHER, PAYLOADS, TREASURY
from tollway.chains.ports import MAX_STRANGERS_PULL_SECONDS, Refusal, Terms
from tollway.chains.stellar import calls
from tollway.chains.stellar.schemes.exact import Authorization, parse

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=400)
NETWORK = models.settings()
FIRST = PAYLOADS["valid"][0]
STOCK = FIRST["paymentPayload"]["payload"]


def terms_of(requirements):
    return Terms(
        asset=requirements["asset"],
        pay_to=requirements["payTo"],
        amount=int(requirements["amount"]),
        max_timeout_seconds=requirements["maxTimeoutSeconds"],
    )


TERMS = terms_of(FIRST["paymentRequirements"])
# Version, scheme and network are outside the payload, and the gateway's to judge.
INVALID = [
    case for case in PAYLOADS["invalid"] if not {"payloadOverride", "acceptedOverride"} & set(case)
]


def named(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["name"])


async def verify(model, payload, terms=TERMS):
    return await model.verifier.check(model.verifier.parse(payload, terms), terms)


@named(PAYLOADS["valid"] + PAYLOADS["alsoValid"])
async def test_a_valid_payload_passes_and_its_pull_lands(model, case):
    terms = terms_of(case.get("paymentRequirements", FIRST["paymentRequirements"]))
    payload = case["paymentPayload"]["payload"] if "paymentPayload" in case else case
    before = await model.balance(TREASURY)

    payment = await verify(model, payload, terms)

    expected, signed = case["expect"], Authorization.behind(payment)
    assert model.verifier.parse(payload, terms).signature_checked
    assert payment.identity == f"{expected['payer']}:{expected['authNonce']}"
    assert signed.expiration == expected["signatureExpirationLedger"]
    assert signed.signed_hash(NETWORK.passphrase).hex() == expected["signedHash"]
    assert payment.anchor == model.latest
    assert (await model.land(calls.Pull(payment))).amount == terms.amount
    assert await model.balance(TREASURY) == before + terms.amount


@named(INVALID)
async def test_an_invalid_payload_gets_its_stated_reason(model, case):
    with pytest.raises(Refusal) as refused:
        await verify(model, case)

    assert refused.value.code == case["reason"]


async def test_a_sponsored_mpp_credential_passes(model):
    case = PAYLOADS["mpp"]["cases"][0]

    payment = await verify(
        model, case["decoded"]["payload"], replace(TERMS, max_timeout_seconds=300)
    )

    assert payment.identity == f"{BUYER.public_key}:{case['expect']['authNonce']}"


def test_another_envelope_around_the_same_entry_is_the_same_payment():
    [rewrapped] = [case for case in PAYLOADS["alsoValid"] if case["name"] == "rewrapped-one-cent"]

    assert parse(NETWORK, rewrapped, TERMS) == parse(NETWORK, STOCK, TERMS)


def test_a_strangers_signature_does_not_count_as_checked():
    [case] = [case for case in INVALID if case["name"] == "signed-by-another-key"]

    assert not parse(NETWORK, case, TERMS).signature_checked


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


async def test_a_buyer_three_ledgers_ahead_of_our_lagging_node_is_accepted(model):
    offer = model.offer(TERMS, ledgers=3 + 12)
    model.now += 15

    assert await model.verifier.check(offer, TERMS)


async def test_a_buyer_one_ledger_past_the_tolerance_waits_for_that_ledger(model, monkeypatch):
    offer, asked = model.offer(TERMS, ledgers=3 + 12), model.methods.call

    def closing(method, params):
        if method == "getHealth":
            asyncio.get_running_loop().call_soon(model.close)
        return asked(method, params)

    monkeypatch.setattr(model.methods, "call", closing)

    assert await model.verifier.check(offer, TERMS)


async def test_a_node_that_stands_still_does_not_lift_the_limit_on_expiry(model):
    offer = model.offer(TERMS, ledgers=100)
    model.now += 3600

    with pytest.raises(Refusal, match="expiration_too_far"):
        await model.verifier.check(offer, TERMS)


async def test_a_pull_above_the_fee_limit_is_refused(model):
    model.configure(max_pull_fee_stroops=22_999)

    with pytest.raises(Refusal, match="fee_exceeds_maximum"):
        await verify(model, STOCK)


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        (lambda real: [], "no_transfer_events"),
        (lambda real: [real, real], "multiple_transfers"),
        (lambda real: [vector_event(2)], "event_wrong_asset"),
        (lambda real: [vector_event(1)], "event_not_transfer"),
        (lambda real: [vector_event(0)], "event_wrong_from"),
        (lambda real: [altered(real, to_payer=True)], "event_wrong_to"),
        (lambda real: [altered(real, to_payer=False)], "event_wrong_amount"),
    ],
)
async def test_a_simulation_must_show_the_transfer_and_nothing_else(
    model, monkeypatch, events, reason
):
    asked = model.methods.call

    def tampered(method, params):
        reply = asked(method, params)
        real = xdr.DiagnosticEvent.from_xdr(reply["events"][-1]).event
        return reply | {"events": [xdr.DiagnosticEvent(True, e).to_xdr() for e in events(real)]}

    monkeypatch.setattr(model.methods, "call", tampered)

    with pytest.raises(Refusal, match=reason):
        await verify(model, STOCK)


def vector_event(number):
    return xdr.ContractEvent.from_xdr(CCTP["burns"][1]["contractEventsXdr"][number])


def altered(event, to_payer):
    body = (event := deepcopy(event)).body.v0
    if to_payer:
        body.topics[2] = body.topics[1]
    else:
        body.data.i128.lo.uint64 += 1
    return event


async def test_a_pull_that_a_stranger_submitted_passes_until_it_expires(model):
    offer = model.offer(TERMS)
    landed = model.run(calls.pull(offer.payment))
    model.close(3)

    assert (await model.verifier.check(offer, TERMS)).anchor == landed["ledger"]
    model.close(8)
    with pytest.raises(Refusal, match="expired"):
        await model.verifier.check(offer, TERMS)


async def test_an_old_deposit_is_no_payment_since_it_may_have_been_returned(model):
    terms = replace(TERMS, max_timeout_seconds=3600)
    offer = model.offer(terms, ledgers=500)
    model.run(calls.pull(offer.payment))
    model.close(int(MAX_STRANGERS_PULL_SECONDS / model.network.block_seconds) + 1)

    with pytest.raises(Refusal, match="nonce has been used"):
        await model.verifier.check(offer, terms)


@pytest.mark.parametrize(
    ("source", "pay_to"), [(CHANNELS[1], TREASURY), (OTHER, OTHER)], ids=["by us", "direct"]
)
async def test_a_spent_payment_is_refused(model, source, pay_to):
    terms = model.terms(pay_to=pay_to.public_key)
    offer = model.offer(terms)
    model.run(calls.pull(offer.payment), source)

    with pytest.raises(Refusal, match="nonce has been used"):
        await model.verifier.check(offer, terms)


@pytest.mark.parametrize(
    "text",
    [
        NETWORK.forwarder,
        NETWORK.usdc,
        NETWORK.token_messenger,
        NETWORK.usdc_issuer,
        MuxedAccount(NETWORK.usdc_issuer, 1).account_muxed,
        TREASURY.public_key,
        MuxedAccount(CHANNELS[0].public_key, 7).account_muxed,
        OTHER.public_key[:-1] + "A",
        OTHER.secret,
        "0x" + "11" * 20,
        "",
    ],
)
async def test_a_wallet_where_a_payout_would_be_lost_is_refused(model, text):
    with pytest.raises(ValueError, match=r"\w+ \w+") as refused:
        model.verifier.wallet(text)

    assert OTHER.secret not in str(refused.value)


async def test_room_is_what_the_trustline_can_still_take(model):
    nearly, full = Keypair.random().public_key, Keypair.random().public_key
    model.open(nearly, 70, limit=100)
    model.open(full, 100, limit=100)

    assert await model.verifier.room(MuxedAccount(nearly, 5).account_muxed) == 30
    assert await model.verifier.room(CCTP["hookData"]["valid"][2]["recipient"]) > 10**18
    for wallet, code in [(full, "trustline_full"), (NOTRUST.public_key, "no_trustline")]:
        with pytest.raises(Refusal, match=code) as refused:
            await model.verifier.room(wallet)
        assert refused.value.can_heal
