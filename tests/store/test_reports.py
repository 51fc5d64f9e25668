"""The monthly report, on books that are written by hand."""

import asyncio
import csv
import io
import json
from datetime import UTC, datetime, timedelta
from itertools import count, permutations
from random import Random

import asyncpg
import msgspec
import pytest

from tests.store.rows import NETWORK, NOW, merchant, payout, settlement
from tests.store.stores import SqlStore
from tollway.chains.sender.attempts import End, Ending
from tollway.operations.audit.report import Difference, DifferenceKind
from tollway.operations.audit.report import Report as Audit
from tollway.operations.errors import ApiError
from tollway.operations.reports import closing, formats
from tollway.operations.reports.months import Month
from tollway.saga.postings import IN_TREASURY, Account
from tollway.saga.records import Payout, Settlement
from tollway.store import closed_months, periods, sagas

HERE, THERE, ETHER = NETWORK.id, "solana:1", 10**18
NOVEMBER, DECEMBER, JANUARY = (
    Month.parse(text).since for text in ("2024-11", "2024-12", "2025-01")
)
TICK, MINUTE, DAY = timedelta(microseconds=1), timedelta(minutes=1), timedelta(days=1)


class Books:
    def __init__(self, store):
        self.store, self.sql, self._numbers = store, store.database.execute, count()

    async def post(self, at, source, destination, amount, merchant="mer_1", reference=None):
        number = str(next(self._numbers))
        await self.sql(
            """INSERT INTO ledger (at, reference, kind, network, merchant_id, source, destination,
                                   amount, decimals) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 6)""",
            *(at, reference or number, number, HERE, merchant, source, destination, amount),
        )

    async def copy(self, at, amount, saga=None):
        """A movement, as the audit copies it. Gives the reference of its own postings."""
        event = f"event-{next(self._numbers)}"
        await self.sql(
            """INSERT INTO movements (network, event_id, tx_hash, amount, counterparty, seen_at)
               VALUES ($1, $2, $2, $3, '', $4)""",
            *(HERE, event, amount, at),
        )
        if saga:
            sql = "INSERT INTO proofs VALUES ($1, $2, $3, $3, 1, '', now())"
            await self.sql(sql, f"{saga}:{event}", HERE, event)
        return f"{HERE}/{event}"

    async def sale(self, at, amount, merchant="mer_1", *, copied=None):
        saga = f"stl_{next(self._numbers)}"
        await self.post(at, "buyers", "owed", amount, merchant, saga)
        await self.copy(copied or at, amount, saga)
        return saga

    async def send(self, at, destination, amount, saga=None, source="owed", merchant="mer_1"):
        saga = saga or f"pay_{next(self._numbers)}"
        await self.post(at, source, destination, amount, merchant, saga)
        await self.copy(at, -amount, saga)

    async def gas(self, at, cost, merchant="mer_1", network=HERE):
        sql = "INSERT INTO gas_ledger VALUES ($1, $2, $3, 'pull', 'key', $4, $5)"
        await self.sql(sql, str(next(self._numbers)), network, at, cost, merchant)

    async def transaction(self, effect_key, cost):
        """It ends as a sender ends it, by a clock that says November."""
        await self.sql(
            """INSERT INTO attempts
               VALUES ($1, $2, 'minter', $1, 1, 'key', NULL, false, '', now(), now())""",
            *(effect_key, HERE),
        )
        ending = Ending(effect_key, End.LANDED, cost=cost)
        await self.store.journal().conclude([ending], {}, NOVEMBER)

    async def price(self, at, dollars, network=HERE):
        await self.sql("INSERT INTO coin_prices VALUES ($1, $2, $3)", network, at, dollars * 10**6)

    async def audited(self, *differences, began=None):
        report = Audit(
            ok=True, finished_at=NOW, differences=[*differences], counts={}, pending=0, networks={}
        )
        await self.sql("DELETE FROM audit_schedule")
        sql = "INSERT INTO audit_schedule (reported_at, report) VALUES (coalesce($1, now()), $2)"
        await self.sql(sql, began, msgspec.json.encode(report).decode())

    async def text(self, month, write=formats.as_json):
        report = await closing.report(self.store.database, {}, Month.of(month))
        return b"".join([chunk async for chunk in write(report)]).decode()

    async def report(self, month):
        return json.loads(await self.text(month))

    async def tie(self, month):
        tie = (await self.report(month))["networks"][0]["tie"]
        [treasury] = tie.pop("treasuries")
        return figures(tie | {"copiedLater": treasury["copiedLater"]})


