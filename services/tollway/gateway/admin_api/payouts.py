"""The admin API for payouts."""

from tollway.gateway.web.http import Access, ApiRequest, Routes
from tollway.operations.payouts import (
    MemberPage,
    MemberQuery,
    PayoutPage,
    PayoutQuery,
    Payouts,
    PayoutView,
)

routes = Routes("admin")


@routes("GET", "/payouts", Access.ADMIN_READ, query=PayoutQuery)
async def list_payouts(call: ApiRequest) -> PayoutPage:
    """Payouts that match every filter, newest first."""
    return await _payouts(call).page(call.query(PayoutQuery))


@routes("GET", "/payouts/{id}", Access.ADMIN_READ)
async def show_payout(call: ApiRequest) -> PayoutView:
    """One payout. The operator gets its journal too."""
    return await _payouts(call).show(call.path("id"))


@routes("GET", "/payouts/{id}/members", Access.ADMIN_READ, query=MemberQuery)
async def list_members(call: ApiRequest) -> MemberPage:
    """The settlements that a payout was made of, each with its fees."""
    return await _payouts(call).members(call.path("id"), call.query(MemberQuery))


def _payouts(call: ApiRequest) -> Payouts:
    """The seller API has these routes too, where the caller is a merchant."""
    gateway, owner = call.gateway, call.authenticated.id if call.authenticated else None
    return Payouts(gateway.settings, gateway.database, gateway.clock, owner)
