"""Two months of real traffic, judged by the chains."""

import asyncio
import csv
import io
from collections import Counter
from decimal import Decimal
from types import SimpleNamespace

import pytest

from tests.stack.audit.operating import closed_books, tollway
from tests.support.books import HELD, nothing_can_land
from tests.support.months import DECEMBER, NOVEMBER, end_november_at
from tests.support.refunds import refund
from tests.support.world import ARBITRUM, BASE, QUICK, STELLAR, open_world, until

ETHER_DOLLARS = 2500
# Only the test runs audits, after the first. Stellar's coin has no price.
SETTINGS = QUICK | {
    "audit": {"periodSeconds": 10**6},
    "prices": {"dollars": {"ethereum": ETHER_DOLLARS}},
}


async def booked(world, kind, count):
    sql = "SELECT FROM ledger WHERE kind = $1 HAVING count(*) = $2"
    await until(lambda: world.sql(sql, kind, count), f"{count} postings of {kind}")


async def on_chain(world, sellers):
    """What everyone holds once nothing moves."""
    await nothing_can_land(world)
    held = Counter({seller.id: await seller.balance() for seller in sellers})
    for id, chain in world.chains.items():
        held["treasury", id] = await chain.balance(chain.genesis.treasury)
        for key in chain.genesis.buyer_keys:
            held["buyers", id] += await chain.balance(chain.local.address_of(key))
        for address in (chain.network.treasury, *chain.network.gas_addresses) * (id != STELLAR):
            held["wei", id] += int(await chain.rpc.call("eth_getBalance", [address, "latest"]), 16)
    return held


@pytest.fixture(scope="module")
async def months(tmp_path_factory):
    folder, networks = tmp_path_factory.mktemp("months"), [BASE, ARBITRUM, STELLAR]
    async with open_world(folder, networks=networks, settings=SETTINGS) as world:
        sellers = batching, prompt = await world.seller(ARBITRUM, **HELD), await world.seller(BASE)
        await until(lambda: world.sql("SELECT FROM audit_schedule WHERE report IS NOT NULL"))
        start = await on_chain(world, sellers)

        paid_out, in_flight, _ = await asyncio.gather(
            world.pay(prompt, BASE, 300_000),
            world.pay(batching, BASE, 500_000),
            world.pay(batching, STELLAR, 1_234_567),
        )
        await asyncio.gather(booked(world, "pull", 3), paid_out.reaches("settled"))
        await refund(in_flight, 11_000)
        await booked(world, "refund", 1)
        # It waits for December's sales.
        await (await refund(paid_out, 22_000)).reaches("funds")
        _, balance = await prompt.api("GET", "/balance")
        assert balance["networks"][0]["nextPayout"]["reason"] == "refunds"
        await world.stack.stop("minter-0")
        await batching.pay_now()
        await booked(world, "burn", 2)
        await tollway(world, "audit")
        # No audit copies this one in November.
        await world.pay(batching, BASE, 70_000)
        await booked(world, "pull", 4)
        midnight, [[moment]] = await on_chain(world, sellers), await world.sql("SELECT now()")

        await world.stack.start("minter-0")
        await world.pay(prompt, BASE, 90_000)
        await booked(world, "refund", 2)
        await refund(in_flight, 3000)
        await asyncio.gather(booked(world, "mint", 2), booked(world, "refund", 3))
        wallet = await world.chains[BASE].new_wallet()
        withdrawal = ("treasury", "withdraw", "--network", BASE, "--to", wallet, "--amount", "100")
        await (await world.pay(batching, BASE, 40_000)).signal("refund")
        assert (await tollway(world, *withdrawal))[0] == 0
        await asyncio.gather(booked(world, "withdrawal", 1), booked(world, "transfer", 2))
        await booked(world, "refund", 4)
        await closed_books(world)
        end = await on_chain(world, sellers)

        await end_november_at(world.stack.database, moment)
        asked = [world.admin("GET", f"/report?month={month}") for month in (NOVEMBER, DECEMBER)]
        reports = [report for _, report in await asyncio.gather(*asked)]
        yield SimpleNamespace(
            world=world, sellers=sellers, reports=reports, held=[start, midnight, end]
        )


def rows_of(report, seller):
    [merchant] = [each for each in report["merchants"] if each.get("merchantId") == seller.id]
    return {row["network"]: row for row in merchant["networks"]}


def totals(report):
    return {each["network"]: each for each in report["networks"]}


