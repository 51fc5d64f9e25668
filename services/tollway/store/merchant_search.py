"""Finds merchants by what an operator knows of them. The table is small enough to be read whole."""

from collections.abc import Collection, Sequence
from typing import Final

from msgspec import Struct

from tollway.saga.merchants import Merchant
from tollway.store.database import Queryable, records

_MATCHES: Final = """(name ILIKE ALL($1) OR id LIKE ANY($2) OR wallet ILIKE ANY($3)
    OR wallet = ANY($4))"""
# Those without a name come last.
_PLACE: Final = "name = '', lower(name), id"


class Wanted(Struct, frozen=True, kw_only=True):
    """Patterns are as for LIKE. A merchant matches by any one field."""

    # Its name matches all of these. With none, every merchant does.
    name_patterns: Sequence[str] = ()
    id_patterns: Sequence[str] = ()
    wallet_patterns: Sequence[str] = ()
    wallets: Sequence[str] = ()

    @property
    def arguments(self) -> tuple[Sequence[str], ...]:
        return self.name_patterns, self.id_patterns, self.wallet_patterns, self.wallets


async def page(source: Queryable, wanted: Wanted, after: str, limit: int) -> list[Merchant]:
    """Returns the matches in order of name, from behind the merchant whose id is `after`."""
    sql = f"""SELECT row_to_json(m) FROM (
                  SELECT * FROM merchants WHERE {_MATCHES}
                    AND ($5 = '' OR ({_PLACE}) > (SELECT {_PLACE} FROM merchants WHERE id = $5))
                  ORDER BY {_PLACE} LIMIT $6) m"""
    return await records(source, Merchant, sql, *wanted.arguments, after, limit)


async def count(source: Queryable, wanted: Wanted) -> int:
    sql = f"SELECT count(*) FROM merchants WHERE {_MATCHES}"
    return int(await source.fetchval(sql, *wanted.arguments))


async def wallets_on(source: Queryable, networks: Collection[str]) -> list[tuple[str, str]]:
    """Returns each (network, wallet) that a merchant has on these networks."""
    sql = "SELECT network, wallet FROM merchants WHERE network = ANY($1)"
    return [(network, wallet) for network, wallet in await source.fetch(sql, list(networks))]
