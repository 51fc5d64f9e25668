"""The plots: a page of their own, and a row on the first page."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Final, NamedTuple

from aiohttp import web

from tollway.gateway.console.plotting.plots import Plot, plots_of
from tollway.gateway.console.request import Page, PageRequest
from tollway.operations.filters import parse_choice
from tollway.operations.json_body import Json
from tollway.operations.series import Series, SeriesQuery, series
from tollway.store.series.sums import Span

# A recorder adds to the sums several times in a minute.
STALE_AFTER: Final = timedelta(minutes=2)


class Period(NamedTuple):
    title: str
    by: Span
    points: int


PERIODS: Final = {
    "24h": Period("24 hours", Span.HOUR, 24),
    "7d": Period("7 days", Span.HOUR, 7 * 24),
    "30d": Period("30 days", Span.DAY, 30),
    "90d": Period("90 days", Span.DAY, 90),
}


class PlotsQuery(Json, forbid_unknown_fields=True):
    period: str = "24h"
    network: str | None = None
    until: str | None = None


@dataclass(frozen=True)
class Plotted:
    series: Series
    plots: list[Plot]
    # The sums have fallen behind, and end within the period.
    is_stale: bool

    @property
    def until(self) -> str:
        return _in_url(self.series.until)


async def plotted(request: PageRequest, asked: PlotsQuery | None = None) -> Plotted:
    gateway, now, asked = request.gateway, request.gateway.clock(), asked or PlotsQuery()
    period = PERIODS[parse_choice("period", asked.period, PERIODS) or ""]
    query = SeriesQuery(by=period.by, until=asked.until, network=asked.network)
    found = await series(gateway.database, gateway.settings.networks, query, now, period.points)
    is_stale = bool(found.reach and found.reach < min(now - STALE_AFTER, found.until))
    return Plotted(found, plots_of(found), is_stale)


async def plots(request: PageRequest) -> web.Response:
    shown = await plotted(request, asked := request.query(PlotsQuery))
    since, until, now = shown.series.since, shown.series.until, request.gateway.clock()
    following = until + (until - since)
    return request.render(
        "plots/page",
        plotted=shown,
        periods={name: period.title for name, period in PERIODS.items()},
        choice={"period": asked.period.strip().lower(), "network": shown.series.network},
        earlier=_in_url(since),
        has_later=until <= now,
        later=_in_url(following) if following <= now else None,
    )


def _in_url(time: datetime) -> str:
    return f"{time:%FT%RZ}"


PAGES: Final[dict[str, Page]] = {"/plots": plots}
