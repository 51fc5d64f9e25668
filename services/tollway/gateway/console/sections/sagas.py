"""The page of a settlement, a payout or a refund, and its raw journal."""

from typing import Final

from aiohttp import web
from msgspec import Struct

from tollway.gateway.console.paging import Offset
from tollway.gateway.console.rendering import path_of, url
from tollway.gateway.console.request import Page, PageRequest, redirect
from tollway.operations import views
from tollway.operations.errors import not_found
from tollway.operations.explanations.breakdown import breakdown_of
from tollway.operations.explanations.case import Case
from tollway.operations.explanations.explanation import PAUSE_MEANS, Explanation, explain
from tollway.operations.explanations.remedies import has_refundable_members
from tollway.operations.explanations.timeline import timeline_of
from tollway.operations.refunds import RefundPage, RefundQuery, RefundView
from tollway.saga.records import is_payout_id, is_refund_id
from tollway.saga.refunds import RefundStatus
from tollway.saga.table import RESUMABLE, State
from tollway.store import search
from tollway.store.search import CLOSED

REFRESH_SECONDS: Final = 2
# For money that waits for minutes or days.
SLOW_REFRESH_SECONDS: Final = 10
# The page shows the newest so many moments, transactions and refunds.
MAX_SHOWN: Final = 50
JOURNAL_PAGE_SIZE: Final = 200
_AT_REST: Final = CLOSED | RESUMABLE | {State.ACCRUING, State.UNCLAIMED}


class JournalQuery(Struct):
    start: Offset = 0


async def settlement(request: PageRequest) -> web.Response:
    case = await request.gateway.cases.find(request.path("id"))
    if case.settlement is None:
        raise not_found("settlement")
    query = RefundQuery(settlement_id=case.settlement.id, limit=MAX_SHOWN)
    return await _page(request, "settlement", case, await request.gateway.refunds().page(query))


async def payout(request: PageRequest) -> web.Response:
    if is_refund_id(id := search.canonical_reference(request.path("id"))):
        return redirect(url(path_of((await request.gateway.cases.find(id)).subject.id)))
    if not is_payout_id(id):
        raise not_found("payout")
    return await _page(request, "payout", await request.gateway.cases.find(id))


async def refund(request: PageRequest) -> web.Response:
    if not is_refund_id(id := search.canonical_reference(request.path("id"))):
        raise not_found("refund")
    return await _page(request, "refund", await request.gateway.cases.find(id))


async def journal(request: PageRequest) -> web.Response:
    case = await request.gateway.cases.find(request.path("id"))
    start = request.query(JournalQuery).start
    lines = views.journal_lines(case.settlement, case.journal)
    return request.render(
        "sagas/journal",
        case=case,
        lines=lines[start : start + JOURNAL_PAGE_SIZE],
        start=start,
        total=len(lines),
        is_capped=len(case.journal) == search.MAX_JOURNAL_ENTRIES,
    )


async def _page(
    request: PageRequest, template: str, case: Case, refunds: RefundPage | None = None
) -> web.Response:
    signed = await search.transactions(request.gateway.database, case.subject.id)
    transactions = views.transaction_lines(signed)
    return request.render(
        f"sagas/{template}", 200, **story_of(case, refunds), transactions=transactions
    )


def story_of(case: Case, refunds: RefundPage | None = None) -> dict[str, object]:
    """Returns what a case's page shows of it."""
    said = explain(case)
    return {
        "case": case,
        "said": said,
        "sums": breakdown_of(case),
        "moments": timeline_of(case),
        "refunds": refunds,
        "most": MAX_SHOWN,
        "pause_means": PAUSE_MEANS,
        "has_refundable_members": has_refundable_members(case),
        "refresh": _refresh_seconds(case, said, refunds),
    }


def _refresh_seconds(case: Case, said: Explanation, refunds: RefundPage | None) -> int | None:
    if case.active:
        is_moving = case.active.state not in _AT_REST
    else:
        is_moving = bool(said.waits_for and case.refund and not case.refund.short_at)
    open_refunds = [each for each in refunds.items if not _has_ended(each)] if refunds else []
    if (
        (is_moving and not case.is_stopped_by_hold)
        or case.related.signals
        or (case.next_payout and case.next_payout.due)
        or any(each.status != "failed" and each.waits_for != "funds" for each in open_refunds)
    ):
        return REFRESH_SECONDS
    members_move = any(
        not group.payout_id and group.state not in CLOSED for group in case.former_members
    )
    # The pull and the payout of an advance end in either order.
    sagas = filter(None, (case.settlement, case.payout))
    has_open_saga = any(saga.state not in CLOSED | {State.IN_PAYOUT} for saga in sagas)
    is_open = said.waits_for or open_refunds or members_move or has_open_saga
    return SLOW_REFRESH_SECONDS if is_open else None


def _has_ended(refund: RefundView) -> bool:
    return refund.status in (RefundStatus.REFUNDED, RefundStatus.CANCELLED)


PAGES: Final[dict[str, Page]] = {
    "/settlements/{id}": settlement,
    "/settlements/{id}/journal": journal,
    "/payouts/{id}": payout,
    "/payouts/{id}/journal": journal,
    "/refunds/{id}": refund,
    "/refunds/{id}/journal": journal,
}
