"""Fees follow cost, judged by the chains' balances and receipts."""

import asyncio
import json

from solders.keypair import Keypair
from spl.token.instructions import close_account
from spl.token.models import CloseAccountParams

from tests.stack.health.prometheus import WATCHED, scrape
from tests.stack.safeguards.acts import new_buyer
from tests.support import permit2
from tests.support.gas_market import MARGIN_PERCENT
from tests.support.processes import stopped
from tests.support.world import ARBITRUM, BASE, SOLANA, until
from tollway.chains.solana import lookup_table, tokens
from tollway.chains.solana.addresses import TOKEN, parse_address, token_account
from tollway.chains.solana.node import Node
from tollway.chains.solana.transactions import TransactionPlan

USDC = 10**6
# 2,039,280 lamports at 150 dollars, and the margin.
RENT = 382_365


async def test_fees_cover_gas_while_its_price_moves_a_hundredfold(market):
    rounds = []
    for times in (1, 100, 1):
        await market.move_to(times)
        rounds.append(await market.sell([(BASE, BASE), (BASE, ARBITRUM), (BASE, SOLANA)]))

    for sale in (sale for each in rounds for sale in each):
        assert sale.received == sale.quoted
        # The estimates are for Circle's contracts, which take a little more gas than the local.
        assert 100 + MARGIN_PERCENT <= 100 * sale.earned / sale.spent <= 150, sale
    low, high, low_again = (each[1].spent for each in rounds)
    assert high > 99 * max(low, low_again)


async def test_a_dearer_pull_is_quoted_and_charged_what_it_costs(market):
    world = market.world
    seller, key = await world.seller(BASE), await new_buyer(world, BASE, 10 * USDC)
    query = f"/bridge/fees?from={BASE}&amount={5 * USDC}"
    plain = (await seller.api("GET", query))[1]
    quote = (await seller.api("GET", f"{query}&scheme=upto&sponsored=true"))[1]

    signed = await permit2.sign(seller, key, 6 * USDC, sponsored=True)
    status = await (await permit2.charged(signed, 5 * USDC).succeeds()).reaches("settled")

    receipt = await world.chains[BASE].rpc.call("eth_getTransactionReceipt", [status["pullTxHash"]])
    assert await seller.balance() == int(quote["sellerReceives"])
    assert int(quote["pullFee"]) / int(plain["pullFee"]) >= int(receipt["gasUsed"], 16) / 86_000


async def test_a_payout_after_a_jump_delivers_the_quote_from_before_it(market):
    world = market.world
    seller = await world.seller(ARBITRUM)
    quote = await market.quote(seller, BASE, 5 * USDC)
    await world.admin("POST", f"/merchants/{seller.id}/hold", {"reason": "gas will jump"})
    payment = await (await world.pay(seller, BASE, 5 * USDC)).accrues()

    await market.move_to(100)
    assert (await market.quote(seller, BASE, 5 * USDC))["sellerReceives"] == "0"
    await world.admin("POST", f"/merchants/{seller.id}/release", {"reason": "it has"})
    await payment.reaches("settled")
    await market.move_to(1)

    assert await seller.balance() == int(quote["sellerReceives"])


async def test_a_merchants_prices_are_its_own_to_read_and_are_what_it_is_charged(market):
    world, query = market.world, f"/bridge/fees?from={BASE}&to={BASE}&amount={USDC}"
    seller, other = await world.seller(BASE), await world.seller(BASE)
    own = ("--platform-bps", "100", "--pull-fee", "7", "--transfer-fee", "0")
    code, changed = await world.cli("merchants", "update", seller.id, *own, "--json")
    assert (code, changed["prices"]) == (0, {"platformBps": 100, "pull": "7", "transfer": "0"})

    async def is_quoted():
        return (await seller.api("GET", query))[1]["sellerReceives"] == "989993"

    await until(is_quoted, "its own prices")
    payment = await world.pay(seller, BASE, USDC)

    public = world.stack.gateway + query
    usual = await world.request("GET", public)
    assert await world.request("GET", public, seller.key) == await seller.api("GET", query)
    assert await world.request("GET", public, "no key") == usual
    assert (usual[1]["platformFee"], "merchantId" in usual[1]) == ("0", False)
    assert (await world.request("GET", seller.url + query))[0] == 401
    assert (await world.request("GET", seller.url + query, other.key))[0] == 401
    for_admin = await world.admin("GET", f"/merchants/{seller.id}/fees?from={BASE}&amount={USDC}")
    assert for_admin == await seller.api("GET", query)
    sql = "SELECT after::text FROM journal WHERE saga_id = $1 AND event = 'changed'"
    [[journaled]] = await world.sql(sql, seller.id)
    assert json.loads(journaled)["prices"] == changed["prices"]
    await payment.reaches("settled")
    assert await seller.balance() == 989_993


