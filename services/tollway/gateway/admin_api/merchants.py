"""The admin API for merchants."""

from tollway.gateway.context import ApiRequest
from tollway.gateway.web.access import bearer
from tollway.gateway.web.http import Access, Routes
from tollway.operations.api_keys import KeyList, NewKey
from tollway.operations.json_body import Json
from tollway.operations.merchants import MerchantChange, MerchantPage, MerchantView, NewMerchant
from tollway.operations.owed.explanation import Owed, explain
from tollway.operations.owed.reader import position_of
from tollway.operations.settlements import Journaled

routes = Routes("admin")


class PageQuery(Json):
    cursor: str = ""
    # Words of a name, or an id or wallet or the start of one.
    q: str = ""


@routes("POST", "/merchants", Access.ADMIN_WRITE, status=201, body=NewMerchant)
async def add_merchant(call: ApiRequest) -> MerchantView:
    """Registers a merchant. This reply is the only time that its API key is shown."""
    return await call.gateway.merchants.add(await call.body(NewMerchant), call.sender)


@routes("GET", "/merchants", Access.ADMIN_READ, query=PageQuery)
async def list_merchants(call: ApiRequest) -> MerchantPage:
    """All merchants, or those whose name, id or wallet matches `q`, a page at a time."""
    query = call.query(PageQuery)
    page = await call.gateway.merchants.page(query.cursor, query.q)
    await call.gateway.holds.mark_merchants(page.items)
    return page


@routes("GET", "/merchants/{id}", Access.ADMIN_READ)
async def show_merchant(call: ApiRequest) -> MerchantView:
    """One merchant."""
    view = await call.gateway.merchants.show(call.path("id"))
    await call.gateway.holds.mark_merchants([view])
    return view


@routes("GET", "/merchants/{id}/owed", Access.ADMIN_READ)
async def show_owed(call: ApiRequest) -> Owed:
    """What has not reached the merchant's wallet, where it is, and when it is paid."""
    gateway = call.gateway
    merchant = await gateway.merchants.get(call.path("id"))
    return explain(await position_of(gateway.database, gateway.settings, merchant, gateway.clock()))


@routes("PATCH", "/merchants/{id}", Access.ADMIN_WRITE, body=MerchantChange, refusals=(409,))
async def change_merchant(call: ApiRequest) -> MerchantView:
    """Changes a merchant. A new wallet may have to wait, and then voids the unsent payouts."""
    change, token = await call.body(MerchantChange), bearer(call.request)
    view = await call.gateway.merchants.change(call.path("id"), change, call.sender, token=token)
    call.gateway.authenticator.forget()
    await call.gateway.holds.mark_merchants([view])
    return view


@routes("POST", "/merchants/{id}/payouts", Access.ADMIN_WRITE, status=202)
async def pay_now(call: ApiRequest) -> Journaled:
    """Pays what has accrued, whatever the merchant's policy."""
    return await call.gateway.merchants.pay_now(call.path("id"), call.sender)


@routes("GET", "/merchants/{id}/keys", Access.ADMIN_READ)
async def list_keys(call: ApiRequest) -> KeyList:
    """The ids, scopes and ages of a merchant's keys that still work."""
    return await call.gateway.api_keys.show(call.path("id"))


@routes(
    "POST", "/merchants/{id}/keys", Access.ADMIN_WRITE, status=201, body=NewKey, refusals=(409,)
)
async def rotate_key(call: ApiRequest) -> KeyList:
    """Makes a new key, shown only here. What it replaces works until the overlap ends."""
    return await call.gateway.api_keys.make(call.path("id"), await call.body(NewKey), call.sender)


@routes("DELETE", "/merchants/{id}/keys/{keyId}", Access.ADMIN_WRITE)
async def revoke_key(call: ApiRequest) -> KeyList:
    """Ends a key at once. Payments that it had accepted still settle."""
    return await call.gateway.api_keys.revoke(call.path("id"), call.path("keyId"), call.sender)
