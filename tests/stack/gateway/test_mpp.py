"""The hosted charge, as pympp reads and writes the wire."""

import asyncio
import hmac
import json
import os
import sys
from contextlib import suppress
from dataclasses import replace

import aiohttp
import mpp
import msgspec
import pytest
from stellar_sdk import Keypair, Payment

from tests.support.books import attempts
from tests.support.gateways import paid, rows
from tests.support.paths import ROOT
from tests.support.world import BASE, STELLAR, until
from tollway.devnet.stellar.client import Client
from tollway.gateway.protocols.mpp import Challenge

EXAMPLE = ROOT / "examples/mpp_stellar"
PRICE = {"amount": "0.1", "description": 'A "café" ☕', "externalId": "café-7"}


async def charge(world, replica, seller, authorization="", price=PRICE):
    url = f"{replica.url}/merchants/{seller.id}/mpp/charge"
    # The buyer's own key, which must never get it a second success.
    headers = {"Authorization": authorization, "Idempotency-Key": "the buyer's"}
    async with world.http.get(url, params=price, headers=headers) as reply:
        return reply.status, reply.headers, await reply.json()


async def challenge_for(world, replica, seller):
    _, headers, _ = await charge(world, replica, seller)
    return mpp.Challenge.from_www_authenticate(headers["WWW-Authenticate"])


def answer(echo, payment, source=None, type="transaction"):
    payload = {"type": type, **payment.body["paymentPayload"]["payload"]}
    source = f"did:pkh:{STELLAR}:{source or payment.payer}"
    return mpp.Credential(challenge=echo, payload=payload, source=source).to_authorization()


async def test_one_replicas_challenge_is_paid_once_at_another(edge, main, hasty):
    seller = await edge.seller(BASE)
    challenge, payment = await challenge_for(edge, hasty, seller), await edge.sign(seller, STELLAR)
    assert (challenge.method, challenge.intent) == ("stellar", "charge")
    assert challenge.request == {
        **PRICE,
        "amount": "1000000",
        "currency": edge.chains[STELLAR].network.usdc,
        "recipient": seller.pay_to[STELLAR],
        "methodDetails": {"network": STELLAR, "feePayer": True, "credentialTypes": ["transaction"]},
    }
    # A client that encodes the request again must arrive at the same bytes.
    again = mpp.Challenge.from_www_authenticate(challenge.to_www_authenticate(challenge.realm))
    assert again.request_b64 == challenge.request_b64
    credential = answer(challenge.to_echo(), payment)

    replies = await asyncio.gather(*(charge(edge, main, seller, credential) for _ in range(3)))

    (status, headers, body), *others = sorted(replies, key=lambda reply: reply[0])
    assert (status, body["paid"]) == (200, True)
    assert [(s, problem["reason"]) for s, _, problem in others] == [
        (402, "duplicate_settlement")
    ] * 2
    as_x402 = await payment.settle()
    assert (as_x402["errorReason"], payment.id) == ("duplicate_settlement", body["settlementId"])
    settled = await payment.reaches("settled")
    receipt = mpp.Receipt.from_payment_receipt(headers["Payment-Receipt"])
    assert (receipt.reference, receipt.external_id) == (settled["pullTxHash"], "café-7")
    assert settled["protocol"] == "mpp"
    _, found = await seller.api("GET", "/settlements?externalId=café-7")
    assert [item["settlementId"] for item in found["items"]] == [payment.id]
    assert await seller.balance() == await payment.quote()


async def decided(world, replica, seller, credential):
    while (reply := await charge(world, replica, seller, credential))[0] == 503:
        pass
    return reply


async def test_a_challenge_takes_one_payment_however_many_answer_it(edge, main, hasty):
    seller, chain = await edge.seller(STELLAR), edge.chains[STELLAR]
    echo = (await challenge_for(edge, main, seller)).to_echo()
    *racing, late = payments = [await edge.sign(seller, STELLAR) for _ in range(4)]

    async def held():
        return sum([await chain.balance(payment.payer) for payment in payments])

    before = await held()
    replies = await asyncio.gather(
        *(
            decided(edge, replica, seller, answer(echo, payment))
            for replica, payment in zip((main, hasty, main), racing, strict=True)
        )
    )
    replies += [await decided(edge, hasty, seller, answer(echo, p)) for p in (late, *racing)]

    assert before - await held() == late.amount
    assert sorted(status for status, _, _ in replies) == [200] + [402] * 6
    assert {body["type"].rpartition("/")[2] for status, _, body in replies if status == 402} == {
        "invalid-challenge"
    }
    assert len(await rows(edge, seller)) == 1
    await paid(seller, await late.quote())


