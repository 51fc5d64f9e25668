"""A merchant's balances, reserves and statement."""

from typing import Final

from aiohttp import web

from tollway.gateway.console.forms import Form
from tollway.gateway.console.outcomes import Outcome
from tollway.gateway.console.rendering import url
from tollway.gateway.console.request import Page, PageRequest
from tollway.gateway.console.sections.merchants.tabs import merchant_of, render_tab
from tollway.gateway.web.downloads import as_attachment, download, format_of
from tollway.operations import statements
from tollway.operations.amounts import parse_usdc, usdc
from tollway.operations.errors import ApiError, bad_request
from tollway.operations.lookups import find_network
from tollway.operations.reserves import ReserveTarget
from tollway.operations.statements import Period
from tollway.saga.fees import MAX_AMOUNT


async def balances(request: PageRequest, problem: str | None = None) -> web.Response:
    merchant = await merchant_of(request)
    return await render_tab(
        request,
        "balances",
        merchant,
        400 if problem else 200,
        balance=await statements.balance(request.gateway.database, merchant.id),
        reserves=(await request.gateway.reserves.show(merchant.id)).items,
        problem=problem,
    )


async def statement(request: PageRequest) -> web.StreamResponse:
    merchant, database = await merchant_of(request), request.gateway.database
    try:
        period = request.query(Period)
        format = format_of(request.http, period.format)
        heading = await statements.heading(database, merchant.id, period)
    except ApiError as error:
        return await balances(request, error.problem.message)
    chunks = (statements.as_csv if format == "csv" else statements.as_json)(database, heading)
    name = f"statement-{merchant.id}-{heading.until:%F}"
    return await download(request.http, name, format, chunks, as_attachment(name, format))


async def ask_for_reserve(request: PageRequest) -> web.Response:
    merchant = await merchant_of(request)
    network = find_network("network", request.path("network"), request.gateway.settings.networks)
    reserves = (await request.gateway.reserves.show(merchant.id)).items
    reserve = next(each for each in reserves if each.network == network.id)
    return request.render("merchants/reserve", merchant=merchant, reserve=reserve)


async def set_reserve(request: PageRequest) -> Outcome:
    merchant = await merchant_of(request)
    network = find_network("network", request.path("network"), request.gateway.settings.networks)
    target = parse_usdc("Target", request.entered.get("target", ""), network.decimals)
    if target > MAX_AMOUNT:
        raise bad_request(f"Target: expected at most {usdc(MAX_AMOUNT, network.decimals)} USDC")
    await request.gateway.reserves.keep(
        merchant.id, network.id, ReserveTarget(target), request.sender
    )
    amount = f"a reserve of {usdc(target, network.decimals)} USDC" if target else "no reserve"
    notice = f"{merchant.display_name} is to keep {amount} on {network.name}."
    return Outcome(url(f"/merchants/{merchant.id}/balances"), notice)


PAGES: Final[dict[str, Page]] = {
    "/merchants/{id}/balances": balances,
    "/merchants/{id}/statement": statement,
}
FORMS: Final = {"/merchants/{id}/reserves/{network}": Form(ask_for_reserve, set_reserve)}
