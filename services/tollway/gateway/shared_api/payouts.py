"""Payouts, as the operator or the merchant that they belong to sees them."""

from tollway.gateway.context import ApiRequest
from tollway.operations import payouts


async def list_payouts(call: ApiRequest) -> payouts.PayoutPage:
    """Payouts that match every filter, newest first."""
    page = await _payouts(call).page(call.query(payouts.PayoutQuery))
    await _mark_held(call, page.items)
    return page


async def show_payout(call: ApiRequest) -> payouts.PayoutView:
    """One payout."""
    return await _payouts(call).show(call.path("id"))


async def list_members(call: ApiRequest) -> payouts.MemberPage:
    """The settlements that a payout was made of, each with its fees."""
    return await _payouts(call).members(call.path("id"), call.query(payouts.MemberQuery))


async def _mark_held(call: ApiRequest, views: list[payouts.PayoutView]) -> None:
    if call.authenticated is None:
        await call.gateway.holds.mark_payouts(views)


def _payouts(call: ApiRequest) -> payouts.Payouts:
    """Returns all payouts for an operator, and only its own for a merchant."""
    gateway, owner = call.gateway, call.authenticated.id if call.authenticated else None
    return payouts.Payouts(gateway.settings, gateway.database, gateway.clock, owner)
