"""The page of a settlement, a payout or a refund."""

from typing import Final

from aiohttp import web

from tollway.gateway.console.rendering import url
from tollway.gateway.console.request import Page, PageRequest, redirect
from tollway.operations import views
from tollway.operations.errors import not_found
from tollway.operations.refunds import Refunds
from tollway.saga.records import Payout, Settlement, is_payout_id, is_refund_id
from tollway.saga.refunds import RefundStatus
from tollway.saga.signals import Refuse, SignalKind, Target, rule, why_too_late_to_hold
from tollway.saga.table import RESUMABLE, State
from tollway.store import payouts, search
from tollway.store.search import CLOSED

REFRESH_SECONDS: Final = 2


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
    awaited = bool(request.notices) and active.state not in CLOSED
    held = (await request.gateway.holds.of_sagas({saga.id: active.id})).get(saga.id)
    can_hold = (settlement or not active.merchant_id) and not why_too_late_to_hold(target)
    return request.render(
        f"sagas/{template}",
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
        offered=[
            k
            for k in ("retry", "refund", "cancel")
            if not isinstance(rule(SignalKind(k), target), Refuse)
        ],
        refresh=REFRESH_SECONDS if (moving and not held) or awaited else None,
    )


async def refund(request: PageRequest) -> web.Response:
    """Redirects to the refund's transfer or, while it has none, to its payment."""
    view = await _refunds(request).show(request.http.match_info["id"])
    if await payouts.get(request.gateway.database, view.refund_id):
        return redirect(url(f"/payouts/{view.refund_id}"))
    return redirect(url(f"/settlements/{view.settlement_id}"))


def _refunds(request: PageRequest) -> Refunds:
    return Refunds(request.gateway.settings, request.gateway.database, request.gateway.clock)


PAGES: Final[dict[str, Page]] = {
    "/settlements/{id}": settlement,
    "/payouts/{id}": payout,
    "/refunds/{id}": refund,
}
