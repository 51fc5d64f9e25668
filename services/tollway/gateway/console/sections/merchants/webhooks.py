"""A merchant's webhook endpoints, and what was sent to each."""

from typing import Final

from aiohttp import web
from msgspec.structs import replace

from tollway.gateway.console.forms import Form
from tollway.gateway.console.outcomes import Outcome
from tollway.gateway.console.paging import PAGE_SIZE
from tollway.gateway.console.rendering import counted, url
from tollway.gateway.console.request import Page, PageRequest
from tollway.gateway.console.sections.merchants.tabs import merchant_of, render_tab
from tollway.operations.errors import ApiError
from tollway.operations.webhooks import DeliveryQuery, DeliveryView, Endpoints
from tollway.saga.changes import EventType
from tollway.saga.merchants import Merchant
from tollway.store.deliveries import DeliveryStatus


async def endpoint_list(request: PageRequest) -> web.Response:
    merchant = await merchant_of(request)
    endpoints = request.gateway.endpoints(merchant, request.sender)
    rows = [
        (
            endpoint,
            await _newest(endpoints, endpoint.endpoint_id),
            await _newest(endpoints, endpoint.endpoint_id, DeliveryStatus.FAILED),
        )
        for endpoint in (await endpoints.list_all()).items
    ]
    return await render_tab(request, "webhooks", merchant, rows=rows, all_types=len(EventType))


async def delivery_list(request: PageRequest) -> web.Response:
    merchant, id = await merchant_of(request), request.path("endpoint")
    endpoints = request.gateway.endpoints(merchant, request.sender)
    return await render_tab(
        request,
        "deliveries",
        merchant,
        endpoint=await endpoints.show(id),
        page=await endpoints.deliveries(id, replace(request.query(DeliveryQuery), limit=PAGE_SIZE)),
        has_failed=bool(await _newest(endpoints, id, DeliveryStatus.FAILED)),
    )


async def ask_to_resend(request: PageRequest) -> web.Response:
    merchant, id = await merchant_of(request), request.path("endpoint")
    endpoints = request.gateway.endpoints(merchant, request.sender)
    return request.render(
        "merchants/resend",
        merchant=merchant,
        endpoint=await endpoints.show(id),
        event_id=request.http.match_info.get("event"),
        has_failed=bool(await _newest(endpoints, id, DeliveryStatus.FAILED)),
    )


async def resend_one(request: PageRequest) -> Outcome:
    merchant, event_id = await merchant_of(request), request.path("event")
    await request.gateway.endpoints(merchant, request.sender).replay_one(
        request.path("endpoint"), event_id
    )
    notice = f"The event {event_id} will be sent to {merchant.display_name} again."
    return Outcome(_deliveries_page(request, merchant), notice)


async def resend_failed(request: PageRequest) -> Outcome:
    merchant, id = await merchant_of(request), request.path("endpoint")
    endpoints = request.gateway.endpoints(merchant, request.sender)
    if not await _newest(endpoints, id, DeliveryStatus.FAILED):
        raise ApiError(409, "nothing_failed", "there is no failed delivery left")
    done = await endpoints.replay_failed(id)
    notice = (
        f"{counted(done.replayed, 'failed event')} will be sent to {merchant.display_name} again."
    )
    notice += " More may be left: repeat this." * done.more
    return Outcome(_deliveries_page(request, merchant), notice)


async def _newest(endpoints: Endpoints, id: str, status: str | None = None) -> DeliveryView | None:
    page = await endpoints.deliveries(id, DeliveryQuery(status=status, limit=1))
    return next(iter(page.items), None)


def _deliveries_page(request: PageRequest, merchant: Merchant) -> str:
    return url(f"/merchants/{merchant.id}/webhooks/{request.path('endpoint')}")


PAGES: Final[dict[str, Page]] = {
    "/merchants/{id}/webhooks": endpoint_list,
    "/merchants/{id}/webhooks/{endpoint}": delivery_list,
}
FORMS: Final = {
    "/merchants/{id}/webhooks/{endpoint}/resend": Form(ask_to_resend, resend_failed),
    "/merchants/{id}/webhooks/{endpoint}/events/{event}/resend": Form(ask_to_resend, resend_one),
}