async def test_a_challenge_whose_payment_failed_takes_another(edge, main, hasty):
    seller = await edge.seller(STELLAR)
    echo = (await challenge_for(edge, main, seller)).to_echo()
    failing, second = [await edge.sign(seller, STELLAR) for _ in range(2)]
    underpaid = await edge.sign(seller, STELLAR, 1)
    assert (await charge(edge, main, seller, answer(echo, underpaid)))[0] == 402
    await edge.stack.stop("puller-0")
    try:
        waiting = asyncio.create_task(decided(edge, main, seller, answer(echo, failing)))
        failing.id = (await until(lambda: rows(edge, seller)))[0]["id"]
        await failing.signal("cancel")
        status, _, problem = await waiting
    finally:
        await edge.stack.start("puller-0")

    assert (status, problem["type"].rpartition("/")[2]) == (402, "settlement-failed")
    assert (await decided(edge, hasty, seller, answer(echo, second)))[0] == 200
    await paid(seller, await second.quote())


async def test_a_pull_that_fails_on_chain_is_settlement_failed(edge, main):
    seller, chain, released = await edge.seller(STELLAR), edge.chains[STELLAR], asyncio.Event()
    client, buyer, sent = Client(STELLAR, chain.rpc), Keypair.random(), []
    await client.send(client.opening(buyer.public_key, lumens=3, usdc=1), client.root, buyer)
    echo = (await challenge_for(edge, main, seller)).to_echo()
    payment = await edge.sign(seller, STELLAR, key=buyer.secret)

    async def after_the_buyer_has_spent_it(call, forward):
        if call["method"] == "sendTransaction" and not sent:
            sent.append(call)
            await client.send([Payment(client.root.public_key, client.usdc, "1")], buyer)
            released.set()
        if call["method"] == "sendTransaction":
            await released.wait()
        return await forward(call)

    async def given_up():
        """The buyer might add funds, so the pull is tried ten times. A retry cuts a pause short."""
        return released.is_set() and (await payment.signal("retry"))[0] == 409

    with edge.proxies[STELLAR].using(after_the_buyer_has_spent_it):
        waiting = asyncio.create_task(decided(edge, main, seller, answer(echo, payment)))
        payment.id = (await until(lambda: rows(edge, seller)))[0]["id"]
        await until(given_up, "the pull to fail")
        status, headers, problem = await waiting

    assert (status, problem["type"].rpartition("/")[2]) == (402, "settlement-failed")
    assert mpp.Challenge.from_www_authenticate(headers["WWW-Authenticate"]).id != echo.id
    assert "missed" in [attempt["ending"] for attempt in await attempts(payment, "pull")]
    assert await seller.balance() == 0


async def test_a_credential_is_found_beside_a_shops_own_token_and_works_once(edge, main):
    seller = await edge.seller(STELLAR)
    echo = (await challenge_for(edge, main, seller)).to_echo()
    credential = answer(echo, payment := await edge.sign(seller, STELLAR))

    assert (await decided(edge, main, seller, f"Bearer shop-token, {credential}"))[0] == 200

    lines = [("Authorization", "Bearer shop-token"), ("Authorization", credential)]
    url = f"{main.url}/merchants/{seller.id}/mpp/charge"
    async with edge.http.get(url, params=PRICE, headers=lines) as reply:
        problem = await reply.json()
    assert (reply.status, problem["type"].rpartition("/")[2]) == (402, "invalid-challenge")
    await paid(seller, await payment.quote())


async def test_an_evm_challenge_that_one_wallet_has_paid_takes_nothing_from_another(edge, main):
    seller, chain = await edge.seller(BASE), edge.chains[BASE]
    with pytest.MonkeyPatch.context() as patch:
        # Stock buyers sign the challenge's hash as their nonce.
        patch.setattr("tollway.devnet.evm.local.secrets.token_hex", lambda _: "c4" * 32)
        first, second = [main.serving(await edge.sign(seller, BASE), "/mpp") for _ in range(2)]
    before = await chain.balance(second.payer)
    await first.succeeds()

    verdict, reply = await second.verify(), await second.settle()

    assert await chain.balance(second.payer) == before
    assert (verdict["invalidReason"], reply["errorReason"]) == ("invalid_challenge",) * 2
    await paid(seller, await first.quote())