async def test_a_batch_goes_once_its_payout_costs_under_one_percent(market):
    world = market.world
    seller = await world.seller(BASE, payout={"maxFeeBps": 100, "maxAgeSeconds": 3600})
    quote = await market.quote(seller, BASE, 20 * USDC)
    assert quote["batch"]["payments"] == "2"

    first = await (await world.pay(seller, BASE, 20 * USDC)).accrues()
    second = await world.pay(seller, BASE, 20 * USDC)
    settled = await asyncio.gather(first.reaches("settled"), second.reaches("settled"))

    assert settled[0]["payoutId"] == settled[1]["payoutId"]
    assert 0 <= await seller.balance() - 2 * int(quote["batch"]["sellerReceives"]) < 2
    fee = int(quote["payoutFee"])
    assert fee < (await seller.balance() + fee) / 100 < 2 * fee


async def close_token_account(chain, key):
    usdc, wallet = parse_address(chain.network.usdc), key.pubkey()
    friend = parse_address(chain.local.address_of(chain.genesis.buyer_keys[0]))
    closing = CloseAccountParams(
        program_id=TOKEN, account=token_account(wallet, usdc), dest=wallet, owner=wallet
    )
    emptying = tokens.transfer(usdc, wallet, friend, await chain.balance(str(wallet)))
    plan = TransactionPlan(signers=[key], instructions=[emptying, close_account(closing)])
    await lookup_table.land(plan, Node(chain.rpc), price=0, poll_seconds=0.05)


async def test_a_merchant_pays_one_rent_for_each_time_that_its_account_is_opened(market):
    world, chain = market.world, market.world.chains[SOLANA]
    account = await chain.new_account(holds_usdc=False)
    seller, key = (
        await world.seller(SOLANA, account.address),
        Keypair.from_base58_string(account.key),
    )

    async def quoted(rent):
        async def shows():
            quote = await market.quote(seller, SOLANA, USDC)
            return quote.get("rentFee") == rent and int(quote["sellerReceives"])

        return await until(shows, f"a quote with the rent {rent}")

    # Two payments find no account, and only one pays for it.
    with_rent = await quoted(str(RENT))
    refusal = await (await world.sign(seller, SOLANA, RENT)).verify()
    assert "is rent for the merchant's token account" in refusal["invalidMessage"]
    async with stopped(world, "burner-0"):
        payments = await asyncio.gather(*(world.pay(seller, SOLANA, USDC) for _ in range(2)))
    await asyncio.gather(*(payment.reaches("settled") for payment in payments))
    assert await seller.balance() == 2 * with_rent + RENT

    # It closes the account behind a quote, which is kept.
    without_rent = await quoted(None)
    await world.admin("POST", f"/merchants/{seller.id}/hold", {"reason": "it will close"})
    payment = await world.pay(seller, SOLANA, USDC)
    await close_token_account(chain, key)
    await world.admin("POST", f"/merchants/{seller.id}/release", {"reason": "it has"})
    await payment.reaches("settled")
    assert await seller.balance() == without_rent == with_rent + RENT

    # So the next payment pays for that.
    assert await quoted(str(RENT)) == with_rent
    await (await world.pay(seller, SOLANA, USDC)).reaches("settled")
    assert await seller.balance() == without_rent + with_rent


async def test_check_names_a_merchant_that_loses_money_in_dollars(market):
    seller = await market.world.seller(BASE, prices={"pull": 500, "transfer": "300"})

    _, report = await market.world.cli("check", "--network", BASE, "--json")

    found = {each["check"]: each for each in report["checks"]}
    assert (found["price feed"]["status"], found["fees"]["status"]) == ("ok", "ok")
    loss = f"from {BASE} a lone payment costs $0.741 and is charged $0.0008"
    assert found[f"fees of {seller.id}"]["detail"] == loss


async def test_a_stale_cost_falls_back_to_the_fixed_fees_and_shows_in_a_metric(market):
    world = market.world

    async def shows(stale):
        async with world.http.get(f"{world.stack.ops['recorder-0']}/metrics") as reply:
            is_exported = f'fees_stale{{network="{ARBITRUM}"}} {stale:.1f}' in await reply.text()
        quote = await world.quote(BASE, ARBITRUM, USDC)
        return is_exported and (quote["payoutFee"] == "2000") == stale and quote

    world.proxies[ARBITRUM].down = True
    quote = await until(lambda: shows(stale=True), "the fixed fee")
    world.proxies[ARBITRUM].reset()
    await until(lambda: shows(stale=False), "a fee by cost")

    assert quote["pullFee"] == "537500"
    exported = {series.partition("{")[0] for series in await scrape(world.http, world.stack.ops)}
    alerted_on = {name for name in WATCHED if name.startswith(("tollway_fees_", "tollway_coin_"))}
    assert alerted_on
    assert alerted_on <= exported


async def test_the_history_has_the_feeds_prices(market):
    sql = "SELECT price FROM coin_prices WHERE network = $1 ORDER BY at"
    market.feed.dollars["solana"] = 151.25

    async def has_changed():
        prices = [price for [price] in await market.world.sql(sql, SOLANA)]
        return prices[1:] and prices

    assert await until(has_changed, "a new row") == [150_000_000, 151_250_000]
    market.feed.dollars["solana"] = 150
