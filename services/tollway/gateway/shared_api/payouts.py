"""Payouts, as the operator or the merchant that they belong to sees them."""

from tollway.gateway.context import ApiRequest
from tollway.operations import payouts


async def list_payouts(call: ApiRequest) -> payouts.PayoutPage:
    """Payouts that match every filter, newest first."""
    page = await call.gateway.payouts(call.owner).page(call.query(payouts.PayoutQuery))
    await _mark_held(call, page.items)
    return page


async def show_payout(call: ApiRequest) -> payouts.PayoutView:
    """One payout."""
    return await call.gateway.payouts(call.owner).show(call.path("id"))


async def list_members(call: ApiRequest) -> payouts.MemberPage:
    """The settlements that a payout was made of, each with its fees."""
    return await call.gateway.payouts(call.owner).members(
        call.path("id"), call.query(payouts.MemberQuery)
    )


async def _mark_held(call: ApiRequest, views: list[payouts.PayoutView]) -> None:
    if call.authenticated is None:
        await call.gateway.holds.mark_payouts(views)
