import asyncio
from copy import deepcopy

import pytest
from msgspec.structs import replace
from stellar_sdk import Keypair, MuxedAccount, xdr

from tests.support.stellar_model import BUYER, CCTP, CHANNELS, NOTRUST, OTHER, PAYLOADS, TREASURY
from tests.support.stellar_payloads import FIRST, INVALID, NETWORK, STOCK, TERMS, named, terms_of
from tollway.chains.ports import MAX_STRANGERS_PULL_SECONDS, Refusal
from tollway.chains.stellar import calls
from tollway.chains.stellar.schemes.exact import Authorization


async def verify(model, payload, terms=TERMS):
    return await model.verifier.check(model.verifier.parse(payload, terms), terms)


WITH_AND_WITHOUT_EVENTS = pytest.mark.parametrize("debug", [True, False], ids=["debug", "no debug"])


@WITH_AND_WITHOUT_EVENTS
@named(PAYLOADS["valid"] + PAYLOADS["alsoValid"])
async def test_a_valid_payload_passes_and_its_pull_lands(model, case, debug):
    model.act_as(preflightEnableDebug=debug)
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


@WITH_AND_WITHOUT_EVENTS
@named(INVALID)
async def test_an_invalid_payload_gets_its_stated_reason(model, case, debug):
    model.act_as(preflightEnableDebug=debug)
    with pytest.raises(Refusal) as refused:
        await verify(model, case)

    assert refused.value.code == case["reason"]


async def test_a_sponsored_mpp_credential_passes(model):
    case = PAYLOADS["mpp"]["cases"][0]

    payment = await verify(
        model, case["decoded"]["payload"], replace(TERMS, max_timeout_seconds=300)
    )

    assert payment.identity == f"{BUYER.public_key}:{case['expect']['authNonce']}"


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
        shown = [xdr.DiagnosticEvent(True, each).to_xdr() for each in events(real)]
        return reply | {"events": [reply["events"][0], *shown]}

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