async def test_two_months_join_up_to_the_unit(months):
    november, december = months.reports
    batching, prompt = months.sellers

    for seller in months.sellers:
        closing = {n: row["closingOwed"] for n, row in rows_of(november, seller).items()}
        for network, row in rows_of(december, seller).items():
            assert row["openingOwed"] == closing.pop(network, "0")
        assert set(closing.values()) <= {"0"}
    for network, each in totals(december).items():
        assert each["ownFunds"]["opening"] == totals(november)[network]["ownFunds"]["closing"]

    first, second = (rows_of(report, batching)[BASE] for report in months.reports)
    assert (first["sales"], first["refunds"], first["payouts"]) == ("570000", "11000", "0")
    assert second["payouts"] == first["inFlight"] != "0"
    assert [rows_of(report, prompt)[BASE]["refunds"] for report in months.reports] == ["0", "22000"]
    assert rows_of(december, batching)[STELLAR]["closingOwed"] == "7"
    assert totals(november)[BASE]["tie"]["treasuries"][0]["copiedLater"] == "70000"
    assert totals(december)[BASE]["ownFunds"]["withdrawals"] == "100"


@pytest.mark.parametrize("month", [0, 1], ids=[NOVEMBER, DECEMBER])
async def test_a_month_is_what_the_chains_show(months, month):
    report, before, after = months.reports[month], *months.held[month : month + 2]

    assert (report["status"], report["ties"]) == ("closed", True)
    for id, network in totals(report).items():
        total, tie = network["total"], network["tie"]
        assert int(tie["ledger"]) == int(tie["onChain"]) == after["treasury", id]
        spent = before["buyers", id] - after["buyers", id]
        assert int(total["sales"]) - int(total["refunds"]) == spent
    for seller in months.sellers:
        paid = {id: int(row["payouts"]) for id, row in rows_of(report, seller).items()}
        assert paid[BASE] + paid.get(STELLAR, 0) // 10 == after[seller.id] - before[seller.id]


async def test_gas_is_what_the_keys_lost_and_a_mint_is_its_merchants(months):
    december, (_, before, after) = months.reports[1], months.held

    for id in (BASE, ARBITRUM):
        total, wei = totals(december)[id]["total"], before["wei", id] - after["wei", id]
        assert int(total["gas"]) == wei > 0
        dollars = Decimal(wei * ETHER_DOLLARS).scaleb(-18)
        assert abs(Decimal(total["earnings"]["gasUsd"]) - dollars) < Decimal("0.000002")
    minted = rows_of(december, months.sellers[0])[ARBITRUM]
    assert minted["gas"] == totals(december)[ARBITRUM]["total"]["gas"]
    assert "gasUsd" not in totals(months.reports[0])[STELLAR]["total"]["earnings"]


async def test_a_months_balances_are_those_of_its_statement(months):
    batching = months.sellers[0]
    _, statement = await batching.api("GET", "/statement?since=2024-12-01&until=2025-01-01")
    rows = rows_of(months.reports[1], batching)

    assert [(span["openingBalance"], span["closingBalance"]) for span in statement["networks"]] == [
        (rows[id]["openingOwed"], rows[id]["closingOwed"]) for id in (BASE, STELLAR)
    ]


async def test_the_command_gives_the_same_month_in_each_form(months):
    world, november = months.world, months.reports[0]
    await (await world.pay(months.sellers[1], BASE)).reaches("settled")

    assert await tollway(world, "report", "--month", NOVEMBER, "--json") == (0, november)
    _, text = await tollway(world, "report", "--month", f" {NOVEMBER}", "--format", "CSV")
    headers = {"Authorization": f"Bearer {world.stack.admin_token}", "Accept": "text/csv"}
    url = f"{world.stack.admin}/report?month={NOVEMBER}"
    async with world.http.get(url, headers=headers) as reply:
        assert await reply.text() == text
    lines = [line for line in csv.DictReader(io.StringIO(text)) if line["network"] == BASE]
    assert sum(Decimal(n["sales"]) for n in lines if n["kind"] == "merchant") == Decimal("0.87")
    _, table = await tollway(world, "report", "--month", NOVEMBER)
    assert all(words in table for words in ("2024-11 is closed", "0.870000", "no price"))

    [[present]] = await world.sql("SELECT to_char(now() AT TIME ZONE 'UTC', 'YYYY-MM')")
    status, table = await tollway(world, "report", "--month", present)
    assert (status, f"{present} is open" in table) == (0, True)
    for month in ("2999-01", "november"):
        status, problem = await world.admin("GET", f"/report?month={month}")
        assert (status, problem["message"][:6]) == (400, "month:")
    await closed_books(world)
