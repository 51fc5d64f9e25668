"""The pages that only read."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Final

import msgspec
from aiohttp import web

from tollway.gateway.console.actions import SIGNALS
from tollway.gateway.console.rendering import label, url
from tollway.gateway.console.request import Page, PageRequest, redirect
from tollway.messages.steps import Step
from tollway.operations import parked, views
from tollway.operations.errors import ApiError, not_found
from tollway.operations.filters import ERRORS, PROTOCOLS, Query
from tollway.operations.refunds import RefundQuery, Refunds
from tollway.saga.records import Payout, Settlement, is_payout_id, is_refund_id
from tollway.saga.refunds import RefundStatus
from tollway.saga.signals import Refuse, SignalKind, Target, rule, why_too_late_to_hold
from tollway.saga.table import ABANDONED_PULL, RESUMABLE, TRAITS, State, Status
from tollway.store import audits, payouts, search, treasuries
from tollway.store.parked import count_waiting
from tollway.store.payouts import PayoutFilter
from tollway.store.search import CLOSED, Filter, StateTotal

RECENT_HOURS: Final = 1
MAX_PAYOUTS: Final = 100
REFRESH_SECONDS: Final = 2
# Sums over networks are in the finest unit that USDC has anywhere.
DECIMALS: Final = 7
_PAGE_OF: Final = {"stl": "/settlements", "pay": "/payouts", "ref": "/refunds"}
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


async def settlements(request: PageRequest) -> web.Response:
    choices = {"statuses": Status, "steps": Step, "errors": ERRORS, "protocols": PROTOCOLS}
    try:
        query = request.query(Query)
        found, cursor = await request.gateway.settlements.search(query, query.limit)
    except ApiError as error:
        problem = error.problem.message
        return request.render("settlements", 400, found=[], cursor=None, problem=problem, **choices)
    return request.render("settlements", 200, found=found, cursor=cursor, problem=None, **choices)


async def find(request: PageRequest) -> web.Response:
    """Redirects a search for any id, hash, order or payer to the page that shows it."""
    asked = request.http.query.get("q", "")
    text, database = search.canonical_reference(asked), request.gateway.database
    # Other payment services' ids begin the same, and a seller may have one as its reference.
    if match := re.fullmatch(r"(stl|pay|ref)_[0-9a-f]{32}", text):
        return redirect(url(f"{_PAGE_OF[match[1]]}/{text}"))
    if re.fullmatch(r"mer_[0-9a-f]+", text):
        return redirect(url("/settlements", merchantId=text))
    moved = await search.page(database, Filter(tx_hash=text), 2) if text else []
    if len(moved) == 1:
        return redirect(url(f"/settlements/{moved[0].settlement.id}"))
    if moved:
        return redirect(url("/settlements", txHash=text))
    if await search.page(database, Filter(payer=text), 1):
        return redirect(url("/settlements", payer=text))
    is_exact = await search.page(database, Filter(external_id=asked), 1)
    return redirect(url("/settlements", externalId=asked if is_exact else asked.strip()))


async def settlement(request: PageRequest) -> web.Response:
    found = await request.gateway.settlements.locate(request.http.match_info["id"])
    return await _saga_page(
        request,
        "settlement",
        found.settlement,
        found.payout,
        reply_in_doubt=found.reply_in_doubt,
        channel_id=found.channel_id,
    )


async def payout(request: PageRequest) -> web.Response:
    id = search.canonical_reference(request.http.match_info["id"])
    if not is_payout_id(id) or (found := await payouts.get(request.gateway.database, id)) is None:
        raise not_found("payout")
    return await _saga_page(request, "payout", None, found)


async def _saga_page(
    request: PageRequest,
    template: str,
    settlement: Settlement | None,
    payout: Payout | None,
    *,
    reply_in_doubt: bool = False,
    channel_id: str | None = None,
) -> web.Response:
    database = request.gateway.database
    made = (await _refunds(request).of_payment(settlement.id)).items if settlement else []
    standing = [each for each in made if each.status is not RefundStatus.CANCELLED]
    target = Target(
        settlement=settlement,
        payout=payout,
        signed=False,
        refunded=sum(int(each.amount) for each in standing),
        open_refunds=[each.refund_id for each in standing if not each.tx_hash],
    )
    saga, active = settlement or target.active, target.active
    journal = await search.journal(database, saga.id)
    # A refund's journal is never trimmed.
    own_journal = [e for e in journal if e.saga_id == saga.id or not is_refund_id(e.saga_id)]
    # The page of a failed saga does not reload, unless the operator has just acted on it.
    moving = active.state not in CLOSED | RESUMABLE | {State.ACCRUING, State.UNCLAIMED}
    awaited = "done" in request.http.query and active.state not in CLOSED
    held = (await request.gateway.holds.of_sagas({saga.id: active.id})).get(saga.id)
    can_hold = (settlement or not active.merchant_id) and not why_too_late_to_hold(target)
    return request.render(
        template,
        held=held,
        can_hold=can_hold and not (held and held.subject == saga.id),
        settlement=settlement,
        payout=payout,
        refunds=made,
        refunded=target.refunded,
        reply_in_doubt=reply_in_doubt,
        channel_id=channel_id,
        saga=saga,
        active=active,
        resumable=active.state in RESUMABLE,
        journal=views.journal_lines(saga, journal),
        trimmed=active.state in CLOSED and all(entry.sender for entry in own_journal),
        transactions=views.transaction_lines(await search.transactions(database, saga.id)),
        offered=[a for a in SIGNALS if not isinstance(rule(SignalKind(a), target), Refuse)],
        refresh=REFRESH_SECONDS if (moving and not held) or awaited else None,
    )


async def payout_list(request: PageRequest) -> web.Response:
    database = request.gateway.database
    unfinished = await payouts.page(database, PayoutFilter(states=_OPEN), MAX_PAYOUTS)
    newest = await payouts.page(database, PayoutFilter(), MAX_PAYOUTS)
    closed = [payout for payout in newest if payout.state in CLOSED]
    return request.render("payouts", unfinished=unfinished, closed=closed, most=MAX_PAYOUTS)


async def refund_list(request: PageRequest) -> web.Response:
    return request.render("refunds", page=await _refunds(request).page(request.query(RefundQuery)))


async def refund(request: PageRequest) -> web.Response:
    """Redirects to the refund's transfer or, while it has none, to its payment."""
    view = await _refunds(request).show(request.http.match_info["id"])
    if await payouts.get(request.gateway.database, view.refund_id):
        return redirect(url(f"/payouts/{view.refund_id}"))
    return redirect(url(f"/settlements/{view.settlement_id}"))


