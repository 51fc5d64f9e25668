"""The deny list."""

from functools import partial
from typing import Final

from aiohttp import web

from tollway.gateway.console.control_forms import reason_of, shown_in, stopped
from tollway.gateway.console.forms import Form
from tollway.gateway.console.outcomes import Outcome
from tollway.gateway.console.paging import SHORT_PAGE_SIZE, OffsetQuery
from tollway.gateway.console.rendering import url
from tollway.gateway.console.request import Page, PageRequest, redirect
from tollway.operations.controls import Why
from tollway.operations.errors import ApiError
from tollway.operations.hold_views import late_views
from tollway.store import controls, holds
from tollway.store.controls import Kind

# Of the merchants that are paid to one address.
MAX_MERCHANTS: Final = 5


class _Search(OffsetQuery):
    q: str = ""


async def deny_list(request: PageRequest) -> web.Response:
    gateway, search = request.gateway, request.query(_Search)
    return request.render(
        "controls/denied",
        found=await controls.denied(gateway.database, search.q, search.offset, SHORT_PAGE_SIZE),
        text=search.q,
        covering=await gateway.controls.covering(search.q),
        holds_money=gateway.settings.holds.deny_list,
    )


async def choose_address(request: PageRequest) -> web.Response:
    """Asks for the address alone, so that the next page can say what denying it would do."""
    if not (typed := request.http.query.get("address", "").strip()):
        return request.render("controls/new_denial")
    try:
        address = await request.gateway.controls.subject(Kind.ADDRESS, typed)
    except ApiError as error:
        return request.render("controls/new_denial", error.status, problem=error.problem.message)
    return redirect(url(f"/denied/{address}/deny"))


async def _about_address(template: str, request: PageRequest) -> web.Response:
    gateway, database = request.gateway, request.gateway.database
    address = await gateway.controls.subject(Kind.ADDRESS, request.path("address"))
    return request.render(
        f"controls/{template}",
        address=address,
        denial=await controls.get(database, Kind.ADDRESS, address),
        covering=await gateway.controls.covering(address),
        merchants=await controls.merchants_paid_to(database, address, MAX_MERCHANTS),
        holds_money=gateway.settings.holds.deny_list,
        kept=(await gateway.hold_review.kept({address: holds.Kind.ADDRESS}))[address],
        too_late=late_views(await gateway.controls.late_for(database, address)) or [],
    )


async def _deny(request: PageRequest) -> Outcome:
    address, reason = request.path("address"), reason_of(request, Why).reason
    bar = request.gateway.controls.bar
    denied = await bar(Kind.ADDRESS, address, request.sender, reason, shown=shown_in(request))
    notice = f"{denied.subject} is denied. {denied.message}"
    return stopped(request, url(f"/denied/{denied.subject}"), notice, denied.too_late)


async def _allow(request: PageRequest) -> Outcome:
    address, lift = request.path("address"), request.gateway.controls.lift
    allowed = await lift(Kind.ADDRESS, address, request.sender, shown=shown_in(request))
    return Outcome(url("/denied"), f"{allowed.subject} is no longer on the deny list.")


PAGES: Final[dict[str, Page]] = {
    "/denied": deny_list,
    "/denied/new": choose_address,
    "/denied/{address}": partial(_about_address, "address"),
}
FORMS: Final = {
    "/denied/{address}/deny": Form(partial(_about_address, "deny"), _deny),
    "/denied/{address}/allow": Form(partial(_about_address, "allow"), _allow),
}
