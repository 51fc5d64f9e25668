import asyncio
import json
from copy import deepcopy
from dataclasses import replace

import asyncpg
import pytest

from tests.support.gateways import as_v1, left_pending, paid, rows, signed, slow_chain
from tests.support.paths import read_vectors
from tests.support.world import ARBITRUM, BASE, until
from tollway.config.load import settings_from
from tollway.gateway.protocols import x402
from tollway.operations.networks import Chains

WIRE = read_vectors("x402-wire")["cases"]


@pytest.fixture(scope="module")
def offline():
    table = {"rpcUrls": ["http://127.0.0.1:1"], "treasury": "0x" + "11" * 20}
    table["gasAddresses"] = ["0x" + "22" * 20]
    networks = {BASE: table, ARBITRUM: table}
    settings = settings_from(
        {"database": {"url": "unused"}, "nats": {"urls": ["unused"]}, "networks": networks}
    )
    return settings, Chains(settings, lambda _: None, None)


@pytest.mark.parametrize("case", WIRE, ids=lambda case: case["name"])
def test_every_body_that_a_stock_sdk_sent_is_understood(offline, case):
    settings, chains = offline
    request = x402.read_request(json.dumps(case["body"]).encode())
    verifier = chains.verifiers[x402.network_of(request, settings.networks).id]
    arguments = (request.payment_payload.payload, x402.terms_of(request.payment_requirements))

    offer = verifier.parse(*arguments)

    payer = case.get("payer") or arguments[0]["permit2Authorization"]["from"]
    assert (offer.payment.payer, offer.signature_checked) == (payer, True)


async def test_one_authorization_is_one_settlement_whatever_carries_it(edge, main, hasty):
    seller = await edge.seller(BASE)
    payment = await edge.sign(seller, BASE)
    carriers = [payment, as_v1(payment), main.serving(payment, "/mpp"), hasty.serving(payment)]

    replies = await asyncio.gather(*(carrier.answer() for carrier in carriers))

    assert [reply["success"] for reply in replies].count(True) == 1
    assert len({reply["extra"]["settlementId"] for reply in replies}) == 1
    assert replies[1]["network"] == "base-sepolia"
    for carrier in carriers:
        assert (await carrier.verify())["invalidReason"] == "duplicate_settlement"
    await paid(seller, await payment.quote())


