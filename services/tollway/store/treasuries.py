"""Each treasury's opening balance, and whether its journal can be trusted."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec import Struct

from tollway.chains.families import family_of
from tollway.chains.network import Network
from tollway.chains.ports import DeliveredBurn, History
from tollway.config.secrets import ConfigError
from tollway.store.database import Connection, Database, Queryable, column, records


class TreasuryRow(Struct, frozen=True, kw_only=True):
    network: str
    address: str
    opened_at: datetime
    opening_balance: int
    opening_cursor: str
    signings_cursor: str
    history_cursor: str | None = None
    moved: int = 0
    surplus: int = 0
    cleared_epoch: str
    epoch: str
    # Its transactions that the journal lacks or calls void, and that no one has accounted for.
    unknown: list[str]

    @property
    def state(self) -> str:
        if self.unknown:
            return "halted"
        return "open" if self.cleared_epoch == self.epoch else "checking"


async def load(source: Queryable) -> dict[str, TreasuryRow]:
    sql = """SELECT row_to_json(t) FROM (
                 SELECT *, database_epoch() AS epoch, array(
                     SELECT tx_hash FROM halts h
                     WHERE h.network = treasuries.network AND accounted_at IS NULL ORDER BY place
                 ) AS unknown FROM treasuries) t"""
    rows = await records(source, TreasuryRow, sql)
    return {row.network: row for row in rows}


def is_treasury(network: Network, address: str) -> bool:
    if family_of(network.id).addresses_ignore_case:
        return address.lower() == network.treasury.lower()
    return address == network.treasury


async def check_treasuries(source: Queryable, networks: Iterable[Network]) -> bool:
    """Returns whether all the books are open. Raises `ConfigError` for another treasury's."""
    opened = await load(source)
    rows = [(network, opened.get(network.id)) for network in networks]
    for network, row in rows:
        if row is not None and not is_treasury(network, row.address):
            raise ConfigError(
                f'networks."{network.id}".treasury: expected {row.address}, whose books this '
                f"database keeps, not {network.treasury}. Set it back, or use a new database"
            )
    return all(row is not None for _, row in rows)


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
    source: Queryable, network: str, before: datetime, limit: int
) -> list[DeliveredBurn]:
    """Returns delivered burns with rent still locked, sent in the 30 days up to `before`."""
    sql = """SELECT attested || jsonb_build_object('effect_key', id || ':burn') FROM payouts
             WHERE network = $1 AND arrival IS NOT NULL
               AND departed_at BETWEEN $2::timestamptz - interval '30 days' AND $2
               AND NOT EXISTS (SELECT FROM proofs
                               WHERE effect_key = 'upkeep:' || $1 || ':reclaim:' || id || ':burn')
             ORDER BY departed_at DESC LIMIT $3"""
    return await records(source, DeliveredBurn, sql, network, before, limit)


class SqlTreasuryBook:
    """The treasury guard's store for one network."""

    def __init__(self, database: Database, network: Network) -> None:
        self._database = database
        self._network = network

    async def read(self) -> TreasuryRow | None:
        return (await load(self._database)).get(self._network.id)

    async def open(self, opening: History) -> None:
        # Naming the key makes this fail while a dump is half loaded: keys come after the rows.
        sql = """INSERT INTO treasuries (network, address, opening_balance, opening_cursor,
                                         signings_cursor, opening_slot, cleared_epoch)
                 VALUES ($1, $2, $3, $4, $4, $5, database_epoch())
                 ON CONFLICT (network) DO NOTHING"""
        network = self._network
        await self._database.execute(
            sql, network.id, network.treasury, opening.balance, opening.cursor, opening.next_slot
        )

    async def seen_final(self, keys: Sequence[str]) -> set[str]:
        sql = "SELECT effect_key FROM attempts WHERE effect_key = ANY($1) AND seen_final"
        return set(await column(self._database, sql, keys))

    async def compare(
        self, seen: TreasuryRow, tx_hashes: Sequence[str], cursor: str, *, clear: bool
    ) -> list[str] | None:
        """Moves the cursor, and halts on and returns the hashes that are unknown or called void.

        Returns None, having written nothing, if the treasury's row has changed since `seen`.
        """
        async with self._database.transaction() as connection:
            sql = """UPDATE treasuries SET signings_cursor = $2,
                         cleared_epoch = CASE WHEN $5 THEN $4 ELSE cleared_epoch END
                     WHERE network = $1 AND signings_cursor = $3 AND database_epoch() = $4
                     RETURNING network"""
            if not await connection.fetch(
                sql, self._network.id, cursor, seen.signings_cursor, seen.epoch, clear
            ):
                return None
            return await _note_final(connection, self._network.id, tx_hashes) if tx_hashes else []


async def _note_final(connection: Connection, network: str, tx_hashes: Sequence[str]) -> list[str]:
    # A database trigger halts the treasury if one of these attempts is void.
    sql = """UPDATE attempts SET seen_final = true WHERE network = $1 AND tx_hash = ANY(array(
                 SELECT tx_hash FROM attempts WHERE tx_hash = ANY($2) AND network = $1
                 ORDER BY tx_hash FOR NO KEY UPDATE))"""
    await connection.execute(sql, network, tx_hashes)
    sql = """INSERT INTO halts (network, tx_hash)
             SELECT $1, hash FROM unnest($2::text[]) hash
             WHERE NOT EXISTS (SELECT FROM attempts WHERE tx_hash = hash AND network = $1)
             ON CONFLICT DO NOTHING"""
    await connection.execute(sql, network, tx_hashes)
    sql = """SELECT tx_hash FROM halts
             WHERE network = $1 AND tx_hash = ANY($2) AND accounted_at IS NULL ORDER BY place"""
    return await column(connection, sql, network, tx_hashes)
