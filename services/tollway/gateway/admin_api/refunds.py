"""The admin API for refunds and reserves."""

from functools import partial

from tollway.gateway.context import ApiRequest
from tollway.gateway.shared_api import refunds
from tollway.gateway.web.http import Access, Routes
from tollway.operations.explanations.reader import ExplainedRefund
from tollway.operations.refunds import RefundQuery, RefundView
from tollway.operations.reserves import ReserveTarget

routes = Routes("admin")
_reading = partial(routes, "GET", access=Access.ADMIN_READ)
_writing = partial(routes, access=Access.ADMIN_WRITE)

_writing("POST", "/settlements/{id}/refunds", **refunds.MAKING)(refunds.make_refund)
_reading("/settlements/{id}/refunds", refusals=(409,))(refunds.list_payment_refunds)
_reading("/refunds", query=RefundQuery)(refunds.list_refunds)
_writing("POST", "/refunds/{id}/cancel", status=202)(refunds.cancel_refund)
_reading("/merchants/{id}/reserves")(refunds.list_reserves)
_writing("PUT", "/merchants/{id}/reserves/{network}", body=ReserveTarget)(refunds.set_reserve)


@_reading("/refunds/{id}")
async def show_refund(call: ApiRequest) -> ExplainedRefund:
    """One refund, with its journal and what holds it."""
    return await call.gateway.cases.show_refund(call.path("id"))


@_writing("POST", "/refunds/{id}/retry", status=202)
async def retry_refund(call: ApiRequest) -> RefundView:
    """Tries a failed refund's transfer again now."""
    return await call.gateway.refunds().retry(call.path("id"), call.sender)
