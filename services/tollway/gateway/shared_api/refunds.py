"""Refunds and reserves, as the operator or the merchant that they belong to sees them."""

from typing import Any, Final

from tollway.gateway.context import ApiRequest
from tollway.gateway.protocols import idempotency
from tollway.operations.refunds import NewRefund, RefundPage, RefundQuery, Refunds, RefundView
from tollway.operations.reserves import ReserveList, Reserves, ReserveTarget, ReserveView

# The details of the route of `make_refund`.
MAKING: Final[dict[str, Any]] = {
    "status": 201,
    "body": NewRefund,
    "refusals": (409,),
    "strict": True,
    "reads": (
        (idempotency.HEADER, "The caller's own name for one refund: a repeat gets the same."),
    ),
}


async def make_refund(call: ApiRequest) -> RefundView:
    """Refunds a part of a payment or all of it. A repeat with its `Idempotency-Key` is harmless."""
    key = idempotency.read_key(call.request.headers.getall(idempotency.HEADER, ()))
    return await refunds_for(call).make(
        call.path("id"), await call.body(NewRefund), key, call.sender
    )


async def list_payment_refunds(call: ApiRequest) -> RefundPage:
    """All the refunds of one payment, newest first."""
    return await refunds_for(call).of_payment(call.path("id"))


async def list_refunds(call: ApiRequest) -> RefundPage:
    """Refunds that match every filter, newest first."""
    return await refunds_for(call).page(call.query(RefundQuery))


async def show_refund(call: ApiRequest) -> RefundView:
    """One refund."""
    return await refunds_for(call).show(call.path("id"))


async def cancel_refund(call: ApiRequest) -> RefundView:
    """Stops a refund that is not signed yet. Its money is the merchant's again."""
    return await refunds_for(call).cancel(call.path("id"), call.sender)


async def list_reserves(call: ApiRequest) -> ReserveList:
    """For each network, what is kept for refunds and what they still lack."""
    return await _reserves(call).show(_merchant_id(call))


async def set_reserve(call: ApiRequest) -> ReserveView:
    """Sets how much is kept back from sales for refunds. A surplus is paid out."""
    new = await call.body(ReserveTarget)
    return await _reserves(call).keep(_merchant_id(call), call.path("network"), new, call.sender)


def refunds_for(call: ApiRequest) -> Refunds:
    """Returns all refunds for an operator, and only its own for a merchant."""
    gateway, owner = call.gateway, call.authenticated.id if call.authenticated else None
    return Refunds(gateway.settings, gateway.database, gateway.clock, owner)


def _reserves(call: ApiRequest) -> Reserves:
    return Reserves(call.gateway.settings, call.gateway.database, call.gateway.clock)


def _merchant_id(call: ApiRequest) -> str:
    return call.authenticated.id if call.authenticated else call.path("id")