async def test_a_pending_payment_is_claimed_only_by_a_matching_repeat(edge, hasty):
    seller, rival = await edge.seller(BASE), await edge.seller(BASE)
    key = edge.chains[BASE].genesis.buyer_keys[0]
    payment = await edge.sign(seller, BASE, key=key)
    nonce = payment.body["paymentPayload"]["payload"]["authorization"]["nonce"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tollway.devnet.evm.local.secrets.token_hex", lambda _: nonce[2:])
        dearer = await edge.sign(seller, BASE, payment.amount + 1, key=key)
        elsewhere = await edge.sign(seller, BASE, key=key, pay_to=seller.wallet)
    forged = replace(payment, body=deepcopy(payment.body))
    forged.body["paymentPayload"]["payload"]["signature"] = "0x" + "11" * 65

    with slow_chain(edge):
        await left_pending(hasty.serving(payment))
        tx_hash = await signed(edge, seller)
        pending, (status, on_mpp) = await asyncio.gather(
            left_pending(hasty.serving(payment)),
            hasty.serving(payment, "/mpp").seller.api("POST", "/settle", payment.body),
        )
    assert (pending["errorReason"], pending["transaction"]) == ("settlement_pending", tx_hash)
    assert (status, on_mpp["error"]) == (503, "settlement_pending")
    assert "success" not in on_mpp

    payment.id = pending["extra"]["settlementId"]
    await payment.reaches("accruing")
    for other in (replace(payment, seller=rival), dearer, elsewhere):
        assert (await other.settle())["errorReason"] == "payment_conflict"
    assert (await forged.settle())["errorReason"] == "invalid_payload"
    assert (await payment.verify())["isValid"]
    await payment.succeeds()
    await paid(seller, await payment.quote())


async def test_a_seller_that_hangs_up_gets_the_success_on_its_first_repeat(edge):
    seller = await edge.seller(BASE)
    payment = await edge.sign(seller, BASE)
    with slow_chain(edge):
        call = asyncio.create_task(payment.settle())
        await signed(edge, seller)
        call.cancel()

    await payment.succeeds()
    assert (await payment.settle())["errorReason"] == "duplicate_settlement"
    await paid(seller, await payment.quote())


async def test_a_claim_that_commits_after_its_caller_gave_up_is_given_back(edge, hasty):
    seller = await edge.seller(BASE)
    payment = await edge.sign(seller, BASE)
    with slow_chain(edge):
        payment.id = (await left_pending(hasty.serving(payment)))["extra"]["settlementId"]
    await payment.reaches("accruing")

    async def version():
        query = "SELECT xmin::text, claim, state FROM settlements WHERE id = $1"
        return (await edge.sql(query, payment.id))[0]

    async def at_rest():
        return (await version())["state"] == "unclaimed"

    await until(at_rest)
    before, database = await version(), await asyncpg.connect(edge.stack.database)
    async with database.transaction():
        await database.execute("SELECT FROM settlements WHERE id = $1 FOR UPDATE", payment.id)
        assert (await hasty.serving(payment).settle())["errorReason"] == "settlement_pending"
    await database.close()

    async def written_and_free():
        row = await version()
        return row["xmin"] != before["xmin"] and row["claim"] is None

    await until(written_and_free, "the claim to be given back")
    await payment.succeeds()
    await paid(seller, await payment.quote())


async def test_an_mpp_seller_hears_no_refusal_while_the_chain_is_down(edge, main):
    payment = main.serving(await edge.sign(await edge.seller(BASE), BASE), "/mpp")
    edge.proxies[BASE].down = True
    try:
        status, reply = await payment.seller.api("POST", "/settle", payment.body)
    finally:
        edge.proxies[BASE].down = False
    assert (status, "success" in reply) == (503, False)


async def test_an_amount_below_the_fees_is_refused_before_the_pull(edge):
    seller = await edge.seller(BASE)
    least = int((await edge.quote(BASE, BASE, 1))["minimumAmount"])

    assert (await (await edge.sign(seller, BASE, least)).verify())["isValid"]
    reply = await (await edge.sign(seller, BASE, least - 1)).settle()
    assert reply["errorReason"] == "amount_below_fees"
    assert not await rows(edge, seller)


async def test_malformed_bodies_are_refused_by_name_and_store_nothing(edge):
    seller = await edge.seller(BASE)
    payment = await edge.sign(seller, BASE)

    def with_terms(**changes):
        return payment.body | {"paymentRequirements": payment.body["paymentRequirements"] | changes}

    mislabelled = as_v1(payment).body
    mislabelled["paymentPayload"]["x402Version"] = 2
    deep = json.loads("[" * 70 + "]" * 70)
    for body, reason, words in [
        (b"", "invalid_payload", "truncated"),
        (b'{"paymentPayload": {"payload": {"\xff": 1}}}', "invalid_payload", "UTF-8"),
        (b"[]", "invalid_payload", "object"),
        (b"[" * 200_000, "invalid_payload", "nested"),
        (with_terms(extra={"more": deep}), "invalid_payload", "nested"),
        (mislabelled, "invalid_payload", "accepted"),
        (payment.body | {"x402Version": 3}, "invalid_x402_version", "1 or 2"),
        (with_terms(scheme="upto"), "unsupported_scheme", "upto"),
        (with_terms(network="eip155:1"), "invalid_network", "eip155:1"),
        (with_terms(network=""), "invalid_network", "not served"),
        (with_terms(amount="1e5"), "invalid_payment_requirements", "amount"),
        (with_terms(payTo=None), "invalid_payment_requirements", "payTo"),
        (with_terms(maxTimeoutSeconds=10**400), "invalid_payment_requirements", "maxTimeout"),
        (with_terms(extra={"merchantId": "mer_other"}), "merchant_mismatch", "merchantId"),
    ]:
        broken = replace(payment, body=body)
        verdict, reply = await broken.verify(), await broken.settle()
        assert (verdict["invalidReason"], reply["errorReason"]) == (reason, reason)
        assert words in verdict["invalidMessage"]
        assert None not in [*verdict.values(), *reply.values()]
        assert (verdict["payer"], reply["transaction"], bool(reply["network"])) == ("", "", True)
    assert not await rows(edge, seller)

    brackets_in_text = payment.body | {"note": '\\"' + "[" * 500}
    with_bom = json.dumps(brackets_in_text).encode("utf-8-sig")
    assert (await replace(payment, body=with_bom).verify())["isValid"]
