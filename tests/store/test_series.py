"""The sums for the plots, against a direct count of the rows that they come from."""

import asyncio
import math
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count
from random import Random
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from tests.store.rows import payout, settlement
from tests.store.stores import SqlStore
from tollway.messages.calls import Proof
from tollway.messages.steps import Step
from tollway.operations.errors import ApiError
from tollway.operations.reports import closing
from tollway.operations.reports.months import Month
from tollway.operations.series import SeriesQuery, by_network, percentile, series
from tollway.saga.records import Entry, Inclusions
from tollway.saga.table import FLOWS, TRAITS, State, Status
from tollway.store import sagas
from tollway.store.database import DatabaseAway
from tollway.store.series import keeping, sources, sums

ETHEREUM, STELLAR = "eip155:1", "stellar:testnet"
NETWORKS = {
    ETHEREUM: SimpleNamespace(
        id=ETHEREUM, name="Ethereum", x402_v1_name="", decimals=6, coin=10**18
    ),
    STELLAR: SimpleNamespace(id=STELLAR, name="Stellar", x402_v1_name="", decimals=7, coin=10**7),
}
START = datetime(2024, 11, 5, tzinfo=UTC)
SECOND, MINUTE, HOUR, DAY = (timedelta(seconds=n) for n in (1, 60, 3600, 86400))


class Books:
    """Writes rows, and notes what each should add to the plots."""

    def __init__(self, store):
        self.store, self.database, self._numbers = store, store.database, count(1)
        self.facts = []

    async def post(self, at, reference, kind, route, amount, network=ETHEREUM, target=None):
        await (target or self.database).execute(
            """INSERT INTO ledger (at, reference, kind, source, destination, amount, network,
                                   decimals, tx_hash, merchant_id)
               VALUES (coalesce($1, clock_timestamp()), $2, $3, $4, $5, $6, $7, $8, $2, 'mer_1')""",
            *(at, reference, kind, *route.split(), amount, network, NETWORKS[network].decimals),
        )

    async def sale(self, at, amount, network=ETHEREUM, *, direct=False, target=None):
        kind, route = ("direct", "buyers delivered") if direct else ("pull", "buyers owed")
        await self.post(at, f"stl_{next(self._numbers)}", kind, route, amount, network, target)
        self.facts.append((at, network, "sale", Decimal(amount) / 10 ** NETWORKS[network].decimals))

    async def pay_out(self, at, waits, network=ETHEREUM, known_by="posting"):
        """Booked an hour after it arrived, unless only the posting tells when that was."""
        id, booked = f"pay_{(number := next(self._numbers))}", at + HOUR * (known_by != "posting")
        notes = {
            "block": {"included": Inclusions(delivery_tx=id, delivered_at=at)},
            "transfer": {"departed_at": at, "departure": Proof(tx_hash=id, event_id=id, amount=1)},
            "journal": {"included": Inclusions(delivery_tx="replaced", delivered_at=START)},
        }.get(known_by, {})
        members = [settlement(next(self._numbers), created_at=at - w * SECOND) for w in waits]
        await self.store.put(payout(number, network=network, members=len(waits), **notes), *members)
        sql = "INSERT INTO payout_members SELECT $1, unnest($2::text[]), 0"
        await self.database.execute(sql, id, [member.id for member in members])
        if known_by == "journal":
            await self.journal(id, at - MINUTE, "done", State.ATTESTING, Step.BURN)
            await self.journal(id, at, "done", State.RECORDING, Step.MINT)
        kind = "transfer" if known_by == "transfer" else "mint"
        await self.post(booked, id, kind, "owed delivered", 900, network)
        await self.post(booked, id, "fee", "owed fees", 30, network)
        self.facts.append((booked, network, "fee", Decimal(30) / 10 ** NETWORKS[network].decimals))
        self.facts += [(booked, network, "wait", wait) for wait in waits]

    async def journal(self, id, at, event, state, step=None):
        async with self.database.transaction() as connection:
            entry = Entry(saga_id=id, at=at, event=event, state=state, step=step)
            await sagas.write_journal(connection, [entry])

    async def fail_pull(self, at, network=ETHEREUM):
        await self.store.put(made := settlement(next(self._numbers), network=network))
        await self.journal(made.id, at, "exhausted", State.PULL_FAILED)
        await self.journal(made.id, at + HOUR, "authorization_void", State.PULL_FAILED)
        self.facts.append((at, network, "failed pull", 1))
        return made.id

    async def fail_payout(self, at, network=ETHEREUM):
        await self.store.put(made := payout(next(self._numbers), network=network))
        await self.journal(made.id, at, "exhausted", State.BURN_PENDING)
        await self.journal(made.id, at + MINUTE, "retry", State.BURNING)
        await self.journal(made.id, at + HOUR, "exhausted", State.BURN_PENDING)
        await self.journal(made.id, at + HOUR, "cancel", None)
        self.facts.append((at, network, "failed payout", 1))

    async def gas(self, at, cost, network=ETHEREUM, target=None):
        sql = """INSERT INTO gas_ledger
                 VALUES ($1, $2, coalesce($3, clock_timestamp()), 'pull', 'key', $4, 'mer_1')"""
        await (target or self.database).execute(sql, str(next(self._numbers)), network, at, cost)
        self.facts.append((at, network, "gas", Decimal(cost) / NETWORKS[network].coin))

    async def price(self, at, dollars, network=ETHEREUM):
        sql = "INSERT INTO coin_prices VALUES ($1, $2, $3)"
        await self.database.execute(sql, network, at, dollars * 10**6)

    async def series(self, **asked):
        asked = {"since": START.isoformat(), "until": (START + 4 * DAY).isoformat()} | asked
        return await series(self.database, NETWORKS, SeriesQuery(**asked), datetime.now(UTC))

    async def lately(self):
        """The total by the hour, which must be that by the day."""
        await keeping.fill(self.database)
        hours, days = [await self.series(by=by, since="1d", until=None) for by in ("hour", "day")]
        assert hours.total == days.total
        return hours.total


