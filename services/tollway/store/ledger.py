"""Appends postings."""

from collections.abc import Collection, Sequence

from tollway.saga.postings import Posting, postings_of
from tollway.saga.records import SAGA_VERSION
from tollway.store import sagas
from tollway.store.database import Connection, Database, as_json


async def post(connection: Connection, postings: Sequence[Posting]) -> None:
    """A posting that is already there is left as it is."""
    if postings:
        columns = ", ".join(Posting.__struct_fields__)
        await connection.execute(
            f"""INSERT INTO ledger ({columns})
                SELECT {columns} FROM json_populate_recordset(NULL::ledger, $1)
                ON CONFLICT (reference, kind) DO NOTHING""",
            as_json(sorted(postings, key=lambda posting: posting.reference)),
        )


async def record(database: Database, saga_ids: Collection[str], backlog: int) -> set[str]:
    """Books these sagas, and up to `backlog` that wait in the queue. Gives the ids booked.

    The queue goes first, so that a payout is not booked before the pulls that fund it.
    """
    async with database.transaction() as connection:
        rows = await connection.fetch(
            """DELETE FROM unrecorded WHERE id = ANY(array(
                   SELECT id FROM unrecorded u WHERE coalesce(
                       (SELECT version FROM settlements WHERE id = u.saga_id),
                       (SELECT version FROM payouts WHERE id = u.saga_id)) <= $2
                   ORDER BY id LIMIT $1 FOR UPDATE SKIP LOCKED))
               RETURNING saga_id""",
            *(backlog, SAGA_VERSION),
        )
        found = await sagas.load(connection, {*saga_ids, *(row["saga_id"] for row in rows)})
        await post(connection, [posting for saga in found for posting in postings_of(saga)])
    return {saga.id for saga in found}
