"""Holds and the deny list, as an operator uses them."""

import asyncio
import json

import pytest
from msgspec.structs import replace
from stellar_sdk import MuxedAccount

from tests.stack.holds.words import (
    CASE,
    REASON,
    books_close,
    comes_to_rest,
    hold,
    others_are_paid,
    release,
    signed_for,
)
from tests.stack.safeguards.acts import new_buyer
from tests.support.books import HELD
from tests.support.processes import stopped
from tests.support.world import ARBITRUM, BASE, SOLANA, STELLAR, until
from tollway.chains.solana.addresses import parse_address, token_account
from tollway.cli.checks.holds import check_holds
from tollway.config.holds import Holds
from tollway.config.load import load_settings


async def shown(world, path):
    status, reply = await world.admin("GET", path)
    assert status == 200, reply
    return reply


async def has_an_age(world, kind):
    async with world.http.get(f"{world.stack.ops['recorder-0']}/metrics") as response:
        lines = (await response.text()).splitlines()
    series = f'tollway_oldest_hold_age_seconds{{cause="operator",kind="{kind}"}}'
    return any(float(line.split()[-1]) > 0 for line in lines if line.startswith(series))


async def in_payout(payment):
    async def payout_id():
        return (await payment.status()).get("payoutId")

    return await until(payout_id, "a payout")


async def test_a_held_payment_leaves_its_batch_and_only_operators_know_why(holding):
    seller = await holding.seller(ARBITRUM, **HELD)
    kept, *others = await asyncio.gather(*(holding.pay(seller, BASE) for _ in range(3)))
    for payment in (kept, *others):
        await payment.accrues()
    async with stopped(holding, "burner-0"):
        await seller.pay_now()
        first = await in_payout(kept)
        status, reply = await holding.cli("holds", "place", kept.id, "--reason", REASON, "--json")
        assert (status, reply["held"]["reason"]) == (0, REASON)
    [second] = {(await payment.reaches("settled"))["payoutId"] for payment in others}
    paid = await shown(holding, f"/payouts/{second}")
    assert (paid["members"], await seller.balance()) == (2, int(paid["sellerReceived"]))
    assert (await shown(holding, f"/payouts/{first}"))["status"] == "voided"

    view = await shown(holding, f"/settlements/{kept.id}")
    assert (view["status"], view["held"]["reason"]) == ("accruing", REASON)
    page = await shown(holding, f"/settlements?merchantId={seller.id}")
    assert [item["settlementId"] for item in page["items"] if "held" in item] == [kept.id]
    assert (
        f"held: {REASON}" in (await holding.cli("settlements", "list", "--merchant", seller.id))[1]
    )
    paths = ("/settlements", f"/settlements/{kept.id}", "/payouts", f"/payouts/{first}", "/balance")
    seen = [await kept.status(), *[(await seller.api("GET", path))[1] for path in paths]]
    assert not [
        word for word in ("held", "hold", CASE) if word in json.dumps(seen).replace("threshold", "")
    ]
    await books_close(holding)

    assert (await holding.cli("holds", "release", kept.id.upper()))[0] == 0
    last = await shown(holding, f"/payouts/{(await kept.reaches('settled'))['payoutId']}")
    assert await seller.balance() == int(paid["sellerReceived"]) + int(last["sellerReceived"])


async def test_a_network_is_held_both_ways_and_what_was_burned_arrives(holding):
    there, here = await holding.seller(ARBITRUM), await holding.seller(BASE)
    async with stopped(holding, "minter-0"):
        burned = await holding.pay(there, BASE)
        burn = (await burned.reaches("minting"))["burnTxHash"]
        reply = await hold(holding, f"/networks/{ARBITRUM}")
    assert [(late["txHash"], late["state"]) for late in reply["tooLate"]] == [(burn, "landed")]

    towards, out_of = await holding.pay(there, BASE), await holding.pay(here, ARBITRUM)
    await asyncio.gather(burned.reaches("settled"), towards.accrues(), out_of.accrues())
    await others_are_paid(holding, BASE)
    assert await signed_for(holding, [towards, out_of]) == []
    assert (await shown(holding, f"/merchants/{there.id}"))["held"]["subject"] == ARBITRUM
    assert ARBITRUM in [item["subject"] for item in (await shown(holding, "/holds"))["items"]]

    await release(holding, f"/networks/{ARBITRUM}")
    await asyncio.gather(towards.reaches("settled"), out_of.reaches("settled"))
    assert await there.balance() == 2 * await towards.quote()
    assert await here.balance() == await out_of.quote()