@pytest.fixture
async def books(database):
    return Books(await SqlStore.emptied(database))


# Stellar's coin has no price on the first day.
PRICES = {
    ETHEREUM: [(START + 10 * MINUTE, 2000), (START + 30 * HOUR, 3000)],
    STELLAR: [(START + DAY, 2)],
}


async def trade(books, random, times):
    for _ in range(times):
        at = START + random.choice((0, 1, 23, 24, 30, 50)) * HOUR + random.randrange(3600) * SECOND
        network = random.choice(list(NETWORKS))
        await books.sale(at, random.randrange(1, 10**9), network, direct=random.random() < 0.2)
        await books.gas(at, random.randrange(-10, 100) * NETWORKS[network].coin // 1000, network)
        waits = [random.choice((0, 60, 900, 90_000)) + random.randrange(30) for _ in range(9)]
        how = random.choice(("posting", "block", "transfer", "journal"))
        await books.pay_out(at, waits[: random.choice((1, 2, 9))], network, how)
        await random.choice((books.fail_pull, books.fail_payout))(at, network)


def counted(facts, since, until, network):
    facts = [f for f in facts if since <= f[0] < until and network in (None, f[1])]

    def of(kind):
        return [value for *_, its, value in facts if its == kind]

    def under(share):
        wait = sorted(of("wait"))[math.ceil(len(of("wait")) * share) - 1]
        return min(bound for bound in sources.BUCKET_SECONDS if wait < bound)

    def value(at, network, coins):
        (first, usual), *_ = PRICES[network]
        known = [dollars for time, dollars in PRICES[network] if time <= at] or [usual]
        return coins * known[-1] if first <= at + 30 * MINUTE else None

    gas = [value(at, its, coins) for at, its, kind, coins in facts if kind == "gas"]
    return (
        *(len(of("sale")), sum(of("sale")), sum(of("fee")), None if None in gas else sum(gas)),
        *(len(of("wait")), *((under(0.5), under(0.95)) if of("wait") else (None, None))),
        *(len(of("failed pull")), len(of("failed payout"))),
    )


def shown(f):
    return (
        *(f.payments, Decimal(f.volume_usd), Decimal(f.fees_usd), f.gas_usd and Decimal(f.gas_usd)),
        *(f.paid_out, f.median_under_seconds, f.p95_under_seconds, f.failed_pulls),
        f.failed_payouts,
    )


async def assert_counted(books):
    for by, points in (("hour", 96), ("day", 4)):
        for network in (None, *NETWORKS):
            got = await books.series(by=by, network=network)
            assert len(got.points) == points
            assert shown(got.total) == counted(books.facts, got.since, got.until, network)
            for point in got.points:
                until = point.start + got.by.length
                assert shown(point) == counted(books.facts, point.start, until, network)


async def test_replicas_that_crash_sum_each_row_once(books, monkeypatch):
    random, add = Random(1), sums.add

    async def add_and_crash(connection, hours):
        await add(connection, hours)
        if random.random() < 0.3:
            raise DatabaseAway

    async def replica():
        for _ in range(12):
            with suppress(DatabaseAway):
                await keeping.advance(books.database, 7)

    async def sum_with_crashes():
        with monkeypatch.context() as patch:
            patch.setattr(sums, "add", add_and_crash)
            await asyncio.gather(replica(), replica(), replica())
        await keeping.fill(books.database)

    await trade(books, random, 30)
    await sum_with_crashes()
    # The prices come after their gas is summed.
    for network, prices in PRICES.items():
        for at, dollars in prices:
            await books.price(at, dollars, network)
    await sum_with_crashes()
    await assert_counted(books)

    await books.gas(START, 10**15)
    await books.database.execute("DELETE FROM series_progress")
    await sum_with_crashes()

    # What retention trims stays counted.
    await books.database.execute("DELETE FROM journal")
    await keeping.fill(books.database)
    await assert_counted(books)

    report = (await closing.report(books.database, NETWORKS, Month.of(START))).summary
    _, networks = await by_network(books.database, report.since, report.until)
    for each in report.networks:
        total, ours = each.total, networks[each.network]
        sales = Decimal(int(total.sales) + int(total.direct_sales)).scaleb(-each.decimals)
        gas = total.earnings.gas_usd and Decimal(total.earnings.gas_usd)
        assert shown(ours)[1:4] == (sales, Decimal(total.earnings.fees_usd), gas)


async def test_history_is_filled_in_bounded_steps_and_says_how_far(books):
    assert (await books.series()).reach is None
    for hour in range(3):
        await books.pay_out(START + hour * HOUR + MINUTE, [5] * 10)
    reached = []
    for _ in range(2):
        assert await keeping.advance(books.database, 5)
        got = await books.series()
        reached.append((got.reach, len(got.points), got.total.paid_out))
    assert reached == [(START + MINUTE, 1, 10), (START + HOUR + MINUTE, 2, 20)]
    began = await books.database.fetchval("SELECT now()")
    await keeping.fill(books.database)
    assert (await books.series()).reach > began


async def test_a_row_that_commits_late_is_waited_for(books):
    await books.price(START, 1)
    async with books.database.transaction() as slow:
        await books.sale(None, 1_000_000, target=slow)
        await books.gas(None, 10**18, target=slow)
        await books.sale(None, 2_000_000)
        summing = asyncio.create_task(keeping.fill(books.database))
        assert not (await asyncio.wait([summing], timeout=0.2))[0]
    await summing
    total = await books.lately()
    assert (total.volume_usd, total.gas_usd) == ("3", "1")


async def test_a_new_primary_whose_clock_is_behind_loses_nothing(books):
    await books.price(START, 1)
    await books.gas(None, 10**18)
    assert (await books.lately()).gas_usd == "1"
    earlier = datetime.now(UTC) - 5 * MINUTE
    await books.gas(earlier, 10**18)
    await books.sale(earlier, 1_000_000)
    await books.database.execute("UPDATE series_progress SET epoch = 'the old primary'")
    total = await books.lately()
    assert (total.volume_usd, total.gas_usd) == ("1", "2")


async def test_the_ends_that_an_old_primary_gave_are_not_used(books, monkeypatch):
    lost = (await sources.ends(books.database))._replace(epoch="old", ledger_id=10**9)
    with monkeypatch.context() as patch:
        patch.setattr(sources, "ends", AsyncMock(return_value=lost))
        await keeping.advance(books.database)
    await books.sale(None, 1_000_000)
    assert (await books.lately()).payments == 1


async def test_gas_is_unknown_until_its_price_comes(books):
    await books.gas(None, 10**18)
    assert (await books.lately()).gas_usd is None
    await books.price(datetime.now(UTC), 2500)
    assert (await books.lately()).gas_usd == "2500"


async def test_a_failed_pull_that_lands_and_cannot_be_refunded_has_failed_twice(books):
    id = await books.fail_pull(START)
    await books.journal(id, START + DAY, "exhausted", State.REFUND_PENDING)
    await keeping.fill(books.database)
    points = (await books.series(by="day")).points
    assert [(p.failed_pulls, p.failed_payouts) for p in points[:2]] == [(1, 0), (0, 1)]


async def test_at_rest_no_sum_is_written(books):
    await trade(books, Random(2), 2)
    await keeping.fill(books.database)
    versions = "SELECT array(SELECT xmin::text FROM series)"
    before = await books.database.fetchval(versions)
    assert not await keeping.advance(books.database)
    assert await books.database.fetchval(versions) == before != []


async def test_the_index_has_every_way_to_fail(database):
    failing = {
        trigger
        for flow in FLOWS.values()
        for exits in flow.values()
        for trigger, state in exits.items()
        if TRAITS[state].status is Status.FAILED
    }
    assert failing == set(sources.FAILING_EVENTS)
    index = await database.fetchval("SELECT pg_get_indexdef('journal_failures'::regclass)")
    assert all(f"'{event}'" in index for event in failing)


def test_a_percentile_is_the_bound_of_the_bucket_that_holds_it():
    histogram = {60: 4, 5: 50, 10: 45, 3600: 1}
    assert [percentile(histogram, p) for p in (50, 51, 95, 96, 100)] == [5, 10, 10, 60, 3600]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"by": "week"}, "by: expected one of hour, day"),
        ({"since": "2024-01-01"}, "a series has at most 400"),
        ({"since": "2025-01-01"}, "since: expected a time before until"),
        ({"since": None, "until": "0001-01-01"}, "until: expected a time in the years"),
        ({"network": "moon"}, "network"),
    ],
)
async def test_a_query_that_cannot_be_answered_is_told_why(books, asked, message):
    with pytest.raises(ApiError, match=message):
        await books.series(**asked)
