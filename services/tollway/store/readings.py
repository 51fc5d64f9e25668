"""What the services have last measured, and how long ago. Times are the database's."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from enum import StrEnum
from typing import Final, Generic, TypeVar

import msgspec
from msgspec import Struct

from tollway.chains.rpc.condition import NodeCondition
from tollway.store.connection import TAKES_WRITES
from tollway.store.database import Queryable, as_columns

MAX_READINGS: Final = 2000
# A process that was killed leaves its row behind.
KEPT_FOR: Final = timedelta(hours=1)


class Metric(StrEnum):
    """The gauges that a process stores with its reading, by their names after `tollway_`."""

    ADVANCES_LOST = "advances_lost_usdc"
    ADVANCES_UNFUNDED = "advances_unfunded_usdc"
    CALL_SENDING = "channel_call_sending_seconds"
    CHANNEL_UNREAD = "channel_unread_seconds"
    CLAIM_UNCREDITED = "claim_uncredited_seconds"
    COIN_PRICE_STALE = "coin_price_stale"
    DISAGREEMENTS = "provider_disagreements"
    DROPPED_GAS_KEY = "dropped_gas_key_attempts"
    FAILED_SAGAS = "failed_sagas"
    FEES_STALE = "fees_stale"
    LIST_BROKEN = "screening_list_broken"
    LIST_STALE = "screening_list_stale"
    OLDEST_SAGA = "oldest_saga_age_seconds"
    QUEUE_IN_HAND = "queue_in_hand"
    QUEUE_WAITING = "queue_waiting"
    READ_AT = "gauges_read_timestamp_seconds"
    REFUND_SHORT = "oldest_short_refund_seconds"
    SECRETS_UNREADABLE = "webhook_secrets_unreadable"
    SIGNER_FAILING = "signer_failing"
    SWEEP_AWAITED = "payout_awaiting_sweep_seconds"
    TREASURY_UNCLOSED = "treasury_unclosed_seconds"
    WITHDRAWAL_UNCLAIMED = "withdrawal_unclaimed_seconds"


class Sample(Struct, frozen=True):
    metric: str
    labels: Mapping[str, str]
    value: float


class Obstacle(Struct, frozen=True):
    """A code, and its words for people."""

    code: str
    detail: str


class Reading(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    pass


class ProcessReading(Reading, frozen=True, kw_only=True, tag="process"):
    # A service's name, or "admin" for a gateway that serves no seller.
    component: str
    host: str
    networks: Sequence[str]
    # Its own Unix time, and how far that is ahead.
    time: float = 0
    clock_error_seconds: float = 0
    # Why its /readyz fails.
    unready: Obstacle | None = None
    # All by network: why it has yet to pass its check, and the age of its newest block.
    faults: Mapping[str, Obstacle] = {}
    lags: Mapping[str, float] = {}
    nodes: Mapping[str, Sequence[NodeCondition]] = {}
    # Why the last payment on one of its routes was lately refused, if no buyer could mend it.
    refusals: Mapping[str, Obstacle] = {}
    # Those that are not zero.
    samples: Sequence[Sample] = ()


class GasAccount(Struct, frozen=True, kw_only=True):
    address: str
    is_treasury: bool
    # In the coin's smallest unit: what it has, and the least that pays for a transaction.
    balance: int
    least: int = 1
    spent_per_second: float = 0


class GasReading(Reading, frozen=True, kw_only=True, tag="gas"):
    """A network's accounts that still get work."""

    accounts: Sequence[GasAccount]


class RoutesReading(Reading, frozen=True, kw_only=True, tag="routes"):
    # By destination: why CCTP would refuse a burn from the network.
    closed: Mapping[str, Obstacle] = {}
    # USDC itself would refuse every transfer of the treasury.
    is_token_barred: bool = False


class IrisReading(Reading, frozen=True, kw_only=True, tag="iris"):
    # Empty if it answered.
    trouble: str = ""
    # It refused us for our rate, or its penalty for that still lasted.
    is_throttled: bool = False


_R = TypeVar("_R", bound=Reading, covariant=True)


class Aged(Struct, Generic[_R], frozen=True):
    subject: str
    age_seconds: float
    reading: _R


_decode: Final = msgspec.json.Decoder(
    ProcessReading | GasReading | RoutesReading | IrisReading
).decode


def kind_of(reading: Reading) -> str:
    return str(reading.__struct_config__.tag)


async def save(target: Queryable, readings: Sequence[Aged[Reading]]) -> None:
    """Keeps the newer of two. It waits for no disk or standby, since the next mends a loss."""
    sql = """INSERT INTO readings AS old
             SELECT kind, subject, now() - age * interval '1 second', body
             FROM unnest($1::text[], $2::text[], $3::float8[], $4::text[])
                      new(kind, subject, age, body),
                  set_config('synchronous_commit', 'off', true)
             ORDER BY kind, subject
             ON CONFLICT (kind, subject) DO UPDATE SET at = excluded.at, body = excluded.body
             WHERE old.at <= excluded.at OR old.at > now()"""
    rows = (
        (kind_of(r.reading), r.subject, r.age_seconds, msgspec.json.encode(r.reading).decode())
        for r in readings
    )
    await target.execute(sql, *as_columns(rows))


async def can_be_saved(source: Queryable) -> bool:
    return bool(await source.fetchval(f"SELECT {TAKES_WRITES}"))


async def forget_process(target: Queryable, id: str) -> None:
    """Deletes its reading, and those of all processes that are long gone."""
    sql = """DELETE FROM readings USING set_config('synchronous_commit', 'off', true)
             WHERE kind = 'process' AND subject = ANY(array(
                 SELECT subject FROM readings
                 WHERE kind = 'process' AND (subject = $1 OR at < now() - $2::interval)
                 FOR UPDATE SKIP LOCKED))"""
    await target.execute(sql, id, KEPT_FOR)


async def load(source: Queryable) -> list[Aged[Reading]]:
    """Returns the newest first. One that this release cannot read counts as missing."""
    sql = """SELECT subject, abs(extract(epoch FROM now() - at))::float8 AS age, body
             FROM readings ORDER BY kind = 'process', age LIMIT $1"""
    found = []
    for subject, age_seconds, body in await source.fetch(sql, MAX_READINGS):
        with suppress(msgspec.DecodeError):
            found.append(Aged[Reading](subject, age_seconds, _decode(body)))
    return found


async def oldest_waits(source: Queryable, networks: Sequence[str]) -> dict[str, float]:
    """Returns for how many seconds each network's lowest block that is not final has waited."""
    sql = """SELECT n, greatest(extract(epoch FROM now() - since), 0)::float8
             FROM unnest($1::text[]) n, LATERAL (
                 SELECT since FROM waits WHERE network = n AND height > coalesce(
                     (SELECT final_height FROM watches WHERE network = n), 0)
                 ORDER BY height LIMIT 1) lowest"""
    return dict(map(tuple, await source.fetch(sql, list(networks))))
