"""The admin API for payouts."""

from tollway.gateway.context import ApiRequest
from tollway.gateway.shared_api.payouts import list_members, list_payouts
from tollway.gateway.web.http import Access, Routes
from tollway.operations.explanations.reader import ExplainedPayout
from tollway.operations.payouts import MemberQuery, PayoutQuery

routes = Routes("admin")

routes("GET", "/payouts", Access.ADMIN_READ, query=PayoutQuery)(list_payouts)
routes("GET", "/payouts/{id}/members", Access.ADMIN_READ, query=MemberQuery)(list_members)


@routes("GET", "/payouts/{id}", Access.ADMIN_READ)
async def show_payout(call: ApiRequest) -> ExplainedPayout:
    """One payout, with its journal and what holds it."""
    return await call.gateway.cases.show_payout(call.path("id"))
