"""The rate with a million settlements stored, against that with 100,000."""

from contextlib import AsyncExitStack
from statistics import harmonic_mean, mean

from benchmarks import seeding
from benchmarks.callers import together
from benchmarks.targets.markets import NO_AUDIT, as_init_writes, local_market
from benchmarks.targets.run import Target, expect, short
from benchmarks.targets.usage import Meter

RATE = Target("Rate with a million settlements stored, against 100,000", "{}", 0.95, True)
TARGETS = (RATE,)

STORED = (100_000, 1_000_000)
PAYMENTS = 4500
# In this order, a steady drift of the machine's speed falls on both alike.
TURNS = (0, 1, 1, 0)


async def measure(run):
    sizes = [run.sized(size) for size in STORED]
    async with AsyncExitStack() as exits:
        # Copied rows have no transactions behind them, so an audit would have much to say.
        opening = (
            local_market(run.folder / f"history-{n}", as_init_writes(NO_AUDIT)) for n in "ab"
        )
        markets = [await exits.enter_async_context(each) for each in opening]
        await together(map(_fill, markets, sizes, [run.shared_buffers] * 2))
        await run.alone.wait()
        await together(market.warm_up(run.sized(1000)) for market in markets)
        runs = [], []
        for _ in run.rounds(2):
            for side in TURNS:
                runs[side].append(await _run(markets[side], run.sized(PAYMENTS)))
        await together(market.pay_out() for market in markets)
    few, many = (harmonic_mean([rate for rate, _ in side]) for side in runs)
    less, more = (short(mean(ms for _, ms in side)) for side in runs)
    detail = (
        f"{short(many)} `/settle` a second with {sizes[1]:,} against {short(few)}; "
        f"PostgreSQL takes {more} ms a payment against {less}; "
        f"both with `shared_buffers` of {run.shared_buffers}"
    )
    run.record(RATE, many / few, detail)


async def _fill(market, size, shared_buffers):
    world = market.world
    await world.sql(f"ALTER SYSTEM SET shared_buffers = '{shared_buffers}'")
    await world.stack.stop("postgres")
    await world.stack.start("postgres")
    await market.warm_up()
    [[original]] = await world.sql("SELECT id FROM settlements")
    await seeding.copy_settlement(world, original, range(size))
    [[stored]] = await world.sql("SELECT count(*) FROM settlements")
    expect(stored > size, f"only {stored} settlements are stored")
    # As on a server that has been taking payments. The copying leaves only its last tables there.
    await world.sql("CREATE EXTENSION pg_prewarm")
    await world.sql(
        """SELECT pg_prewarm(indexrelid) FROM pg_stat_user_indexes
           ORDER BY pg_relation_size(indexrelid) DESC"""
    )


async def _run(market, count):
    bodies = await market.sign(count)
    meter = Meter(market.world)
    seconds = await market.send("settle", bodies)
    await market.until_final()
    return count / seconds, meter.read().cpu["postgres"] * 1e3 / count
