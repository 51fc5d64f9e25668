"""Each treasury's opening balance, and whether its journal can be trusted."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Final

from msgspec.structs import replace

from tollway.chains.network import Network
from tollway.chains.ports import DeliveredBurn, History
from tollway.chains.tags import tagged
from tollway.config.secrets import ConfigError
from tollway.store.database import Connection, Database, Queryable, column, records
from tollway.store.rosters import Roster, Standing, same_address
from tollway.store.rosters import TreasuryRow as TreasuryRow

_COLUMNS: Final = """network, address, opened_at, opening_balance, opening_cursor, opening_slot,
    signings_cursor, cleared_epoch, history_cursor, moved, surplus"""
# A subquery. A view would keep `pg_restore --clean` from loading an older dump.
ALL: Final = f"""(SELECT {_COLUMNS}, '' AS tag, NULL AS ready_at FROM treasuries
    UNION ALL SELECT {_COLUMNS}, address, ready_at FROM later_treasuries)"""


def table_of(row: TreasuryRow) -> str:
    return "later_treasuries" if row.tag else "treasuries"


async def load_all(source: Queryable) -> list[TreasuryRow]:
    """Returns every treasury of every network, oldest first, from one statement."""
    sql = f"""SELECT row_to_json(found) FROM (
                  SELECT t.*, database_epoch() AS epoch, halting.*, accepted_until,
                      coalesce(standing, CASE tag WHEN '' THEN 'current' ELSE 'standby' END)
                          AS standing,
                      extract(epoch FROM accepted_until - now()) AS overlap_seconds_left,
                      extract(epoch FROM now() - ready_at) AS ready_seconds_ago,
                      closed_at IS NOT NULL AS is_closed, coalesce(remaining, '') AS remaining
                  FROM {ALL} t LEFT JOIN treasury_standings USING (network, address), LATERAL (
                      SELECT coalesce(array_agg(tx_hash ORDER BY place), '{{}}') AS unknown,
                             coalesce(array_agg(tx_hash ORDER BY place) FILTER (WHERE EXISTS (
                                 SELECT FROM attempts a
                                 WHERE a.tx_hash = h.tx_hash AND a.network = h.network
                             )), '{{}}') AS refuted
                      FROM halts h
                      WHERE h.network = t.network AND h.treasury = t.tag AND accounted_at IS NULL
                  ) halting ORDER BY tag <> '', opened_at, address) found"""
    return await records(source, TreasuryRow, sql)


async def rosters(source: Queryable, networks: Iterable[Network]) -> dict[str, Roster]:
    rows = await load_all(source)
    return {n.id: Roster(n, [row for row in rows if row.network == n.id]) for n in networks}


async def roster(source: Queryable, network: Network) -> Roster:
    return (await rosters(source, [network]))[network.id]


async def load(source: Queryable) -> dict[str, TreasuryRow]:
    """Returns each network's current treasury, or else its first, with all that halts payouts."""
    rows, found = await load_all(source), dict[str, TreasuryRow]()
    for row in rows:
        if row.network not in found or row.standing is Standing.CURRENT:
            halts = [h for each in rows if each.network == row.network for h in each.halts_for_all]
            found[row.network] = replace(row, unknown=halts)
    return found


def is_treasury(network: Network, address: str) -> bool:
    return same_address(network.id, address, network.treasury)


async def check_treasuries(source: Queryable, networks: Iterable[Network]) -> bool:
    """Returns whether all the books are open. Raises `ConfigError` if the settings lack one."""
    found = (await rosters(source, networks)).values()
    for each in found:
        if why := each.why_settings_are_wrong():
            raise ConfigError(why)
    return all(each.rows for each in found)


async def why_cannot_sign(source: Queryable, network: str) -> str | None:
    row = (await load(source)).get(network)
    if row is None:
        return "the treasury's opening balance is not recorded yet"
    if row.unknown:
        return f"the treasury is halted: the journal does not know {row.unknown[0]}"
    if row.cleared_epoch != row.epoch:
        return "the database restarted, so the treasury's history is being checked"
    return None


async def unreclaimed(
    source: Queryable, network: str, before: datetime, limit: int, tag: str = ""
) -> list[DeliveredBurn]:
    """Returns a treasury's delivered burns with rent still locked, from 30 days up to `before`."""
    sql = """SELECT attested || jsonb_build_object('effect_key', id || ':burn') FROM payouts
             WHERE network = $1 AND arrival IS NOT NULL
               AND departed_at BETWEEN $2::timestamptz - interval '30 days' AND $2
               AND NOT EXISTS (SELECT FROM proofs WHERE effect_key =
                                   'upkeep:' || $1 || ':reclaim:' || id || ':burn' || $5)
               AND $4 = coalesce((SELECT max(a.treasury) FROM attempts a
                                  WHERE effect_key = id || ':burn' AND ending = 'landed'), '')
             ORDER BY departed_at DESC LIMIT $3"""
    return await records(source, DeliveredBurn, sql, network, before, limit, tag, tagged("", tag))


