"""The admin API for pending changes of wallet. `PATCH /merchants/{id}` asks for one."""

from tollway.gateway.admin_api.merchants import PageQuery
from tollway.gateway.context import ApiRequest
from tollway.gateway.web.access import bearer
from tollway.gateway.web.http import Access, Routes
from tollway.operations.wallet_changes import Cancelled, PendingChange, PendingPage

routes = Routes("admin")


@routes("GET", "/wallet-changes", Access.ADMIN_READ, query=PageQuery)
async def list_wallet_changes(call: ApiRequest) -> PendingPage:
    """The changes of wallet that are pending."""
    return await call.gateway.merchants.wallet_changes.page(call.query(PageQuery).cursor)


@routes("POST", "/wallet-changes/{id}/approve", Access.ADMIN_WRITE, refusals=(409,))
async def approve_wallet_change(call: ApiRequest) -> PendingChange:
    """Approves a change that another token asked for. It applies once it is due."""
    changes = call.gateway.merchants.wallet_changes
    return await changes.approve(call.path("id"), call.sender, bearer(call.request))


@routes("POST", "/wallet-changes/{id}/cancel", Access.ADMIN_WRITE)
async def cancel_wallet_change(call: ApiRequest) -> Cancelled:
    """Cancels a pending change. The merchant keeps its wallet."""
    return await call.gateway.merchants.wallet_changes.cancel(call.path("id"), call.sender)
