"""Finds channels, and what was done with them. No signature leaves the database here."""

from collections import Counter
from datetime import datetime
from enum import StrEnum, auto
from typing import Final

from msgspec import Struct

from tollway.saga.channels.calls import CallStatus
from tollway.saga.channels.contract import ChannelConfig, ChannelState
from tollway.store.database import Queryable, record_or_none, records
from tollway.store.listing import Selection


class ChannelStatus(StrEnum):
    # It holds money that is not claimed.
    OPEN = auto()
    WITHDRAWING = auto()
    EMPTY = auto()


IS_WITHDRAWING: Final = "(state->>'withdrawal_started')::bigint > 0"
_HAS_UNCLAIMED: Final = "is_open AND state->'balance' > state->'claimed'"
_IN_STATUS: Final = {
    ChannelStatus.OPEN: f"{_HAS_UNCLAIMED} AND NOT {IS_WITHDRAWING}",
    ChannelStatus.WITHDRAWING: IS_WITHDRAWING,
    ChannelStatus.EMPTY: f"NOT ({_HAS_UNCLAIMED} OR {IS_WITHDRAWING})",
}
_STATUS: Final = f"""CASE
    {" ".join(f"WHEN {test} THEN '{status}'" for status, test in _IN_STATUS.items())} END"""
# How much of the claim `k` has yet to reach its treasury `r`.
_UNSWEPT: Final = "least((k.payment->>'amount')::bigint, k.position - r.swept)"
_SUMMARIES: Final = f"""SELECT json_build_object(
        'id', id, 'network', network, 'merchant_id', merchant_id, 'config', config,
        'direct', direct, 'created_at', created_at, 'state', state, 'read_at', read_at,
        'credited', credited, 'best_voucher', voucher->'ceiling', 'charged', charged,
        'status', {_STATUS},
        'unswept', (SELECT coalesce(sum({_UNSWEPT}), 0)
                    FROM channel_receivers r JOIN channel_claims k USING (network, receiver)
                    WHERE (r.network, r.receiver) = (c.network, lower(c.config->>'receiver'))
                      AND r.claimed > r.swept AND k.position > r.swept AND k.channel_id = c.id))
    FROM channels c"""


class ChannelFilter(Selection, frozen=True, kw_only=True):
    status: ChannelStatus | None = None
    payer: str | None = None


class ChannelSummary(Struct, frozen=True, kw_only=True):
    id: str
    network: str
    merchant_id: str
    config: ChannelConfig
    direct: bool
    created_at: datetime
    state: ChannelState
    read_at: datetime | None
    credited: int
    best_voucher: int | None
    # How much of that voucher the seller has charged.
    charged: int
    status: ChannelStatus
    unswept: int


class CallSummary(Struct, frozen=True, kw_only=True):
    id: str
    kind: str
    # What a deposit brings or a refund returns.
    amount: int | None
    status: CallStatus
    tx_hash: str | None
    reason: str
    created_at: datetime


class ClaimSummary(Struct, frozen=True, kw_only=True):
    # None until the coordinator has made it.
    settlement_id: str | None
    amount: int
    unswept: int
    tx_hash: str
    found_at: datetime


async def get(source: Queryable, id: str) -> ChannelSummary | None:
    return await record_or_none(source, ChannelSummary, f"{_SUMMARIES} WHERE id = $1", id)


async def page(source: Queryable, wanted: ChannelFilter, limit: int) -> list[ChannelSummary]:
    """Returns the matching channels, newest first."""
    clauses, arguments = _clauses(wanted, limit)
    return await records(source, ChannelSummary, f"{_SUMMARIES} {clauses}", *arguments)


async def count(source: Queryable, wanted: ChannelFilter, limit: int) -> Counter[ChannelStatus]:
    """Counts by status the channels that `page` would return."""
    clauses, arguments = _clauses(wanted, limit)
    sql = f"""SELECT {_STATUS}, count(*) FROM (SELECT state, is_open FROM channels {clauses}) c
              GROUP BY 1"""
    return Counter({ChannelStatus(status): n for status, n in await source.fetch(sql, *arguments)})


def _clauses(wanted: ChannelFilter, limit: int) -> tuple[str, list[object]]:
    tests = {"lower(config->>'payer') = lower({})": wanted.payer}
    return wanted.newest_first(limit, tests, _IN_STATUS[wanted.status] if wanted.status else "true")


async def newest_calls(source: Queryable, channel: ChannelSummary, limit: int) -> list[CallSummary]:
    sql = """SELECT row_to_json(c) FROM (
                 SELECT id, task->>'type' AS kind, status, tx_hash, reason, created_at,
                        coalesce(task->'payment'->'amount', task->'amount') AS amount
                 FROM channel_calls WHERE channel_ids @> ARRAY[$1::text] AND merchant_id = $2
                 ORDER BY created_at DESC, id DESC LIMIT $3) c"""
    return await records(source, CallSummary, sql, channel.id, channel.merchant_id, limit)


async def newest_claims(source: Queryable, channel_id: str, limit: int) -> list[ClaimSummary]:
    sql = f"""SELECT row_to_json(c) FROM (
                  SELECT CASE WHEN is_settlement THEN settlement_id END AS settlement_id,
                         payment->'amount' AS amount, tx_hash, found_at,
                         CASE WHEN position > swept THEN {_UNSWEPT} ELSE 0 END AS unswept
                  FROM channel_claims k LEFT JOIN channel_receivers r USING (network, receiver)
                  WHERE channel_id = $1
                  ORDER BY found_at DESC, payment->'anchor' DESC, position DESC LIMIT $2) c"""
    return await records(source, ClaimSummary, sql, channel_id, limit)


async def channels_of(source: Queryable, settlement_ids: list[str]) -> dict[str, str]:
    """Returns the channel's id for each of the settlements that is a claim."""
    sql = "SELECT settlement_id, channel_id FROM channel_claims WHERE settlement_id = ANY($1)"
    return {row[0]: row[1] for row in await source.fetch(sql, settlement_ids)}
