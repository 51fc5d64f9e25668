"""What all of one merchant's pages have in common."""

from aiohttp import web

from tollway.gateway.console.request import PageRequest
from tollway.operations.lookups import find_merchant
from tollway.operations.restrictions import restrictions_of
from tollway.saga.merchants import Merchant


async def merchant_of(request: PageRequest) -> Merchant:
    return await find_merchant(request.gateway.database, request.path("id"))


async def render_tab(
    request: PageRequest, template: str, merchant: Merchant, status: int = 200, **values: object
) -> web.Response:
    """Renders a template that extends merchants/tab.html."""
    database, settings = request.gateway.database, request.gateway.settings
    return request.render(
        f"merchants/{template}",
        status,
        merchant=merchant,
        restrictions=(await restrictions_of(database, settings, [merchant]))[merchant.id],
        **values,
    )
