"""Payouts, as the operator or the merchant that they belong to sees them."""

from tollway.gateway.context import ApiRequest
from tollway.operations import payouts


async def list_payouts(call: ApiRequest) -> payouts.PayoutPage:
    """Payouts that match every filter, newest first."""
    return await _payouts(call).page(call.query(payouts.PayoutQuery))


async def show_payout(call: ApiRequest) -> payouts.PayoutView:
    """One payout. The operator gets its journal too."""
    return await _payouts(call).show(call.path("id"))


async def list_members(call: ApiRequest) -> payouts.MemberPage:
    """The settlements that a payout was made of, each with its fees."""
    return await _payouts(call).members(call.path("id"), call.query(payouts.MemberQuery))


def _payouts(call: ApiRequest) -> payouts.Payouts:
    """Returns all payouts for an operator, and only its own for a merchant."""
    gateway, owner = call.gateway, call.authenticated.id if call.authenticated else None
    return payouts.Payouts(gateway.settings, gateway.database, gateway.clock, owner)
