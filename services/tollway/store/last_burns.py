"""The burns that show which event seed a network has used."""

from tollway.chains.ports import Attempt
from tollway.store.attempts import decode_attempt
from tollway.store.database import Queryable


async def last_burns(source: Queryable, network: str) -> list[tuple[Attempt, bool]]:
    """Returns the newest burn and the open ones, each with whether it is open."""
    sql = """WITH recent(id) AS (
                 (SELECT id FROM payouts WHERE network = $1 AND state <> 'settled')
                 UNION ALL
                 (SELECT id FROM payouts WHERE network = $1 AND arrival IS NOT NULL
                  ORDER BY departed_at DESC LIMIT 1))
             (SELECT body, ending IS NULL FROM attempts
              WHERE effect_key = ANY(array(SELECT id || ':burn' FROM recent))
              ORDER BY signed_at DESC LIMIT 1)
             UNION
             (SELECT body, true FROM attempts
              WHERE network = $1 AND ending IS NULL AND effect_key LIKE '%:burn'
                AND effect_key NOT LIKE 'upkeep:%')"""
    return [(decode_attempt(body), is_open) for body, is_open in await source.fetch(sql, network)]
