"""The search box."""

from typing import Final

from aiohttp import web

from tollway.gateway.console.rendering import url
from tollway.gateway.console.request import Page, PageRequest, redirect
from tollway.operations.finder import Finder, Kind, Match
from tollway.operations.merchant_search import MIN_PREFIX_CHARACTERS


async def find(request: PageRequest) -> web.Response:
    """Goes to the only match, or offers a choice, or says what can be searched."""
    gateway = request.gateway
    finder = Finder(gateway.settings, gateway.database, gateway.merchants.search)
    found = await finder.find(request.http.query.get("q", ""))
    if len(found.items) == 1:
        return redirect(_page_of(found.items[0]))
    return request.render("search", found=found, page_of=_page_of, shortest=MIN_PREFIX_CHARACTERS)


def _page_of(match: Match) -> str:
    match match.kind:
        case Kind.TRANSACTION:
            return url("/settlements", txHash=match.key)
        case Kind.PAYER:
            return url("/settlements", payer=match.key)
        case Kind.ORDER:
            return url("/settlements", externalId=match.key)
        case Kind.CHANNEL_PAYER:
            return url("/channels", payer=match.key)
        case Kind.WALLET_CHANGE:
            return url("/wallet-changes")
    return url(f"/{match.kind}s/{match.key}")


PAGES: Final[dict[str, Page]] = {"/find": find}
