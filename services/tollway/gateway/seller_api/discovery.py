"""The Bazaar catalogue. It is one for the whole facilitator, under whichever URL it is asked."""

from datetime import datetime
from typing import Annotated, Any, Final

from msgspec import Meta, convert, field
from msgspec.structs import asdict

from tollway.gateway.context import ApiRequest
from tollway.gateway.web.http import MERCHANT_PREFIXES, Access, Routes
from tollway.operations.json_body import Json
from tollway.operations.parsing import named_network

routes = Routes("seller")

MAX_PAGE: Final = 100

Text = Annotated[str, Meta(max_length=200)]
Offset = Annotated[int, Meta(ge=0, le=10**9)]


class Filters(Json, kw_only=True):
    type: Text | None = None
    pay_to: Text | None = None
    scheme: Text | None = None
    network: Text | None = None
    extensions: Text | None = None
    # More than a page holds gives a full page.
    limit: Annotated[int, Meta(ge=1)] = 20


class ListQuery(Filters, kw_only=True):
    offset: Offset = 0


class SearchQuery(Filters, kw_only=True):
    query: Text
    cursor: Offset = 0


class Resource(Json, kw_only=True):
    resource: str
    type: str
    x402_version: int = field(name="x402Version")
    accepts: list[dict[str, Any]]
    last_updated: datetime
    description: str | None = None
    mime_type: str | None = None
    service_name: str | None = None
    tags: list[str] | None = None
    extensions: dict[str, Any] | None = None


class Pagination(Json):
    limit: int
    offset: int
    total: int


class Resources(Json, kw_only=True):
    x402_version: int = field(name="x402Version")
    items: list[Resource]
    pagination: Pagination


class SearchPagination(Json):
    limit: int
    cursor: str | None


class Matches(Json, kw_only=True):
    x402_version: int = field(name="x402Version")
    resources: list[Resource]
    partial_results: bool
    pagination: SearchPagination


@routes("GET", "/discovery/resources", Access.PUBLIC, under=MERCHANT_PREFIXES, query=ListQuery)
async def resources(call: ApiRequest) -> Resources:
    """Resources that have been paid for, of the merchants that opted in."""
    query = call.query(ListQuery)
    items, page = await _find(call, query, query.offset, [])
    return Resources(x402_version=2, items=items, pagination=page)


@routes("GET", "/discovery/search", Access.PUBLIC, under=MERCHANT_PREFIXES, query=SearchQuery)
async def search(call: ApiRequest) -> Matches:
    """Those whose address, description, name or tags hold every word of the query."""
    query = call.query(SearchQuery)
    items, page = await _find(call, query, query.cursor, query.query.casefold().split())
    more = (end := page.offset + page.limit) < page.total
    return Matches(
        x402_version=2,
        resources=items,
        partial_results=more,
        pagination=SearchPagination(limit=page.limit, cursor=str(end) if more else None),
    )


async def _find(
    call: ApiRequest, filters: Filters, offset: int, words: list[str]
) -> tuple[list[Resource], Pagination]:
    wanted, limit = asdict(filters) | {"words": words}, min(filters.limit, MAX_PAGE)
    if network := named_network(filters.network or "", call.gateway.settings.networks):
        wanted["network"] = network.id
    rows, total = await call.gateway.catalogue.find(wanted, limit, offset)
    items = [
        convert(listing | {"accepts": [*accepts.values()], "lastUpdated": updated_at}, Resource)
        for listing, accepts, updated_at in rows
    ]
    return items, Pagination(limit=limit, offset=offset, total=total)