class SqlTreasuryBook:
    """The guard's store for `network.treasury`, which has the tag."""

    def __init__(self, database: Database, network: Network, tag: str = "") -> None:
        self._database = database
        self._network = network
        self._tag = tag

    async def read(self) -> TreasuryRow | None:
        return (await roster(self._database, self._network)).tagged(self._tag)

    async def open(self, opening: History) -> None:
        # Naming the key makes this fail while a dump is half loaded: keys come after the rows.
        table, key = ("later_treasuries", ", address") if self._tag else ("treasuries", "")
        sql = f"""INSERT INTO {table} (network, address, opening_balance, opening_cursor,
                                       signings_cursor, opening_slot, cleared_epoch)
                  VALUES ($1, $2, $3, $4, $4, $5, database_epoch())
                  ON CONFLICT (network{key}) DO NOTHING"""
        id, address = self._network.id, self._tag or self._network.treasury
        await self._database.execute(
            sql, id, address, opening.balance, opening.cursor, opening.next_slot
        )

    async def note_ready(self) -> None:
        sql = "UPDATE later_treasuries SET ready_at = now() WHERE network = $1 AND address = $2"
        await self._database.execute(sql, self._network.id, self._tag)

    async def seen_final(self, keys: Sequence[str]) -> set[str]:
        sql = "SELECT effect_key FROM attempts WHERE effect_key = ANY($1) AND seen_final"
        return set(await column(self._database, sql, keys))

    async def have_landed(self, tx_hashes: Sequence[str]) -> bool:
        sql = """SELECT DISTINCT tx_hash FROM attempts
                 WHERE network = $1 AND tx_hash = ANY($2) AND ending = 'landed'"""
        return set(await column(self._database, sql, self._network.id, tx_hashes)) == {*tx_hashes}

    async def next_slot(self, signer: str) -> int:
        sql = """SELECT coalesce(max(slot) + 1, 0) FROM attempts
                 WHERE network = $1 AND signer = $2 AND slot IS NOT NULL AND NOT replacement"""
        return int(await self._database.fetchval(sql, self._network.id, signer))

    async def compare(
        self, seen: TreasuryRow, tx_hashes: Sequence[str], cursor: str, *, clear: bool
    ) -> list[str] | None:
        """Moves the cursor, and halts on and returns the hashes that are unknown or called void.

        Returns None, having written nothing, if the treasury's row has changed since `seen`.
        """
        async with self._database.transaction() as connection:
            sql = f"""UPDATE {table_of(seen)} SET signings_cursor = $2,
                          cleared_epoch = CASE WHEN $5 THEN $4 ELSE cleared_epoch END
                      WHERE network = $1 AND address = $6
                        AND signings_cursor = $3 AND database_epoch() = $4
                      RETURNING network"""
            if not await connection.fetch(
                sql, seen.network, cursor, seen.signings_cursor, seen.epoch, clear, seen.address
            ):
                return None
            return await _note_final(connection, seen, tx_hashes) if tx_hashes else []


async def _note_final(
    connection: Connection, treasury: TreasuryRow, tx_hashes: Sequence[str]
) -> list[str]:
    network = treasury.network
    # A database trigger halts the treasury if one of these attempts is void.
    sql = """UPDATE attempts SET seen_final = true WHERE network = $1 AND tx_hash = ANY(array(
                 SELECT tx_hash FROM attempts WHERE tx_hash = ANY($2) AND network = $1
                 ORDER BY tx_hash FOR NO KEY UPDATE))"""
    await connection.execute(sql, network, tx_hashes)
    sql = """INSERT INTO halts (network, tx_hash, treasury)
             SELECT $1, hash, $3 FROM unnest($2::text[]) hash
             WHERE NOT EXISTS (SELECT FROM attempts WHERE tx_hash = hash AND network = $1)
             ON CONFLICT DO NOTHING"""
    await connection.execute(sql, network, tx_hashes, treasury.tag)
    sql = """SELECT tx_hash FROM halts
             WHERE network = $1 AND tx_hash = ANY($2) AND accounted_at IS NULL ORDER BY place"""
    return await column(connection, sql, network, tx_hashes)