@pytest.fixture
async def books(database, monkeypatch):
    monkeypatch.setattr(periods, "ROWS_PER_SUM", 3)
    monkeypatch.setattr(periods, "ROWS_PER_JOIN", 3)
    monkeypatch.setattr(closing, "MERCHANTS_PER_PAGE", 2)
    monkeypatch.setattr(closed_months, "MERCHANTS_PER_PAGE", 2)
    store = await SqlStore.emptied(database)
    sql = "INSERT INTO treasuries VALUES ($1, 'treasury-1', $2, 0, '', 0, '', '')"
    await database.execute(sql, HERE, NOVEMBER)
    return Books(store)


def figures(row):
    """Those that are not zero."""
    return {k: int(v) for k, v in row.items() if k not in ("network", "earnings") and v != "0"}


def rows(report):
    return {
        (each.get("merchantId"), row["network"]): row
        for each in report["merchants"]
        for row in each["networks"]
    }


async def test_each_posting_has_its_column_and_the_next_month_opens_where_this_one_closed(books):
    await books.sql("UPDATE treasuries SET opening_balance = 50")
    await books.post(NOVEMBER, "opening", "operator", 50, None, f"{HERE}/opening")
    await books.send(NOVEMBER, "refunded", 100, await books.sale(NOVEMBER, 1000))
    await books.post(NOVEMBER, "buyers", "delivered", 7)
    await books.send(NOVEMBER, "delivered", 200)
    await books.post(NOVEMBER, "owed", "fees", 30)
    await books.send(NOVEMBER, "withdrawn", 20, source="fees", merchant=None)
    await books.send(NOVEMBER, "stolen", 1, source="operator", merchant=None)
    await books.post(NOVEMBER, "strangers", "unattributed", 9, None, await books.copy(NOVEMBER, 9))
    await books.post(NOVEMBER, "unattributed", "owed", 4)
    await books.send(DECEMBER - TICK, "in_flight", 400)
    await books.post(DECEMBER, "in_flight", "delivered", 398)
    await books.post(DECEMBER, "in_flight", "bridge_fees", 2)

    december, november = await books.report(DECEMBER), await books.report(NOVEMBER)

    assert figures(rows(november)["mer_1", HERE]) == {
        "sales": 1000,
        "refunds": 100,
        "payouts": 200,
        "fees": 30,
        "adjustments": 4,
        "closingOwed": 674,
        "inFlight": 400,
        "directSales": 7,
    }
    assert figures(november["networks"][0]["ownFunds"]) == {
        "broughtIn": 50,
        "fees": 30,
        "deposits": 9,
        "withdrawals": 20,
        "stolen": 1,
        "adjustments": -4,
        "closing": 64,
    }
    assert figures(rows(december)["mer_1", HERE]) == (
        {"openingOwed": 674, "payouts": 398, "bridgeFees": 2, "closingOwed": 274}
    )
    assert figures(december["networks"][0]["ownFunds"]) == {"opening": 64, "closing": 64}
    for month in (NOVEMBER, DECEMBER):
        assert await books.tie(month) == {"ledger": 338, "onChain": 338}
    assert {(each["status"], each["ties"]) for each in (november, december)} == {("closed", True)}


