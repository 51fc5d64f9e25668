"""The payments that count on each payer's allowance, in the order in which they came."""

from collections.abc import Collection
from typing import Final

import msgspec

from tollway.messages.calls import Payment
from tollway.store.database import Queryable

MAX_FORGOTTEN: Final = 1000


async def hold(target: Queryable, payment: Payment, seconds: float) -> list[Payment]:
    """Adds the payment, or renews it in its place. Returns those that are ahead of it."""
    sql = """WITH new AS (
                 SELECT until, jsonb_build_object('payment', $3::text::jsonb, 'until', until) hold
                 FROM (SELECT now() + make_interval(secs => $4) AS until) t)
             INSERT INTO allowance_holds AS old
             SELECT $1, $2, jsonb_build_array(hold), until FROM new
             ON CONFLICT (network, payer) DO UPDATE SET
                 expires_at = greatest(old.expires_at, excluded.expires_at),
                 holds = (
                     SELECT jsonb_agg(hold ORDER BY place) FROM (
                         SELECT min(place) AS place, (array_agg(
                             hold ORDER BY (hold->>'until')::timestamptz DESC))[1] AS hold
                         FROM jsonb_array_elements(old.holds || excluded.holds)
                              WITH ORDINALITY h(hold, place)
                         WHERE (hold->>'until')::timestamptz > now()
                         GROUP BY hold#>>'{payment,identity}') live)
             RETURNING jsonb_path_query_array(holds, '$[*].payment')::text"""
    text = msgspec.json.encode(payment).decode()
    held = await target.fetchval(sql, payment.network, payment.payer, text, seconds)
    payments = msgspec.json.decode(held, type=list[Payment])
    return payments[: [each.identity for each in payments].index(payment.identity)]


async def release(target: Queryable, network: str, payer: str, identities: Collection[str]) -> None:
    sql = """UPDATE allowance_holds SET holds = (
                 SELECT coalesce(jsonb_agg(hold ORDER BY place), '[]')
                 FROM jsonb_array_elements(holds) WITH ORDINALITY h(hold, place)
                 WHERE hold#>>'{payment,identity}' <> ALL($3))
             WHERE (network, payer) = ($1, $2)"""
    await target.execute(sql, network, payer, list(identities))


async def forget_expired(target: Queryable) -> None:
    sql = """DELETE FROM allowance_holds WHERE (network, payer) IN (
                 SELECT network, payer FROM allowance_holds WHERE expires_at < now()
                 LIMIT $1 FOR UPDATE SKIP LOCKED)"""
    await target.execute(sql, MAX_FORGOTTEN)
