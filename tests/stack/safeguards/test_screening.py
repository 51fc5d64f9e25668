"""A listed address is refused before the pull, and its money is held after it."""

import re
from contextlib import contextmanager
from dataclasses import replace

import mpp
import pytest
from solders.pubkey import Pubkey
from stellar_sdk import MuxedAccount

from tests.ecosystem.console.client import Client
from tests.stack.health.prometheus import WATCHED, Prometheus, scrape
from tests.support.gateways import left_pending, paid, slow_chain
from tests.support.refunds import refund
from tests.support.screening import down, open_vendor, publish
from tests.support.world import BASE, QUICK, SOLANA, STELLAR, holds, open_world, until
from tollway.chains.solana.derivation import token_account

HIT = "kyt_risk_detected"
BATCHING = {"threshold": 10**12, "maxAgeSeconds": 3600}


@pytest.fixture(scope="module")
async def screened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("screened")
    publish(folder / "list")
    async with open_vendor() as vendor:
        screening = {"listFile": str(folder / "list"), "hookUrl": vendor.url, "hookCacheSeconds": 0}
        settings = QUICK | {
            "screening": screening | {"hookTimeoutSeconds": 10},
            "gateway": {"settleWaitSeconds": 4},
        }
        options = {"settings": settings, "networks": (BASE, SOLANA, STELLAR), "proxied": True}
        async with open_world(folder / "stack", **options) as world:
            world.vendor, world.list_file, world.listed = vendor, folder / "list", []
            yield world


def add_to_list(world, *addresses):
    world.listed += addresses
    publish(world.list_file, *world.listed)


@contextmanager
def hook_down(world):
    world.vendor.fault = down
    try:
        yield
    finally:
        world.vendor.fault = None


async def verifies_as(payment, reason):
    async def does():
        return (await payment.verify()).get("invalidReason") == reason

    await until(does, f"/verify to say {reason}")


async def held_reason(world, payment):
    async def held():
        return (await world.admin("GET", f"/settlements/{payment.id}"))[1].get("held")

    return str(await until(held, "a hold"))


async def release(world, path):
    status, reply = await world.admin("POST", f"{path}/release", {"reason": "a licence covers it"})
    assert status < 300, reply


async def screening_page(world):
    return await (await Client(world).sign_in_with(world.stack.admin_token)).text("/screening")


async def test_a_listed_payer_is_refused_everywhere_until_it_is_delisted(screened):
    seller, chain = await screened.seller(STELLAR), screened.chains[STELLAR]
    key = chain.genesis.buyer_keys[0]
    accepted = await screened.pay(seller, STELLAR, key=key)
    custodial = await screened.sign(seller, STELLAR, key=key)
    direct = await screened.sign(seller, STELLAR, key=key, pay_to=seller.wallet)
    before = await chain.balance(accepted.payer)

    publish(screened.list_file, *screened.listed, MuxedAccount(accepted.payer, 9).account_muxed)
    await verifies_as(custodial, HIT)
    over_mpp = replace(custodial, seller=replace(seller, url=f"{seller.url}/mpp"))
    for payment in (custodial, direct, over_mpp):
        assert (await payment.verify())["invalidReason"] == HIT
        assert (await payment.settle())["errorReason"] == HIT

    url = f"{screened.stack.gateway}/merchants/{seller.id}/mpp/charge?amount=0.1"
    async with screened.http.get(url) as reply:
        echo = mpp.Challenge.from_www_authenticate(reply.headers["WWW-Authenticate"]).to_echo()
    payload = {"type": "transaction", **custodial.body["paymentPayload"]["payload"]}
    headers = {"Authorization": mpp.Credential(challenge=echo, payload=payload).to_authorization()}
    status, problem = await screened.request("GET", url, headers=headers)
    assert (status, problem["reason"]) == (402, HIT)

    assert (await accepted.settle())["errorReason"] == "duplicate_settlement"
    assert await chain.balance(accepted.payer) == before
    publish(screened.list_file, *screened.listed)
    await verifies_as(custodial, None)


async def test_the_hook_refuses_a_recipient_and_its_outage_refuses_all(screened):
    payment = await screened.sign(seller := await screened.seller(STELLAR), BASE)
    with hook_down(screened):
        assert (await payment.settle())["errorReason"] == "screening_unavailable"
        assert "Last call failed" in await screening_page(screened)
    screened.vendor.flagged.add(seller.wallet)
    reply = await payment.settle()
    assert reply["errorReason"] == HIT
    assert reply["errorMessage"] == "the merchant's wallet did not pass screening"
    assert {"network": STELLAR, "address": seller.wallet} in screened.vendor.asked


async def test_a_listed_token_account_refuses_and_holds_for_its_solana_wallet(screened):
    seller = await screened.seller(SOLANA, payout=BATCHING)
    accrued = await (await screened.pay(seller, BASE)).accrues()
    fresh = await screened.sign(seller, BASE)
    usdc = screened.chains[SOLANA].network.usdc
    add_to_list(screened, str(token_account(*map(Pubkey.from_string, (seller.wallet, usdc)))))
    await verifies_as(fresh, HIT)
    assert seller.wallet in await held_reason(screened, accrued)


