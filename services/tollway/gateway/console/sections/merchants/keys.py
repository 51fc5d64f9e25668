"""A merchant's API keys."""

from typing import Final

from aiohttp import web

from tollway.gateway.console.forms import Form
from tollway.gateway.console.outcomes import Outcome
from tollway.gateway.console.rendering import url
from tollway.gateway.console.request import Page, PageRequest
from tollway.gateway.console.sections.merchants.tabs import merchant_of, render_tab
from tollway.operations.api_keys import NewKey, Rotation
from tollway.saga.merchants import Merchant
from tollway.store import merchants

_COPY_IT: Final = "Copy it now: it is shown once."


async def key_list(request: PageRequest) -> web.Response:
    merchant = await merchant_of(request)
    # Not `ApiKeys.show`, whose lock would wait for a large payout to be made.
    keys = await merchants.keys(request.gateway.database, merchant.id)
    return await render_tab(request, "keys", merchant, keys=keys)


async def ask_to_make(request: PageRequest) -> web.Response:
    return request.render("merchants/make_key", merchant=await merchant_of(request))


async def make(request: PageRequest) -> Outcome:
    merchant = await merchant_of(request)
    new = NewKey(scopes=request.entered.get("scopes", "").split(","))
    made = await request.gateway.api_keys.make(merchant.id, new, request.sender)
    notice = f"{merchant.display_name} has a new API key. {_COPY_IT}"
    return Outcome(_keys_page(merchant), notice, secret=made.api_key)


async def ask_to_rotate(request: PageRequest) -> web.Response:
    return await _ask_about_key(request, "rotate_key")


async def rotate(request: PageRequest) -> Outcome:
    merchant, key_id = await merchant_of(request), request.path("key")
    new = NewKey(replaces=key_id, overlap_seconds=request.form(Rotation).overlap_seconds)
    made = await request.gateway.api_keys.make(merchant.id, new, request.sender)
    notice = f"{merchant.display_name} has a new API key in place of {key_id}. {_COPY_IT}"
    return Outcome(_keys_page(merchant), notice, secret=made.api_key)


async def ask_to_revoke(request: PageRequest) -> web.Response:
    return await _ask_about_key(request, "revoke_key")


async def revoke(request: PageRequest) -> Outcome:
    merchant, key_id = await merchant_of(request), request.path("key")
    await request.gateway.api_keys.revoke(merchant.id, key_id, request.sender)
    return Outcome(_keys_page(merchant), f"The key {key_id} of {merchant.display_name} is revoked.")


async def _ask_about_key(request: PageRequest, template: str) -> web.Response:
    merchant = await merchant_of(request)
    keys = await merchants.keys(request.gateway.database, merchant.id)
    key = next((key for key in keys if key.key_id == request.path("key").lower()), None)
    return request.render(f"merchants/{template}", merchant=merchant, key=key, keys=keys)


def _keys_page(merchant: Merchant) -> str:
    return url(f"/merchants/{merchant.id}/keys")


PAGES: Final[dict[str, Page]] = {"/merchants/{id}/keys": key_list}
FORMS: Final = {
    "/merchants/{id}/keys/new": Form(ask_to_make, make),
    "/merchants/{id}/keys/{key}/rotate": Form(ask_to_rotate, rotate),
    "/merchants/{id}/keys/{key}/revoke": Form(ask_to_revoke, revoke),
}
