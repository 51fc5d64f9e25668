"""The lists of settlements, payouts and refunds."""

from typing import Final

from aiohttp import web

from tollway.gateway.console.request import Page, PageRequest
from tollway.messages.steps import Step
from tollway.operations.errors import ApiError
from tollway.operations.filters import ERRORS, PROTOCOLS, Query
from tollway.operations.refunds import RefundQuery, Refunds
from tollway.saga.table import State, Status
from tollway.store import payouts
from tollway.store.payouts import PayoutFilter
from tollway.store.search import CLOSED

MAX_PAYOUTS: Final = 100
_OPEN: Final = frozenset(State) - CLOSED


async def settlements(request: PageRequest) -> web.Response:
    choices = {"statuses": Status, "steps": Step, "errors": ERRORS, "protocols": PROTOCOLS}
    try:
        query = request.query(Query)
        found, cursor = await request.gateway.settlements.search(query, query.limit)
    except ApiError as error:
        problem = error.problem.message
        return request.render(
            "lists/settlements", 400, found=[], cursor=None, problem=problem, **choices
        )
    return request.render(
        "lists/settlements", 200, found=found, cursor=cursor, problem=None, **choices
    )


async def payout_list(request: PageRequest) -> web.Response:
    database = request.gateway.database
    unfinished = await payouts.page(database, PayoutFilter(states=_OPEN), MAX_PAYOUTS)
    newest = await payouts.page(database, PayoutFilter(), MAX_PAYOUTS)
    closed = [payout for payout in newest if payout.state in CLOSED]
    return request.render("lists/payouts", unfinished=unfinished, closed=closed, most=MAX_PAYOUTS)


async def refund_list(request: PageRequest) -> web.Response:
    return request.render(
        "lists/refunds",
        page=await Refunds(
            request.gateway.settings, request.gateway.database, request.gateway.clock
        ).page(request.query(RefundQuery)),
    )


PAGES: Final[dict[str, Page]] = {
    "/settlements": settlements,
    "/payouts": payout_list,
    "/refunds": refund_list,
}
