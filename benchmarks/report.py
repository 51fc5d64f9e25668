"""How long `tollway report` takes for a month of very many payments, and in how much memory.

Each payment has a bridged payout of its own, which leaves the most rows: four postings, three
transactions and two movements. SQL makes them, and the rows that the report reads beside them.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import asyncpg
import psutil
import uvloop

from benchmarks.measuring import cpu_seconds, peak_megabytes
from tests.support.world import ARBITRUM, BASE, open_world

MONTH, START = "2024-11", datetime(2024, 11, 1, tzinfo=UTC)
SALE, FEE, WEI = 100_000, 2500, 10**12
TABLES = ("ledger", "gas_ledger", "movements", "proofs", "attempts", "settlements", "payouts")

# The last ones are in flight as the month ends. The audit copies them every five minutes.
PAYMENTS = """(SELECT n, 'mer_' || md5((n % {merchants})::text) AS merchant,
                      'stl_' || md5(n::text) AS sale, 'pay_' || md5(n::text) AS payout,
                      '{start}'::timestamptz + n * (interval '30 days' / {count}) AS began
               FROM generate_series(0, {count} - 1) n) payment"""
STEPS = f"""LATERAL (
    SELECT *, began + seconds * interval '1 second' AS at, saga || ':' || step AS effect_key,
           '0x' || md5(step || n) || md5(n || step) AS hash
    FROM (VALUES ('pull', sale, '{BASE}', 0, {SALE}),
                 ('burn', payout, '{BASE}', 60, {FEE - SALE}),
                 ('mint', payout, '{ARBITRUM}', 900, 0)) v(step, saga, network, seconds, moved)
) steps"""
ROWS = f"""
    INSERT INTO ledger (at, reference, kind, network, merchant_id, source, destination, amount,
                        decimals, tx_hash)
    SELECT at, saga, kind, '{BASE}', merchant, source, destination, amount, 6, hash
    FROM {PAYMENTS}, {STEPS} JOIN (VALUES
        ('pull', 'pull', 'buyers', 'owed', {SALE}),
        ('burn', 'burn', 'owed', 'in_flight', {SALE - FEE}),
        ('mint', 'mint', 'in_flight', 'delivered', {SALE - FEE}),
        ('mint', 'fee', 'owed', 'fees', {FEE})) p(step, kind, source, destination, amount)
        USING (step) ORDER BY at;
    INSERT INTO gas_ledger SELECT hash, network, at, step, 'key', {WEI}, {{owner}}
    FROM {PAYMENTS}, {STEPS} ORDER BY at;
    INSERT INTO movements (network, event_id, tx_hash, amount, counterparty, booked, seen_at)
    SELECT network, hash || ':0', hash, moved, left(hash, 42), moved,
           date_bin('5 min', at, '{{start}}') + '5 min'
    FROM {PAYMENTS}, {STEPS} WHERE moved <> 0;
    INSERT INTO proofs SELECT effect_key, network, hash || ':0', hash, abs(moved), '', at, true
    FROM {PAYMENTS}, {STEPS} WHERE moved <> 0;
    INSERT INTO coin_prices
    SELECT network, '{{start}}'::timestamptz + n * interval '1 minute', 2500000000 + n % 2
    FROM unnest(ARRAY['{BASE}', '{ARBITRUM}']) network, generate_series(0, 31 * 1440) n"""
# A release's gas rows do not name their merchants, so the report has to look them up.
BEGUN, IDLE = f"1, '{BASE}', 6, '', began", "'idle', NULL, 0, NULL, 0, 0, '', ''"
JOURNAL = f"""
    INSERT INTO attempts SELECT hash, network, step, effect_key, 1, 'key', NULL, false,
        repeat(hash, 8)::bytea, at, at, 'landed', at, '', {WEI} FROM {PAYMENTS}, {STEPS};
    INSERT INTO settlements SELECT sale, {BEGUN}, 'in_payout', {IDLE}, merchant, 'x402',
        '{ARBITRUM}', to_jsonb(repeat(sale, 16)), '', {SALE}, false, 0, 0, 0, false, '', NULL,
        began, payout FROM {PAYMENTS};
    INSERT INTO payouts SELECT payout, {BEGUN}, 'settled', {IDLE}, merchant, n, '',
        '{ARBITRUM}', 6, 3, to_jsonb(repeat(sale, 16)), 1, sale, 'x402', {SALE}, 0, {FEE}, 0, 0,
        {SALE - FEE}, 0 FROM {PAYMENTS}"""


async def seed(world, count, merchants, *, upgraded):
    """Builds the indexes last, which takes a fraction of the time."""
    owner = "NULL" if upgraded else "merchant"
    rows = f"{ROWS};{JOURNAL}" if upgraded else ROWS
    connection = await asyncpg.connect(world.stack.database)
    indexes = await connection.fetch(
        """SELECT coalesce('ALTER TABLE ' || conrelid::regclass || ' DROP CONSTRAINT ' || conname,
                           'DROP INDEX ' || indexrelid::regclass),
                  pg_get_indexdef(indexrelid)
           FROM pg_index LEFT JOIN pg_constraint ON conindid = indexrelid AND conrelid = indrelid
           WHERE indrelid = ANY($1::text[]::regclass[]) AND NOT EXISTS (
               SELECT FROM pg_constraint WHERE conindid = indexrelid AND contype = 'f')""",
        TABLES,
    )
    await connection.execute("SET work_mem = '1GB'; SET maintenance_work_mem = '1GB'")
    await connection.execute(";".join(drop for drop, _ in indexes))
    await connection.execute(
        rows.format(count=count, merchants=merchants, start=START, owner=owner)
    )
    await connection.execute(";".join(create for _, create in indexes))
    sql = "INSERT INTO treasuries VALUES ($1, $2, $3, 0, '', 0, '', '')"
    await connection.execute(sql, BASE, world.chains[BASE].genesis.treasury, START)
    await connection.execute("VACUUM ANALYZE")
    await connection.execute("CHECKPOINT")
    await connection.close()


async def timed(world, *flags):
    """Gives the command's output, and the cells of its line in the table."""
    command = world.stack.command("report", "--month", MONTH, *flags)
    with tempfile.TemporaryFile() as out:
        began, database = time.perf_counter(), cpu_seconds(world)["postgres"]
        process = await asyncio.create_subprocess_exec(*command, stdout=out)
        child, peak, own = psutil.Process(process.pid), 0, 0
        while process.returncode is None:
            try:
                peak, own = peak_megabytes(child), sum(child.cpu_times()[:2])
            except (psutil.Error, IndexError, OSError):  # It has just ended.
                break
            await asyncio.sleep(0.02)
        if await process.wait():
            raise RuntimeError(f"{command} exits {process.returncode}")
        seconds, database = time.perf_counter() - began, cpu_seconds(world)["postgres"] - database
        out.seek(0)
        return out.read(), f"{seconds:.1f} s | {own + database:.1f} s | {peak:.0f} MB"


