"""Adds a merchant, edits one, and pays one now."""

from typing import Final

from aiohttp import web

from tollway.gateway.console.durations import exactly
from tollway.gateway.console.forms import Form
from tollway.gateway.console.outcomes import Outcome
from tollway.gateway.console.rendering import url
from tollway.gateway.console.request import PageRequest
from tollway.gateway.console.sections.merchants.fields import (
    TITLES,
    WAS,
    change_of,
    edits_in,
    fields_of,
    new_merchant,
)
from tollway.gateway.console.sections.merchants.tabs import merchant_of
from tollway.operations.errors import ApiError
from tollway.operations.merchants import DESTINATION
from tollway.operations.owed.explanation import Position, explain, paid_by_pay_now
from tollway.operations.owed.reader import position_of
from tollway.store import wallet_changes


async def ask_to_add(request: PageRequest) -> web.Response:
    return request.render("merchants/add", titles=TITLES)


async def add(request: PageRequest) -> Outcome:
    new = new_merchant(request.entered)
    view = await request.gateway.merchants.add(new, request.sender)
    notice = f"{view.name or view.merchant_id} is added. Copy its API key now: it is shown once."
    return Outcome(url(f"/merchants/{view.merchant_id}/terms"), notice, secret=view.api_key)


async def ask_to_edit(request: PageRequest) -> web.Response:
    view = await request.gateway.merchants.show(request.path("id"))
    current, rules = fields_of(view), request.gateway.settings.changes
    return request.render(
        "merchants/edit",
        view=view,
        titles=TITLES,
        hidden={WAS + name: text for name, text in current.items()},
        # After a refusal, what the operator left alone shows as it is by now.
        entered=current | edits_in(request.entered),
        delay=rules.wallet_delay_seconds and exactly(max(round(rules.wallet_delay_seconds), 1)),
        needs_approval=rules.wallet_needs_approval,
    )


async def edit(request: PageRequest) -> Outcome:
    gateway = request.gateway
    old = await gateway.merchants.show(request.path("id"))
    change = change_of(request.entered, fields_of(old))
    token = request.signed_in.token
    new = await gateway.merchants.change(old.merchant_id, change, request.sender, token=token)
    gateway.authenticator.forget()
    location, name = url(f"/merchants/{new.merchant_id}"), new.name or new.merchant_id
    if new.pending_wallet_change and edits_in(request.entered).keys() & DESTINATION:
        notice = f"{name} is saved, but its change of wallet waits. The old wallet is still paid."
        return Outcome(location, notice, "warn")
    return Outcome(location, f"{name} is saved.")


async def ask_to_pay_now(request: PageRequest) -> web.Response:
    position = await _if_paid_now(request)
    outlook = explain(position)
    return request.render(
        "merchants/pay_now",
        merchant=position.merchant,
        sources=position.sources,
        owed=outlook,
        paid=paid_by_pay_now(outlook, position),
        change=await wallet_changes.of_merchant(request.gateway.database, position.merchant.id),
    )


async def pay_now(request: PageRequest) -> Outcome:
    position = await _if_paid_now(request)
    if not paid_by_pay_now(explain(position), position):
        raise ApiError(409, "nothing_to_pay", "there is no longer anything to pay now")
    merchant = position.merchant
    if any(
        request.entered.get(name) not in (None, getattr(merchant, name)) for name in DESTINATION
    ):
        raise ApiError(409, "merchant_changed", "its wallet has changed since you opened the form")
    await request.gateway.merchants.pay_now(merchant.id, request.sender)
    notice = (
        f"Payment to {merchant.display_name} is asked for. A payout that is due opens in seconds."
    )
    return Outcome(url(f"/merchants/{merchant.id}"), notice)


async def _if_paid_now(request: PageRequest) -> Position:
    gateway, merchant = request.gateway, await merchant_of(request)
    now = gateway.clock()
    return await position_of(gateway.database, gateway.settings, merchant, now, if_paid_now=True)


FORMS: Final = {
    "/merchants/new": Form(ask_to_add, add),
    "/merchants/{id}/edit": Form(ask_to_edit, edit),
    "/merchants/{id}/pay-now": Form(ask_to_pay_now, pay_now),
}