async def test_rows_add_up_whatever_accounts_a_posting_joins(books):
    random, posted, merchants = Random(1), [], [None, *"abcde"]
    for each in merchants:
        await books.post(NOVEMBER, "buyers", "owed", 1, each)
        posted.append((NOVEMBER, Account.OWED, 1))
    for source, destination in permutations(Account, 2):
        at, amount = NOVEMBER + random.randrange(61) * DAY, random.randrange(1, 10**9)
        await books.post(at, source, destination, amount, random.choice(merchants))
        posted += [(at, source, -amount), (at, destination, amount)]
    await books.audited()

    for month, until in ((NOVEMBER, DECEMBER), (DECEMBER, JANUARY)):
        report = await books.report(month)
        [network] = report["networks"]
        for row in (*rows(report).values(), network["total"]):
            came = sum(int(row[n]) for n in ("openingOwed", "sales", "adjustments"))
            went = sum(int(row[n]) for n in ("refunds", "payouts", "bridgeFees", "fees"))
            assert came - went == int(row["closingOwed"])
        for name, total in figures(network["total"]).items():
            assert sum(int(row[name]) for row in rows(report).values()) == total
        own = {name: int(units) for name, units in network["ownFunds"].items()}
        assert sum(own.values()) == 2 * (
            own["withdrawals"] + own["stolen"] + own["lostAdvances"] + own["closing"]
        )
        held = sum(n for at, account, n in posted if at < until and account in IN_TREASURY)
        assert (int(network["tie"]["ledger"]), len(rows(report))) == (held, 6)


@pytest.mark.parametrize("lag", [-DAY, MINUTE], ids=["swept in time", "booked after the end"])
async def test_unswept_claims_are_a_figure_of_their_own_and_the_month_ties(books, lag):
    async def sweep(copied, booked, amount):
        reference = await books.copy(copied, amount)
        await books.post(booked, "in_channels", "unswept", amount, None, reference)

    await books.post(NOVEMBER, "buyers", "owed", 1000)
    await books.post(NOVEMBER, "unswept", "in_channels", 1000)
    await sweep(NOVEMBER + DAY, DECEMBER + lag, 300)
    await sweep(DECEMBER + DAY, DECEMBER + DAY, 650)

    november = await books.report(NOVEMBER)
    assert figures(rows(november)["mer_1", HERE]) == {"sales": 1000, "closingOwed": 1000}
    assert (figures(november["networks"][0]["ownFunds"]), november["ties"]) == ({}, True)
    late = {"unswept": 1000, "bookedLater": 300}
    expected = late if lag == MINUTE else {"unswept": 700, "ledger": 300}
    assert await books.tie(NOVEMBER) == expected | {"onChain": 300}
    assert await books.tie(DECEMBER) == {"unswept": 50, "ledger": 950, "onChain": 950}


async def test_a_month_that_closed_before_there_were_channels_stays_as_it_was(books):
    await books.sale(NOVEMBER, 5)
    stored = await books.report(NOVEMBER)
    del stored["networks"][0]["tie"]["unswept"]
    async with books.store.database.transaction() as connection:
        await connection.execute("SET LOCAL session_replication_role = replica")
        await connection.execute(
            "UPDATE closed_months SET summary = summary #- '{networks,0,tie,unswept}'"
        )

    assert await books.report(NOVEMBER) == stored
    assert await books.tie(DECEMBER) == {"ledger": 5, "onChain": 5}


@pytest.mark.parametrize("lag", [MINUTE, 20 * DAY], ids=["as usual", "after an outage"])
async def test_timing_differences_are_named(books, lag):
    await books.sale(DECEMBER - lag, 5, copied=DECEMBER + lag)
    await books.sale(DECEMBER + lag, 70, copied=DECEMBER - lag)

    assert await books.tie(NOVEMBER) == (
        {"ledger": 5, "bookedLater": 70, "onChain": 75, "copiedLater": 5}
    )
    assert await books.tie(DECEMBER) == {"ledger": 75, "onChain": 75}


async def test_months_from_before_an_upgrade_tie_though_it_dated_all_their_movements(books):
    for month, amount in ((NOVEMBER, 5), (DECEMBER, 70)):
        for _ in range(4):
            await books.sale(month + DAY, amount, copied=JANUARY + 9 * DAY)

    assert await books.tie(DECEMBER) == {"ledger": 300, "onChain": 300, "copiedLater": 300}
    assert await books.tie(NOVEMBER) == {"ledger": 20, "onChain": 20, "copiedLater": 20}


@pytest.mark.parametrize(
    ("damage", "found"),
    [
        ("DELETE FROM movements", {"ledger": 5, "difference": -5}),
        ("UPDATE movements SET amount = 4", {"ledger": 5, "difference": -5}),
        ("UPDATE treasuries SET opening_balance = 1", {"difference": 1, "onChain": 6}),
        ("UPDATE treasuries SET surplus = -2", {"surplus": -2}),
    ],
)
async def test_a_month_that_the_chain_contradicts_says_so(books, damage, found):
    await books.sale(DECEMBER - MINUTE, 5, copied=DECEMBER + MINUTE)
    await books.sql(damage)

    assert (await books.report(NOVEMBER))["ties"] is False
    assert found.items() <= (await books.tie(NOVEMBER)).items()


