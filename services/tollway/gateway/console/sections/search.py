"""The search box."""

import re
from typing import Final

from aiohttp import web

from tollway.gateway.console.rendering import url
from tollway.gateway.console.request import Page, PageRequest, redirect
from tollway.store import search
from tollway.store.search import Filter

_PAGE_OF: Final = {"stl": "/settlements", "pay": "/payouts", "ref": "/refunds"}


async def find(request: PageRequest) -> web.Response:
    """Redirects a search for any id, hash, order or payer to the page that shows it."""
    asked = request.http.query.get("q", "")
    text, database = search.canonical_reference(asked), request.gateway.database
    # Other payment services' ids begin the same, and a seller may have one as its reference.
    if match := re.fullmatch(r"(stl|pay|ref)_[0-9a-f]{32}", text):
        return redirect(url(f"{_PAGE_OF[match[1]]}/{text}"))
    if re.fullmatch(r"mer_[0-9a-f]+", text):
        return redirect(url("/settlements", merchantId=text))
    moved = await search.page(database, Filter(tx_hash=text), 2) if text else []
    if len(moved) == 1:
        return redirect(url(f"/settlements/{moved[0].settlement.id}"))
    if moved:
        return redirect(url("/settlements", txHash=text))
    if await search.page(database, Filter(payer=text), 1):
        return redirect(url("/settlements", payer=text))
    is_exact = await search.page(database, Filter(external_id=asked), 1)
    return redirect(url("/settlements", externalId=asked if is_exact else asked.strip()))


PAGES: Final[dict[str, Page]] = {
    "/find": find,
}
