"""The first page."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Final

import msgspec
from aiohttp import web

from tollway.gateway.console.rendering import label
from tollway.gateway.console.request import Page, PageRequest
from tollway.saga.table import ABANDONED_PULL, RESUMABLE, TRAITS, State, Status
from tollway.store import audits, search, treasuries
from tollway.store.parked import count_waiting
from tollway.store.search import CLOSED, Filter, StateTotal

RECENT_HOURS: Final = 1
# Sums over networks are in the finest unit that USDC has anywhere.
DECIMALS: Final = 7
_OPEN: Final = frozenset(State) - CLOSED


@dataclass
class Total:
    count: int
    amount: int
    oldest: datetime | None

    @classmethod
    def of(cls, groups: Iterable[StateTotal]) -> "Total":
        groups = list(groups)
        return cls(
            sum(group.count for group in groups),
            sum(group.amount * 10 ** (DECIMALS - group.decimals) for group in groups),
            min((group.oldest for group in groups), default=None),
        )


async def overview(request: PageRequest) -> web.Response:
    database = request.gateway.database
    since = request.gateway.clock() - timedelta(hours=RECENT_HOURS)
    unfinished = await search.state_totals(database, Filter(states=_OPEN))
    closed = [
        g for g in await search.state_totals(database, Filter(since=since)) if g.state in CLOSED
    ]
    waiting = [g for g in unfinished if TRAITS[g.state].status is Status.ACCRUING]
    stuck = [g for g in unfinished if g.state in RESUMABLE]
    report = await audits.last_report(database)
    return request.render(
        "overview",
        stuck=Total.of(stuck),
        moving=Total.of(g for g in unfinished if g not in stuck and g not in waiting),
        waiting=Total.of(waiting),
        settled=Total.of(g for g in closed if g.state is State.SETTLED),
        unfinished=_by_state_and_route(unfinished),
        closed=_by_state_and_route(closed),
        window=f"{RECENT_HOURS}h",
        decimals=DECIMALS,
        halted=[row for row in (await treasuries.load(database)).values() if row.unknown],
        paused=await request.gateway.controls.pauses(),
        holds=(await request.gateway.holds.standing()).total,
        parked=await count_waiting(database),
        audit_failed=report and not msgspec.json.decode(report)["ok"],
    )


def _by_state_and_route(groups: list[StateTotal]) -> list[tuple[State, str, str, Total]]:
    """Returns a row for each route and state, as the API names states, with failures first."""
    rows = defaultdict[tuple[str, str, str], list[StateTotal]](list)
    order = list(State)
    for group in sorted(
        groups,
        key=lambda g: (
            g.state not in RESUMABLE,
            g.state in ABANDONED_PULL,
            order.index(g.state),
            -g.count,
        ),
    ):
        rows[label(group.state), group.network, group.seller_network].append(group)
    return [(row[0].state, source, to, Total.of(row)) for (_, source, to), row in rows.items()]


PAGES: Final[dict[str, Page]] = {
    "/": overview,
}
