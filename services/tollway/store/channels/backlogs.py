"""What is still to be done with channels, for the gauges and for an operator who must wait."""

from collections.abc import Collection
from datetime import datetime
from typing import Final

from msgspec import Struct

from tollway.saga.channels.calls import CallStatus
from tollway.saga.channels.following import LATEST_CLAIM
from tollway.store.channels.search import IS_WITHDRAWING
from tollway.store.database import Queryable, column, records

_STARTED: Final = "to_timestamp((state->>'withdrawal_started')::bigint)"


class Backlog(Struct, frozen=True, kw_only=True):
    """One network's. Each time is when the longest wait of its kind began."""

    network: str
    now: datetime
    open_channels: int
    unswept: int
    unread_since: datetime | None
    uncredited_since: datetime | None
    # Of withdrawals whose best voucher is not claimed.
    withdrawing_since: datetime | None
    sending_since: datetime | None
    # Of payouts.
    awaiting_sweep_since: datetime | None


async def by_network(source: Queryable, networks: Collection[str]) -> list[Backlog]:
    """Reads only channels that hold money or are about to be read, and what is under way."""
    sql = f"""SELECT row_to_json(b) FROM (
        SELECT n AS network, now(), open_channels, withdrawing_since,
               -- One that was empty is hurried by a deposit, and counts as open only once read.
               least(unread_since, (
                   SELECT min(active_at) FROM channels
                   WHERE network = n AND due_at < now() + interval '1 minute'
                     AND active_at > coalesce(read_at, created_at))) AS unread_since,
               least(uncredited_since, (
                   SELECT min(found_at) FROM channel_claims WHERE NOT is_settlement AND network = n
               )) AS uncredited_since,
               (SELECT coalesce(sum(claimed - swept), 0) FROM channel_receivers
                WHERE network = n) AS unswept,
               (SELECT min(created_at) FROM channel_calls
                WHERE network = n AND due_at IS NOT NULL AND status = '{CallStatus.SENDING}'
               ) AS sending_since,
               (SELECT min(since) FROM channel_receivers r, LATERAL (
                    SELECT (SELECT created_at FROM payouts WHERE id = (
                        SELECT payout_id FROM settlements WHERE id = k.settlement_id)) AS since
                    FROM channel_claims k
                    WHERE (network, receiver) = (r.network, r.receiver) AND position > r.swept) c
                WHERE network = n) AS awaiting_sweep_since
        FROM unnest($1::text[]) n, LATERAL (
            SELECT count(*) AS open_channels, min(coalesce(read_at, created_at)) AS unread_since,
                   min(to_timestamp((awaited->>'time')::bigint)) AS uncredited_since,
                   min({_STARTED}) FILTER (
                       WHERE {IS_WITHDRAWING} AND voucher IS NOT NULL
                         AND least(to_jsonb(charged), state->'balance') > state->'claimed'
                         AND now() < {_STARTED} + $2::interval
                                     + (config->>'withdraw_delay')::bigint * interval '1 second'
                   ) AS withdrawing_since
            FROM channels WHERE network = n AND is_open) channel) b"""
    return await records(source, Backlog, sql, list(networks), LATEST_CLAIM)


async def behind(source: Queryable, merchant_id: str, network: str, tx_hash: str) -> list[str]:
    """Returns the merchant's channels where a claim from before this halt may lack a settlement."""
    sql = """SELECT id FROM channels c WHERE merchant_id = $1 AND network = $2 AND NOT direct
               AND (id IN (SELECT channel_id FROM channel_claims WHERE NOT is_settlement)
                    OR to_timestamp(credited_until)
                       < (SELECT found_at FROM halts WHERE network = $2 AND tx_hash = $3))
             ORDER BY id"""
    return await column(source, sql, merchant_id, network, tx_hash)
