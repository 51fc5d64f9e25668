"""The admin API for settlements."""

from tollway.gateway.context import ApiRequest
from tollway.gateway.web.http import Access, Routes
from tollway.operations.explanations.reader import ExplainedSettlement
from tollway.operations.filters import Criteria, Query
from tollway.operations.settlements import BulkRetry, Counts, Journaled, Retried, SettlementPage
from tollway.saga.signals import SignalKind

routes = Routes("admin")


@routes("GET", "/settlements", Access.ADMIN_READ, query=Query)
async def list_settlements(call: ApiRequest) -> SettlementPage:
    """Settlements that match every filter, newest first."""
    page = await call.gateway.settlements.page(call.query(Query))
    await call.gateway.holds.mark_settlements(page.items)
    return page


@routes("GET", "/settlements/counts", Access.ADMIN_READ, query=Criteria)
async def count_settlements(call: ApiRequest) -> Counts:
    """How many settlements match every filter, by status and by error code."""
    return await call.gateway.settlements.counts(call.query(Criteria))


@routes("POST", "/settlements/retry", Access.ADMIN_WRITE, status=202, body=BulkRetry)
async def retry_settlements(call: ApiRequest) -> Retried:
    """Retries every match that has failed and can be resumed. A dry run only lists them."""
    return await call.gateway.settlements.retry_all(await call.body(BulkRetry), call.sender)


@routes("GET", "/settlements/{id}", Access.ADMIN_READ)
async def show_settlement(call: ApiRequest) -> ExplainedSettlement:
    """One settlement, by its id or any of its hashes, with its journal and transactions."""
    return await call.gateway.cases.show_settlement(call.path("id"))


@routes("POST", "/settlements/{id}/retry", Access.ADMIN_WRITE, status=202)
async def retry(call: ApiRequest) -> Journaled:
    """Resumes a settlement at the step that failed."""
    return await call.gateway.settlements.signal(call.path("id"), SignalKind.RETRY, call.sender)


@routes("POST", "/settlements/{id}/refund", Access.ADMIN_WRITE, status=202)
async def refund(call: ApiRequest) -> Journaled:
    """Returns the gross amount to the payer, unless a payout that is already signed lands."""
    return await call.gateway.settlements.signal(call.path("id"), SignalKind.REFUND, call.sender)


@routes("POST", "/settlements/{id}/cancel", Access.ADMIN_WRITE, status=202)
async def cancel(call: ApiRequest) -> Journaled:
    """Stops a payment whose pull is not signed yet, or a withdrawal of fees that cannot land."""
    return await call.gateway.settlements.signal(call.path("id"), SignalKind.CANCEL, call.sender)
