"""The table of sums. Each day is the sum of its hours."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from enum import StrEnum, auto
from typing import NamedTuple

from tollway.store.database import Connection, Queryable, as_columns


class Span(StrEnum):
    HOUR = auto()
    DAY = auto()

    @property
    def length(self) -> timedelta:
        return timedelta(hours=1 if self is Span.HOUR else 24)

    def start_of(self, time: datetime) -> datetime:
        """Takes a time in UTC."""
        hour = time.hour if self is Span.HOUR else 0
        return time.replace(hour=hour, minute=0, second=0, microsecond=0)


class Measure(StrEnum):
    PAYMENTS = auto()
    # These two are in whole USDC, which networks with any decimals can share.
    VOLUME = auto()
    FEES = auto()
    # A histogram of payments, by their time to payout.
    PAID_OUT = auto()
    FAILED_PULLS = auto()
    FAILED_PAYOUTS = auto()
    # Each cost in its coin's smallest unit, times millionths of a dollar for a whole coin.
    GAS_VALUE = auto()
    # The number of costs for whose time no price is known.
    UNPRICED_COSTS = auto()


class Sum(NamedTuple):
    start: datetime
    network: str
    measure: str
    under_seconds: int
    value: Decimal


async def add(connection: Connection, hours: Sequence[Sum]) -> None:
    if hours:
        sql = """INSERT INTO series
                 SELECT span, date_trunc(span, hour, 'UTC'), network, measure, under, sum(value)
                 FROM unnest($1::timestamptz[], $2::text[], $3::text[], $4::int[], $5::numeric[])
                          new (hour, network, measure, under, value),
                      unnest('{hour,day}'::text[]) span
                 GROUP BY 1, 2, 3, 4, 5
                 ON CONFLICT (span, start, network, measure, under_seconds)
                 DO UPDATE SET value = series.value + excluded.value"""
        await connection.execute(sql, *as_columns(hours))


async def take_back(connection: Connection, measures: Sequence[Measure], hour: datetime) -> None:
    """Removes what the measures hold from this hour on."""
    sql = """WITH hours AS (
                 DELETE FROM series WHERE span = 'hour' AND start >= $2 AND measure = ANY($1)
                 RETURNING *
             )
             UPDATE series s SET value = s.value - h.value
             FROM (SELECT date_trunc('day', start, 'UTC') AS start, network, measure, under_seconds,
                          sum(value) AS value FROM hours GROUP BY 1, 2, 3, 4) h
             WHERE (s.span, s.start, s.network, s.measure, s.under_seconds)
                 = ('day', h.start, h.network, h.measure, h.under_seconds)"""
    await connection.execute(sql, measures, hour)


async def read(
    source: Queryable, span: Span, since: datetime, until: datetime, network: str | None
) -> tuple[datetime | None, list[Sum]]:
    """Returns the time that the sums reach, and the sums. Histograms come without a network."""
    # In this order, since the sums only ever hold more than their reach promises.
    reach = await source.fetchval("SELECT nullif(reach, 'epoch') FROM series_progress")
    sql = f"""SELECT start, CASE measure WHEN '{Measure.PAID_OUT}' THEN '' ELSE network END,
                     measure, under_seconds, sum(value)
              FROM series
              WHERE span = $1 AND start >= $2 AND start < $3 AND network = coalesce($4, network)
              GROUP BY 1, 2, 3, 4"""
    rows = await source.fetch(sql, span, since, until, network) if reach else []
    return reach, [Sum(*row) for row in rows]
