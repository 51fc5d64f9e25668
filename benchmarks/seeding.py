"""Fills a database quickly, by copying the rows that one real payment left."""

import asyncpg

ROWS_PER_STATEMENT = 50_000
# A copy's id, and a hash for it: as random as real ones, so that indexes are worked as hard.
ID = "'{prefix}_' || md5(n::text)"
HASH = "'0x' || md5('a' || n) || md5('b' || n)"


async def copy_rows(world, table, where, numbers, **changes):
    """One copy of each matching row for every `n` in `numbers`, with columns changed by SQL."""
    connection = await asyncpg.connect(world.stack.database)
    try:
        columns = await connection.fetchval(
            """SELECT array_agg(column_name::text) FROM information_schema.columns
               WHERE table_name = $1 AND is_identity = 'NO' AND is_generated = 'NEVER'""",
            table,
        )
        values = ", ".join(changes.get(column, column) for column in columns)
        await connection.execute(
            f"CREATE TEMP TABLE originals AS SELECT * FROM {table} WHERE {where}"
        )
        for start in numbers[::ROWS_PER_STATEMENT]:
            await connection.execute(
                f"""INSERT INTO {table} ({", ".join(columns)})
                    SELECT {values} FROM generate_series($1::int, $2) n, originals""",
                *(start, min(start + ROWS_PER_STATEMENT, numbers.stop) - 1),
            )
        await connection.execute(f"VACUUM ANALYZE {table}")
    finally:
        await connection.close()


async def copy_settlement(world, original, numbers):
    """Settled members of a batch, each with its journal, pull, proof and posting."""
    id, key = ID.format(prefix="stl"), ID.format(prefix="stl") + " || ':pull'"
    pull = f"effect_key = '{original}:pull'"
    age = "created_at - n * interval '1 second'"
    for table, where, changes in (
        ("settlements", f"id = '{original}'", {"id": id, "pull_tx": HASH, "created_at": age}),
        ("payout_members", f"settlement_id = '{original}'", {"settlement_id": id}),
        ("journal", f"saga_id = '{original}'", {"saga_id": id}),
        ("attempts", pull, {"effect_key": key, "tx_hash": HASH, "signer": "'old'", "slot": "n"}),
        ("proofs", pull, {"effect_key": key, "tx_hash": HASH, "event_id": HASH}),
        ("ledger", f"reference = '{original}'", {"reference": id, "tx_hash": HASH}),
    ):
        await copy_rows(world, table, where, numbers, **changes)
    await world.sql("CHECKPOINT")