async def test_a_month_stays_open_while_an_audit_could_still_mend_it(books):
    async def why_open(month=NOVEMBER):
        report = await books.report(month)
        assert (report["status"] == "open") == ("whyOpen" in report) == ("closedAt" not in report)
        return report.get("whyOpen", "")

    await books.post(NOVEMBER, "buyers", "owed", 5)
    await books.post(DECEMBER, "owed", "delivered", 5)
    assert "does not tie" in await why_open()
    assert await why_open(DECEMBER) == "2024-11 is still open"
    await books.audited(began=DECEMBER + MINUTE)
    assert "does not tie" in await why_open()
    await books.audited(Difference(DifferenceKind.CHAIN_UNREADABLE, HERE, HERE, ""))
    assert "does not tie" in await why_open()
    await books.audited(Difference(DifferenceKind.POSTING_MISSING, HERE, "stl_1", "", True))
    assert "ledger damaged" in await why_open()
    await books.audited()
    assert await why_open() == await why_open(DECEMBER) == ""
    assert (await books.report(NOVEMBER))["ties"] is False


def test_a_month_closes_an_hour_after_its_end():
    def why_open(now):
        return closing.why_open(Month(NOVEMBER), now, None, None, ties=True)

    assert why_open(DECEMBER - TICK) == "the month is not over"
    assert why_open(DECEMBER + 60 * MINUTE - TICK) == "it can close from 2024-12-01 01:00 UTC"
    assert why_open(DECEMBER + 60 * MINUTE) is None


async def test_the_present_month_is_open_and_waits_for_a_row_that_commits_late(books, postgres_url):
    writer = await asyncpg.connect(postgres_url)
    async with writer.transaction():
        sql = "INSERT INTO gas_ledger VALUES ('late', $1, clock_timestamp(), '', '', 9, '')"
        now = await writer.fetchval(f"{sql} RETURNING at", HERE)
        reading = asyncio.create_task(books.report(now))
        await asyncio.wait([reading], timeout=1)
    await writer.close()

    report = await reading
    assert (report["status"], rows(report)[None, HERE]["gas"]) == ("open", "9")
    with pytest.raises(ApiError, match="has not begun"):
        await books.report(Month.of(now + DAY).until)