def _refunds(request: PageRequest) -> Refunds:
    return Refunds(request.gateway.settings, request.gateway.database, request.gateway.clock)


async def parked_list(request: PageRequest) -> web.Response:
    return request.render("parked", messages=(await parked.waiting(request.gateway.database)).items)


async def parked_message(request: PageRequest) -> web.Response:
    seen = await parked.inspect(request.gateway.database, request.http.match_info["id"])
    content = msgspec.json.format(msgspec.json.encode(seen.content).decode())
    body = repr(seen.message.body) if seen.content is None else content
    return request.render("message", message=seen.message, body=body)


async def controls(request: PageRequest) -> web.Response:
    bars = await request.gateway.controls.pauses()
    return request.render(
        "controls",
        holds=await request.gateway.holds.standing(),
        treasuries=await treasuries.load(request.gateway.database),
        paused={bar.subject: bar for bar in bars if bar.kind == "network"},
        merchants=[bar for bar in bars if bar.kind == "merchant"],
    )


PAGES: Final[dict[str, Page]] = {
    "/": overview,
    "/find": find,
    "/settlements": settlements,
    "/settlements/{id}": settlement,
    "/payouts": payout_list,
    "/payouts/{id}": payout,
    "/refunds": refund_list,
    "/refunds/{id}": refund,
    "/parked": parked_list,
    "/parked/{id}": parked_message,
    "/controls": controls,
}
