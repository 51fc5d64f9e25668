"""Where a merchant is paid, and how it stops a change of that."""

from msgspec.structs import replace

from tollway.gateway.context import ApiRequest
from tollway.gateway.web.http import MERCHANT_PREFIXES, Access, Routes
from tollway.operations.json_body import Json
from tollway.operations.scopes import Scope
from tollway.operations.wallet_changes import Cancelled, CancelToken, PendingChange

routes = Routes("seller")


class OwnMerchant(Json):
    merchant_id: str
    wallet: str
    network: str
    pending_wallet_change: PendingChange | None = None


@routes("GET", "/merchant", Access.MERCHANT, under=MERCHANT_PREFIXES, scope=Scope.READ)
async def show_merchant(call: ApiRequest) -> OwnMerchant:
    """The merchant's wallet, and any change of it that is pending."""
    view = await call.gateway.merchants.show(call.merchant.id)
    if pending := view.pending_wallet_change:
        pending = replace(pending, requested_by=None, approved_by=())
    return OwnMerchant(view.merchant_id, view.wallet, view.network, pending)


@routes(
    "POST", "/wallet-changes/{id}/cancel", Access.MERCHANT, under=MERCHANT_PREFIXES, scope=Scope.ALL
)
async def cancel_wallet_change(call: ApiRequest) -> Cancelled:
    """Cancels a pending change of the merchant's wallet."""
    changes = call.gateway.merchants.wallet_changes
    return await changes.cancel(call.path("id"), call.sender, merchant_id=call.merchant.id)


@routes("POST", "/wallet-changes/cancel", Access.PUBLIC, body=CancelToken, refusals=(404,))
async def cancel_with_token(call: ApiRequest) -> Cancelled:
    """Cancels the change whose webhook held this token, even if the merchant has lost its key."""
    token = (await call.body(CancelToken)).cancel_token.strip()
    return await call.gateway.merchants.wallet_changes.cancel_with_token(token)
