"""A merchant's refunds and reserves. Another merchant's give a 404."""

from functools import partial

from tollway.gateway.shared_api import refunds
from tollway.gateway.web.http import MERCHANT_PREFIXES, Access, Routes
from tollway.operations.refunds import RefundQuery
from tollway.operations.reserves import ReserveTarget
from tollway.operations.scopes import Scope

routes = Routes("seller")
_reading = partial(routes, "GET", access=Access.MERCHANT, under=MERCHANT_PREFIXES, scope=Scope.READ)
_refunding = partial(routes, access=Access.MERCHANT, under=MERCHANT_PREFIXES, scope=Scope.REFUND)

_refunding("POST", "/settlements/{id}/refunds", **refunds.MAKING)(refunds.make_refund)
_reading("/settlements/{id}/refunds", refusals=(409,))(refunds.list_payment_refunds)
_reading("/refunds", query=RefundQuery)(refunds.list_refunds)
_reading("/refunds/{id}")(refunds.show_refund)
_refunding("POST", "/refunds/{id}/cancel", status=202, refusals=(409,))(refunds.cancel_refund)
_reading("/reserves")(refunds.list_reserves)
_refunding("PUT", "/reserves/{network}", body=ReserveTarget)(refunds.set_reserve)