async def test_a_hit_leaves_its_batch_and_is_paid_once_after_its_release(screened):
    seller, chain = await screened.seller(BASE, payout=BATCHING), screened.chains[BASE]
    payments = [await screened.pay(seller, BASE, key=key) for key in chain.genesis.buyer_keys[:3]]
    clean, flagged, listed = [await payment.accrues() for payment in payments]
    balances = [await chain.balance(payment.payer) for payment in payments]

    add_to_list(screened, listed.payer.lower())
    assert "on the list" in await held_reason(screened, listed)
    screened.vendor.flagged.add(flagged.payer)
    await seller.pay_now()
    assert "mixer" in await held_reason(screened, flagged)
    await clean.reaches("settled")
    assert await seller.balance() == await clean.quote()
    assert not re.search("mixer|list|screen", str(await flagged.status()))
    said = await screening_page(screened)
    assert re.search(rf"State fresh .* Addresses {len(screened.listed)} .* answered", said)
    assert re.search(
        rf"\([^)]*mixer[^)]*\)\. [^(]* {flagged.id[:12]}\S* held [\d.]+ 1 payment", said
    )

    for number, payment in enumerate((flagged, listed), 2):
        await release(screened, f"/settlements/{payment.id}")
        await seller.pay_now()
        await payment.reaches("settled")
        assert await seller.balance() == number * await clean.quote()
    assert [await chain.balance(payment.payer) for payment in payments] == balances


async def test_a_burn_waits_for_the_hook_and_is_held_for_its_wallet(screened):
    seller = await screened.seller(STELLAR, payout=BATCHING)
    payment = await screened.pay(seller, BASE, key=screened.chains[BASE].genesis.buyer_keys[3])
    await payment.accrues()
    with hook_down(screened):
        asked, question = screened.vendor.asked, {"network": STELLAR, "address": seller.wallet}
        asked.clear()
        await seller.pay_now()
        await holds(lambda: asked.count(question) > 1, "the burner to ask again")
        screened.vendor.flagged.add(seller.wallet)
    assert seller.wallet in await held_reason(screened, payment)
    assert "burnTxHash" not in await payment.status()
    await release(screened, f"/merchants/{seller.id}")
    await paid(seller, await payment.quote())


async def test_an_unclaimed_payment_of_a_listed_payer_is_not_refunded(screened):
    seller, chain = await screened.seller(BASE), screened.chains[BASE]
    payment = await screened.sign(seller, BASE, key=chain.genesis.buyer_keys[4])
    before = await chain.balance(payment.payer)
    with slow_chain(screened):
        await left_pending(payment)
    end_grace = """UPDATE settlements SET due_at = now() WHERE id = $1 AND state = 'unclaimed'
                   RETURNING id"""
    add_to_list(screened, payment.payer)
    await until(lambda: screened.sql(end_grace, payment.id), "a final pull")

    assert "on the list" in await held_reason(screened, payment)
    assert await chain.balance(payment.payer) == before - payment.amount
    await release(screened, f"/settlements/{payment.id}")
    await payment.reaches("refunded")
    assert await chain.balance(payment.payer) == before


async def test_a_part_is_not_refunded_to_a_payer_that_is_listed_after_the_payout(screened):
    seller, chain = await screened.seller(BASE), screened.chains[BASE]
    await seller.api("PUT", f"/reserves/{BASE}", {"target": "10000"})
    payment = await screened.pay(seller, BASE, key=chain.genesis.buyer_keys[5])
    await payment.reaches("settled")
    before = await chain.balance(payment.payer)
    screened.vendor.flagged.add(payment.payer)

    part = await refund(payment, 10_000)

    async def held():
        return (await screened.admin("GET", f"/refunds/{part.id}"))[1].get("held")

    assert (await until(held, "a hold"))["subject"] == payment.id
    assert await chain.balance(payment.payer) == before
    await release(screened, f"/settlements/{payment.id}")
    await part.reaches("refunded")
    screened.vendor.flagged.remove(payment.payer)


async def test_an_emptied_list_raises_an_alert_and_starts_no_gateway(screened):
    payment = await screened.sign(seller := await screened.seller(BASE), BASE)
    add_to_list(screened, seller.wallet)
    await verifies_as(payment, HIT)
    screened.list_file.write_text("")

    async def fires():
        firing = await Prometheus(screened).firing()
        return any("TollwayScreeningListBroken" in alert for alert in firing)

    await until(fires, "the alert")
    exported = {s.partition("{")[0] for s in await scrape(screened.http, screened.stack.ops)}
    assert {name for name in WATCHED if "screening" in name} <= exported
    assert (await payment.verify())["invalidReason"] == HIT
    status, output = await screened.cli("run", "gateway")
    assert (status, "screening.listFile" in output) == (2, True), output
    add_to_list(screened)