async def test_a_credential_for_anything_else_gets_a_problem_and_a_new_challenge(edge, main):
    seller, rival = await edge.seller(BASE), await edge.seller(BASE)
    echo = (await challenge_for(edge, main, seller)).to_echo()
    rivals = (await challenge_for(edge, main, rival)).to_echo()
    payment, cheaper = await edge.sign(seller, STELLAR), await edge.sign(seller, STELLAR, 999_999)
    [[key]] = await edge.sql("SELECT secret FROM challenge_secret")
    key = hmac.digest(key, seller.id.encode(), "sha256")
    stale = Challenge(realm=echo.realm, request=echo.request, expires="2020-01-01T00:00:00.000Z")
    expired = replace(echo, **msgspec.structs.asdict(stale.signed(key, "n")))

    for credential, price, kind in [
        ("", PRICE, "payment-required"),
        ("Payment !!", PRICE, "malformed-credential"),
        (answer(echo, payment, source=seller.pay_to[STELLAR]), PRICE, "malformed-credential"),
        (answer(rivals, payment), PRICE, "invalid-challenge"),
        (
            answer(replace(echo, expires="2099-01-01T00:00:00Z"), payment),
            PRICE,
            "invalid-challenge",
        ),
        (answer(replace(echo, id="café"), payment), PRICE, "invalid-challenge"),
        (answer(echo, payment), PRICE | {"externalId": "another"}, "invalid-challenge"),
        (answer(expired, payment), PRICE, "payment-expired"),
        (answer(echo, cheaper), PRICE, "verification-failed"),
        (answer(echo, payment, type="hash"), PRICE, "verification-failed"),
    ]:
        status, headers, problem = await charge(edge, main, seller, credential, price)
        assert (status, problem["type"]) == (402, f"https://paymentauth.org/problems/{kind}")
        assert headers["Content-Type"] == "application/problem+json"
        fresh = mpp.Challenge.from_www_authenticate(headers["WWW-Authenticate"])
        assert fresh.id == problem["challengeId"] != echo.id
    assert not await rows(edge, seller)


@pytest.mark.parametrize("amount", ["0", "-1", "1e3", "0.00000001", "1,5", "", "9" * 13])
async def test_an_amount_that_is_no_price_gets_no_challenge(edge, main, amount):
    status, _, problem = await charge(edge, main, await edge.seller(BASE), price={"amount": amount})
    assert (status, "amount" in problem["detail"]) == (400, True)


async def test_a_slow_pull_brings_no_new_challenge_and_no_onlooker_takes_it(edge, main, hasty):
    seller, released = await edge.seller(STELLAR), asyncio.Event()
    payment = await edge.sign(seller, STELLAR)
    own, onlookers = [
        answer((await challenge_for(edge, main, seller)).to_echo(), payment) for _ in range(2)
    ]

    async def slow(call, forward):
        if call["method"] == "sendTransaction":
            await released.wait()
        return await forward(call)

    async def accepted():
        reply = await charge(edge, hasty, seller, own)
        return await rows(edge, seller) and reply

    with edge.proxies[STELLAR].using(slow):
        status, headers, problem = await until(accepted)
        released.set()

    assert (status, problem["reason"]) == (503, "settlement_pending")
    assert ("Retry-After" in headers, "WWW-Authenticate" in headers) == (True, False)
    assert (await charge(edge, main, seller, onlookers))[0] == 409
    assert (await charge(edge, main, seller, own))[0] == 200
    await paid(seller, await payment.quote())


async def test_the_example_buyer_pays_the_example_seller(edge):
    seller, chain = await edge.seller(STELLAR), edge.chains[STELLAR]
    address = edge.stack.supervisor.listeners.address("example-seller")
    arguments = (edge.stack.gateway, seller.id, address.rpartition(":")[2])
    shop = await asyncio.create_subprocess_exec(sys.executable, EXAMPLE / "seller.py", *arguments)
    try:
        await until(lambda: answers(edge.http, f"http://{address}/"), "the seller to listen")
        buyer = await asyncio.create_subprocess_exec(
            *(sys.executable, EXAMPLE / "buyer.py", f"http://{address}/weather", chain.url),
            env={"PATH": os.environ["PATH"], "STELLAR_SECRET": chain.genesis.buyer_keys[0]},
            stdout=asyncio.subprocess.PIPE,
        )
        output = json.loads((await buyer.communicate())[0])
    finally:
        shop.terminate()
        await shop.wait()

    assert (output["body"], output["receipt"]["status"]) == ({"forecast": "sunny"}, "success")
    await paid(seller, int((await edge.quote(STELLAR, STELLAR, 500_000))["sellerReceives"]))
    _, config = await edge.request("GET", f"{edge.stack.gateway}/merchants/{seller.id}/mpp/config")
    assert config["methods"][0]["recipient"] == seller.pay_to[STELLAR]


async def answers(http, url):
    with suppress(aiohttp.ClientConnectionError):
        async with http.get(url):
            return True
    return False