async def test_a_denied_address_gets_no_payout_under_any_of_its_names(holding):
    evm, solana, stellar = [await holding.chains[n].new_wallet() for n in (BASE, SOLANA, STELLAR)]
    usdc = parse_address(holding.chains[SOLANA].network.usdc)

    async def story(network, wallet, denied):
        seller = await holding.seller(network, wallet, **HELD)
        payment = await (await holding.pay(seller, network)).accrues()
        status, reply = await holding.admin("PUT", f"/denied/{denied}", {"reason": REASON})
        assert (status, reply["message"][:5]) == (200, "Held.")
        assert (await (await holding.sign(seller, network)).verify())[
            "invalidReason"
        ] == "address_denied"
        await seller.pay_now()
        await others_are_paid(holding, network)
        assert await signed_for(holding, [payment]) == []
        view = await shown(holding, f"/settlements/{payment.id}")
        assert (view["held"]["kind"], view["held"]["reason"]) == ("address", REASON)

        await holding.admin("DELETE", f"/denied/{denied}")
        paid = await shown(holding, f"/payouts/{(await payment.reaches('settled'))['payoutId']}")
        return int(paid["amount"])

    amounts = await asyncio.gather(
        story(BASE, evm, evm.lower()),
        story(SOLANA, solana, token_account(parse_address(solana), usdc)),
        story(STELLAR, MuxedAccount(stellar, 7).account_muxed, stellar.lower()),
    )
    wallets = {BASE: evm, SOLANA: solana, STELLAR: stellar}
    assert [await holding.chains[n].balance(wallet) for n, wallet in wallets.items()] == amounts


async def test_a_denied_payer_gets_no_refund(holding):
    key = await new_buyer(holding, BASE, 100_000)
    payment = await holding.pay(await holding.seller(BASE, **HELD), BASE, key=key)
    assert (await holding.cli("denied", "add", payment.payer.lower()))[0] == 0
    assert (await payment.signal("refund"))[0] == 202
    await comes_to_rest(payment)
    status = await payment.status()
    assert (status["status"], status.get("reason")) == ("refunding", None)
    assert await signed_for(holding, [payment]) == []
    assert payment.payer in (await holding.cli("holds", "list"))[1]
    await until(lambda: has_an_age(holding, "address"), "the gauge of old holds")
    settings = load_settings(holding.stack.config_file, {})
    assert [f.status async for f in check_holds(settings)] == ["ok", "warning"]
    assert (await anext(check_holds(replace(settings, holds=Holds())))).status == "warning"

    await holding.admin("DELETE", f"/denied/{payment.payer}")
    await payment.reaches("refunded")
    assert await holding.chains[BASE].balance(payment.payer) == payment.amount
    assert "attempt_failed" not in [line["event"] for line in await payment.journal()]


async def test_a_network_shows_its_hold(holding):
    path = f"/networks/{BASE}"
    await hold(holding, path)
    held = (await shown(holding, path))["held"]
    await release(holding, path)
    assert held["reason"] == REASON
    assert await shown(holding, path) == {"network": BASE}


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        (f"/networks/{BASE}/hold", {}, 400),
        (f"/networks/{BASE}/hold", {"reason": "  "}, 400),
        (f"/networks/{BASE}/hold", {"reason": "a\0b"}, 400),
        (f"/networks/{BASE}/release", {"cause": "weather"}, 400),
        ("/networks/nowhere/hold", {"reason": "a"}, 404),
        ("/merchants/mer_0/hold", {"reason": "a"}, 404),
        ("/settlements/stl_0/hold", {"reason": "a"}, 404),
        ("/settlements/pay_0/release", {}, 404),
    ],
)
async def test_a_bad_request_holds_nothing(holding, path, body, status):
    before = await shown(holding, "/holds")
    assert (await holding.admin("POST", path, body))[0] == status
    assert await shown(holding, "/holds") == before