async def measure(folder, count, merchants, *, upgraded):
    async with open_world(folder, settings={}, networks=[BASE, ARBITRUM], services=()) as world:
        await world.stack.migrate()
        print(f"Making {count:,} payments", file=sys.stderr)
        await seed(world, count, merchants, upgraded=upgraded)
        first, closing = await timed(world, "--json")
        again, reading = await timed(world, "--json")
    report = json.loads(first)
    sales = sum(int(row["sales"]) for each in report["merchants"] for row in each["networks"])
    found = (again, report["status"], report["ties"], len(report["merchants"]), sales)
    if found != (first, "closed", True, merchants, count * SALE):
        raise RuntimeError(f"the report is wrong: {found[1:]}")
    print(f"| {count:,} | {merchants:,} | {closing} | {reading} |", flush=True)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--payments", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--merchants", type=int, nargs="+", default=[10, 10_000])
    parser.add_argument("--upgraded", action="store_true", help="with gas rows as a release wrote")
    options = parser.parse_args()
    print("| Payments | Merchants | Closing it | CPU | Memory | Again | CPU | Memory |")
    print("|---:|---:|---:|---:|---:|---:|---:|---:|", flush=True)
    for count in options.payments:
        for merchants in options.merchants:
            with tempfile.TemporaryDirectory() as folder:
                await measure(Path(folder), count, merchants, upgraded=options.upgraded)


if __name__ == "__main__":
    uvloop.run(main())
