"""The monthly reports. A page shows what is stored, and only a form adds a month up."""

from typing import Annotated, Final

from aiohttp import web
from msgspec import Meta

from tollway.gateway.console.forms import Form
from tollway.gateway.console.outcomes import Outcome
from tollway.gateway.console.paging import MAX_OFFSET, PAGE_SIZE
from tollway.gateway.console.rendering import url
from tollway.gateway.console.request import Page, PageRequest
from tollway.gateway.web.downloads import as_attachment, download
from tollway.operations import series
from tollway.operations.errors import ApiError
from tollway.operations.json_body import Json
from tollway.operations.reports import formats, stored
from tollway.operations.reports.months import Month
from tollway.operations.reports.turns import free_turn


class MonthQuery(Json, forbid_unknown_fields=True):
    page: Annotated[int, Meta(ge=1, le=MAX_OFFSET // PAGE_SIZE)] = 1


async def months(request: PageRequest) -> web.Response:
    now = request.gateway.clock()
    found = await stored.months(request.gateway.database, now)
    return request.render("reports/months", months=list(found.items()))


async def month(request: PageRequest) -> web.Response:
    database, asked = request.gateway.database, await _month_of(request)
    page = request.query(MonthQuery).page
    skipped = (page - 1) * PAGE_SIZE
    report = await stored.find(database, asked)
    count, merchants = (
        await stored.merchants(database, report, skipped, PAGE_SIZE) if report else (0, [])
    )
    reach, so_far = await series.by_network(database, asked.since, asked.until)
    return request.render(
        "reports/month",
        month=asked,
        report=report,
        can_close=asked in await stored.closable(database, asked, request.gateway.clock()),
        reach=reach,
        so_far=list(so_far.items()),
        merchants=merchants,
        count=count,
        skipped=skipped,
        following={"page": page + 1} if skipped + len(merchants) < count else None,
    )


async def as_file(request: PageRequest) -> web.StreamResponse:
    """Gives the report that the page shows. A link must not close a month, as the API's does."""
    database, asked = request.gateway.database, await _month_of(request)
    if (report := await stored.find(database, asked)) is None:
        raise ApiError(404, "not_found", f"{asked} has not been added up yet")
    name, format = f"report-{asked}", request.http.path.rpartition(".")[2]
    whole = stored.whole(database, report)
    chunks = formats.as_csv(whole) if format == "csv" else formats.as_json(whole)
    return await download(request.http, name, format, chunks, as_attachment(name, format))


async def ask_to_add_up(request: PageRequest) -> web.Response:
    database, asked = request.gateway.database, await _month_of(request)
    return request.render(
        "reports/add_up",
        month=asked,
        report=await stored.find(database, asked),
        closing=await stored.closable(database, asked, request.gateway.clock()),
    )


async def add_up(request: PageRequest) -> Outcome:
    gateway, asked = request.gateway, await _month_of(request)
    closing = await stored.closable(gateway.database, asked, gateway.clock())
    if closing and await request.field("closing") != str(closing[-1]):
        raise ApiError(409, "conflict", f"this would now close {closing[-1]}: confirm that too")
    async with free_turn():
        made = await stored.make(gateway.database, gateway.settings.networks, asked, request.sender)
    location = url(f"/reports/{asked}")
    if made.why_open:
        notice = f"{asked} is added up, and stays open: {made.why_open}."
        return Outcome(location, notice, "warn" if asked in closing else "good")
    if not made.ties:
        return Outcome(location, f"{asked} is closed, and does not tie to the treasuries.", "warn")
    return Outcome(location, f"{asked} is closed.")


async def _month_of(request: PageRequest) -> Month:
    asked, now = Month.parse(request.path("month")), request.gateway.clock()
    if asked not in await stored.months(request.gateway.database, now):
        why = "has not begun" if asked.since > now else "is from before the books began"
        raise ApiError(404, "not_found", f"{asked} {why}")
    return asked


PAGES: Final[dict[str, Page]] = {
    "/reports": months,
    "/reports/{month}": month,
    "/reports/{month}/report.csv": as_file,
    "/reports/{month}/report.json": as_file,
}
FORMS: Final[dict[str, Form]] = {"/reports/{month}/add-up": Form(ask_to_add_up, add_up)}
