"""Changes of wallet that wait. An id has one destination, so a form acts on what it shows."""

from functools import partial
from typing import Final

from aiohttp import web

from tollway.gateway.console.forms import Form
from tollway.gateway.console.names import merchant_names, name_of
from tollway.gateway.console.outcomes import Outcome
from tollway.gateway.console.paging import SHORT_PAGE_SIZE, OffsetQuery
from tollway.gateway.console.rendering import counted, url
from tollway.gateway.console.request import Page, PageRequest
from tollway.operations.errors import ApiError
from tollway.operations.wallet_changes import approved, view_of
from tollway.store import wallet_changes
from tollway.store.wallet_changes import WalletChange


async def pending(request: PageRequest) -> web.Response:
    gateway = request.gateway
    found = await wallet_changes.soonest(
        gateway.database, request.query(OffsetQuery).offset, SHORT_PAGE_SIZE
    )
    return request.render(
        "controls/wallet_changes",
        found=found,
        changes=[(view_of(each), _why_cannot_approve(request, each)) for each in found.items],
        names=await merchant_names(request, (each.merchant_id for each in found.items)),
        rules=gateway.settings.changes,
    )


async def _ask(template: str, request: PageRequest) -> web.Response:
    change = await _find(request)
    return request.render(
        f"controls/{template}",
        change=view_of(change),
        refusal=_why_cannot_approve(request, change),
        names=await merchant_names(request, [change.merchant_id]),
        back=url("/wallet-changes"),
    )


async def _approve(request: PageRequest) -> Outcome:
    changes, token = request.gateway.merchants.wallet_changes, request.signed_in.token
    change = await changes.approve(request.path("id"), request.sender, token)
    if change.approvals_needed:
        then = f"It needs {counted(change.approvals_needed, 'more approval')}."
    elif change.due_at > request.gateway.clock():
        then = f"It applies at {change.due_at:%F %T} UTC, if the new wallet can be paid."
    else:
        then = "It applies as soon as the new wallet is checked on its chain."
    name = await name_of(request, change.merchant_id)
    notice = f"You approved that {name} is paid to {change.wallet}. {then}"
    return Outcome(url("/wallet-changes"), notice)


async def _cancel(request: PageRequest) -> Outcome:
    change = await _find(request)
    await request.gateway.merchants.wallet_changes.cancel(change.id, request.sender)
    name = await name_of(request, change.merchant_id)
    notice = f"The change is cancelled. {name} keeps the wallet {change.old_wallet}."
    return Outcome(url("/wallet-changes"), notice)


async def _find(request: PageRequest) -> WalletChange:
    return await request.gateway.merchants.wallet_changes.get(request.path("id"))


def _why_cannot_approve(request: PageRequest, change: WalletChange) -> str | None:
    """By the admin's name alone. Its token is slow to hash, so only the approval compares that."""
    try:
        approved(change, request.sender, "")
    except ApiError as refusal:
        return refusal.problem.message
    return None


PAGES: Final[dict[str, Page]] = {"/wallet-changes": pending}
FORMS: Final = {
    "/wallet-changes/{id}/approve": Form(partial(_ask, "approve"), _approve),
    "/wallet-changes/{id}/cancel": Form(partial(_ask, "cancel_change"), _cancel),
}
