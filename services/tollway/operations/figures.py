"""Where the money is now. Each figure comes with the filters of the list that it adds up."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Final, NamedTuple

from tollway.operations.stages import Stage
from tollway.saga.table import RETRIED_FROM, TRAITS, State, Status
from tollway.store import payouts, refunds, totals
from tollway.store.database import Database
from tollway.store.payouts import PayoutFilter
from tollway.store.refunds import RefundFilter
from tollway.store.search import Filter
from tollway.store.totals import Group, Total

RECENT_HOURS: Final = 1

Filters = Mapping[str, str]


class Figure(NamedTuple):
    filters: Filters
    total: Total


class StatusFigure(NamedTuple):
    # One of the states that show this status or error. For what was retried, the failed one.
    state: State
    whole: Figure
    # Largest first. Empty if the whole is too large to count.
    routes: list[Figure]


class Money(NamedTuple):
    at: datetime
    stuck: Figure
    moving: Figure
    accruing: Figure
    # Of the settlements that were accepted in the last `RECENT_HOURS`, as `closed` is.
    settled: Figure
    # A refund of a part, or a payout of a reserve or of fees, is no settlement's step.
    stuck_payouts: Figure
    stuck_refunds: Figure
    open: list[StatusFigure]
    closed: list[StatusFigure]


async def money(database: Database, now: datetime) -> Money:
    until = now.replace(microsecond=0)
    since = until - timedelta(hours=RECENT_HOURS)
    window = {"since": f"{since:%FT%TZ}", "until": f"{until:%FT%TZ}"}

    async def in_stage(stage: Stage) -> list[Group]:
        wanted = Filter(states=stage.states, stuck=stage is Stage.STUCK)
        return await totals.groups(database, wanted)

    async def unfinished() -> dict[Stage, list[Group]]:
        return {stage: await in_stage(stage) for stage in Stage if stage is not Stage.CLOSED}

    lately = Filter(states=Stage.CLOSED.states, since=since, until=until)
    stages, closed = await asyncio.gather(unfinished(), totals.groups(database, lately))
    whole = {stage: Figure({"stage": stage}, Total.of(found)) for stage, found in stages.items()}
    settled = Total.of(group for group in closed if group.state is State.SETTLED)
    stuck = whole[Stage.STUCK].filters
    return Money(
        at=until,
        stuck=whole[Stage.STUCK],
        moving=whole[Stage.MOVING],
        accruing=whole[Stage.ACCRUING],
        settled=Figure({"status": Status.SETTLED, **window}, settled),
        stuck_payouts=Figure(stuck, await payouts.total(database, PayoutFilter(stuck=True))),
        stuck_refunds=Figure(stuck, await refunds.total(database, RefundFilter(only_stuck=True))),
        open=[row for stage, found in stages.items() for row in by_status(found, {"stage": stage})],
        closed=by_status(closed, window),
    )


def by_status(groups: Iterable[Group], filters: Filters) -> list[StatusFigure]:
    """Splits what `filters` match by status or error, in the order of a payment's steps."""
    is_stuck = filters.get("stage") == Stage.STUCK
    parts = defaultdict[tuple[str, str], list[Group]](list)
    states: dict[tuple[str, str], State] = {}
    for group in groups:
        if group.state:
            state = RETRIED_FROM.get(group.state, group.state) if is_stuck else group.state
            parts[name := _filter_for(state, is_stuck)].append(group)
            states[name] = state
    figures = []
    for (field, value), part in parts.items():
        whole = Figure({**filters, field: value}, Total.of(part))
        routes = _by_route(part, whole.filters) if whole.total.is_exact else []
        figures.append(StatusFigure(states[field, value], whole, routes))
    return sorted(figures, key=lambda each: list(Status).index(TRAITS[each.state].status))


def _filter_for(state: State, is_stuck: bool) -> tuple[str, str]:
    status, step = TRAITS[state]
    if is_stuck:
        # One that was retried has no error code until its attempts have run out again.
        return "step", str(step)
    return ("error", state.upper()) if status is Status.FAILED else ("status", status)


def _by_route(groups: Iterable[Group], filters: Filters) -> list[Figure]:
    routes = defaultdict[tuple[str, str], list[Group]](list)
    for group in groups:
        routes[group.network, group.seller_network].append(group)
    figures = (
        Figure({**filters, "buyerNetwork": source, "sellerNetwork": destination}, Total.of(part))
        for (source, destination), part in sorted(routes.items())
    )
    return sorted(figures, key=lambda each: -each.total.amount)
