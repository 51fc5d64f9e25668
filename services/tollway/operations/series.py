"""Volume, time to payout, failures, fees and gas, by hour or by day."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import accumulate
from typing import Any, Final

from tollway.chains.families import family_of
from tollway.chains.network import Network
from tollway.operations.errors import bad_request
from tollway.operations.filters import parse_choice, parse_time
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_network
from tollway.store.database import Queryable
from tollway.store.series import sums
from tollway.store.series.sums import Measure, Span, Sum

MAX_POINTS: Final = 400
USUAL_POINTS: Final = {Span.HOUR: 24, Span.DAY: 30}
_DOLLAR_DECIMALS: Final = 6


class SeriesQuery(Json, forbid_unknown_fields=True):
    # hour, which is the default, or day.
    by: str | None = None
    # Times or ages, widened to whole hours or days in UTC. By default 24 hours or 30 days.
    since: str | None = None
    until: str | None = None
    # The buyer's, and for gas the one where it was spent.
    network: str | None = None


class Figures(Json, kw_only=True):
    """What ends in `usd` is in dollars, with a USDC as one."""

    payments: int
    volume_usd: str
    # The payments whose payout arrived.
    paid_out: int
    # Half of those, and 95 in 100, took less than this. Left out if there were none.
    median_under_seconds: int | None = None
    p95_under_seconds: int | None = None
    failed_pulls: int
    # With refunds.
    failed_payouts: int
    fees_usd: str
    # Left out if any of the gas has no price.
    gas_usd: str | None = None


class Point(Figures, kw_only=True):
    start: datetime


class Series(Json, kw_only=True):
    by: Span
    since: datetime
    until: datetime
    network: str | None = None
    # Nothing from before this time is missing. Left out until a recorder has run.
    reach: datetime | None = None
    # Of the points, which end with the one that holds `reach`.
    total: Figures
    points: list[Point]


async def series(
    source: Queryable,
    networks: Mapping[str, Network],
    asked: SeriesQuery,
    now: datetime,
    points: int | None = None,
) -> Series:
    """`points` is how many hours or days it has if the query names no start."""
    span = Span(parse_choice("by", asked.by, tuple(Span)) or Span.HOUR)
    starts = _starts(span, asked, now, points or USUAL_POINTS[span])
    since, until = starts[0], starts[-1] + span.length
    network = None if asked.network is None else find_network("network", asked.network, networks).id
    reach, found = await sums.read(source, span, since, until, network)
    by_start: dict[datetime, list[Sum]] = {s: [] for s in starts if reach and s < reach}
    found = [each for each in found if each.start in by_start]
    for each in found:
        by_start[each.start].append(each)
    return Series(
        by=span,
        since=since,
        until=until,
        network=network,
        reach=reach,
        total=Figures(**_figures(found)),
        points=[Point(start=start, **_figures(its)) for start, its in by_start.items()],
    )


async def by_network(
    source: Queryable, since: datetime, until: datetime
) -> tuple[datetime | None, dict[str, Figures]]:
    """Returns the reach, and each network's figures for whole days, less the time to payout."""
    reach, found = await sums.read(source, Span.DAY, since, until, None)
    networks = sorted({each.network for each in found if each.network})
    return reach, {id: Figures(**_figures(s for s in found if s.network == id)) for id in networks}


def percentile(histogram: Mapping[int, int], percent: int) -> int | None:
    """Returns the lowest bound under which so many in a hundred lie."""
    bounds, total = sorted(histogram), sum(histogram.values())
    counts = zip(bounds, accumulate(histogram[bound] for bound in bounds), strict=True)
    return next((bound for bound, count in counts if count * 100 >= total * percent), None)


def _figures(found: Iterable[Sum]) -> dict[str, Any]:
    totals, histogram = defaultdict[str, Decimal](Decimal), Counter[int]()
    for _, network, measure, under_seconds, value in found:
        if measure == Measure.GAS_VALUE:
            totals[measure] += value.scaleb(-family_of(network).gas_decimals - _DOLLAR_DECIMALS)
        elif measure == Measure.PAID_OUT:
            histogram[under_seconds] += int(value)
        else:
            totals[measure] += value
    gas = round(totals[Measure.GAS_VALUE], _DOLLAR_DECIMALS)
    return {
        "payments": int(totals[Measure.PAYMENTS]),
        "volume_usd": _plain(totals[Measure.VOLUME]),
        "paid_out": histogram.total(),
        "median_under_seconds": percentile(histogram, 50),
        "p95_under_seconds": percentile(histogram, 95),
        "failed_pulls": int(totals[Measure.FAILED_PULLS]),
        "failed_payouts": int(totals[Measure.FAILED_PAYOUTS]),
        "fees_usd": _plain(totals[Measure.FEES]),
        "gas_usd": None if totals[Measure.UNPRICED_COSTS] else _plain(gas),
    }


def _plain(dollars: Decimal) -> str:
    return f"{dollars.normalize():f}" if dollars else "0"


def _starts(span: Span, asked: SeriesQuery, now: datetime, usual: int) -> Sequence[datetime]:
    """Returns the start of each hour or day that the query touches."""
    since, until = parse_time("since", asked.since, now), parse_time("until", asked.until, now)
    for field, time in (("since", since), ("until", until)):
        if time and not 2000 <= time.year < 3000:
            raise bad_request(f"{field}: expected a time in the years 2000 to 2999")
    last = span.start_of(until - timedelta.resolution if until else now)
    if since and since >= (until or now):
        raise bad_request(f"since: expected a time before {'until' if until else 'now'}")
    count = (last - span.start_of(since)) // span.length + 1 if since else usual
    if count > MAX_POINTS:
        raise bad_request(f"since: that is {count} {span}s, and a series has at most {MAX_POINTS}")
    return [last - span.length * back for back in reversed(range(count))]