@pytest.mark.parametrize("page", [1, 100])
async def test_gas_is_valued_at_the_price_then_and_no_price_is_not_zero(books, monkeypatch, page):
    monkeypatch.setattr(periods, "ROWS_PER_SUM", page)
    await books.price(NOVEMBER + MINUTE, 2000)
    await books.price(NOVEMBER + DAY, 3000)
    await books.price(NOVEMBER + DAY, 100, THERE)
    await books.sale(NOVEMBER, 9_000_000)
    await books.post(NOVEMBER, "owed", "fees", 9_000_000)
    for at in (NOVEMBER, NOVEMBER + DAY - TICK, NOVEMBER + DAY):
        await books.gas(at, ETHER // 1000)
    await books.gas(NOVEMBER + DAY, 5000, network=THERE)
    await books.gas(NOVEMBER, 7, "mer_2", THERE)
    await books.gas(NOVEMBER + DAY, -7, "mer_2", THERE)

    report = await books.report(NOVEMBER)

    first, second = (each["earnings"] for each in report["merchants"])
    assert rows(report)["mer_1", HERE]["earnings"]["marginUsd"] == "2.000000"
    assert first == {"feesUsd": "9.000000", "gasUsd": "7.000500", "marginUsd": "1.999500"}
    assert (second, report["earnings"]) == ({"feesUsd": "0.000000"}, {"feesUsd": "9.000000"})
    assert figures(rows(report)["mer_2", THERE]) == {"unpricedGas": 7}
    lines = csv.DictReader(io.StringIO(await books.text(NOVEMBER, formats.as_csv)))
    assert [(line["gas"], line["gasUsd"]) for line in lines if line["kind"] == "merchant"] == [
        ("0.003000000000000000", "7.000000"),
        ("0.000005000", "0.000500"),
        ("0.000000000", "no price"),
    ]


@pytest.mark.parametrize("released", [False, True], ids=["today's rows", "a release's rows"])
async def test_gas_goes_to_the_merchant_that_it_served_whatever_the_senders_clock(books, released):
    database = books.store.database
    await sagas.insert(database, Settlement, [settlement(merchant_id="mer_a")])
    await sagas.insert(database, Payout, [payout(merchant_id="mer_b"), payout(2, merchant_id=None)])
    costs = {
        "stl_1:pull": 1,
        "pay_1:mint": 20,
        f"upkeep:{HERE}:reclaim:pay_1:burn:@tag": -3,
        "pay_2:transfer": 400,
        f"upkeep:{HERE}:approve": 5000,
    }
    for key, cost in costs.items():
        await books.transaction(key, cost)
    if released:
        await books.sql(
            """SET LOCAL session_replication_role = replica;
               UPDATE gas_ledger SET merchant_id = NULL"""
        )

    assert not rows(await books.report(NOVEMBER))
    present = rows(await books.report(await database.fetchval("SELECT min(at) FROM gas_ledger")))
    assert {id: row["gas"] for (id, _), row in present.items()} == (
        {"mer_a": "1", "mer_b": "17", None: "5400"}
    )


async def test_a_closed_month_never_changes(books):
    await books.store.save(merchant(name="=SUM(A1)"))
    await books.sale(NOVEMBER, 5)
    await books.gas(NOVEMBER, ETHER)
    first = [await books.text(NOVEMBER, write) for write in (formats.as_json, formats.as_csv)]

    await books.store.save(merchant(name="renamed"))
    await books.price(NOVEMBER, 2000)
    await books.sale(NOVEMBER, 70)

    assert [await books.text(NOVEMBER, w) for w in (formats.as_json, formats.as_csv)] == first
    assert ",'=SUM(A1)," in first[1]
    for table in ("closed_months", "closed_month_merchants"):
        with pytest.raises(asyncpg.RaiseError, match="append-only"):
            await books.sql(f"DELETE FROM {table}")


async def test_a_clock_that_is_set_back_books_nothing_into_a_closed_month(books):
    await books.sql("INSERT INTO closed_months VALUES ($1, '{}')", NOW)
    await books.transaction("upkeep:approve", 1)
    await books.sql(
        """INSERT INTO ledger VALUES (DEFAULT, DEFAULT, '', '', '', '', 'buyers', 'owed', 1, 6);
           INSERT INTO movements VALUES ('', '', '', 1, '')"""
    )
    await books.sql("DELETE FROM treasuries")

    assert await periods.beginning(books.store.database) == NOW
    await SqlStore.emptied(books.store.database)


async def test_two_callers_at_once_get_one_report(books, monkeypatch):
    for name in "abcde":
        await books.sale(NOVEMBER, 5, name)
        await books.gas(NOVEMBER, ETHER, name)
    close, drafted, may_close = closed_months.close, asyncio.Event(), asyncio.Event()

    async def slowly(*arguments):
        monkeypatch.setattr(closed_months, "close", close)
        drafted.set()
        await may_close.wait()
        await close(*arguments)

    monkeypatch.setattr(closed_months, "close", slowly)
    slow = asyncio.create_task(books.report(NOVEMBER))
    await drafted.wait()
    await books.price(NOVEMBER, 1)
    reports = await asyncio.gather(books.report(NOVEMBER), books.report(NOVEMBER))
    may_close.set()

    assert reports == [await slow] * 2
    assert len(reports[0]["merchants"]) == 5


async def test_a_month_before_the_books_began_is_empty(books):
    report = await books.report(datetime(2020, 2, 1, tzinfo=UTC))
    assert (report["status"], report["networks"], report["merchants"]) == ("closed", [], [])


@pytest.mark.parametrize("text", ["", "2026", "2026-13", "2026-00", "11-2026", "2026-11-01"])
def test_a_month_that_is_none_is_refused(text):
    with pytest.raises(ApiError, match="month: expected"):
        Month.parse(text)
