"""Refunds and reserves, as the operator or the merchant that they belong to sees them."""

from typing import Any, Final

from tollway.gateway.context import ApiRequest
from tollway.gateway.protocols import idempotency
from tollway.operations.refunds import NewRefund, RefundPage, RefundQuery, RefundView
from tollway.operations.reserves import ReserveList, ReserveTarget, ReserveView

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
    return await call.gateway.refunds(call.owner).make(
        call.path("id"), await call.body(NewRefund), key, call.sender
    )


async def list_payment_refunds(call: ApiRequest) -> RefundPage:
    """All the refunds of one payment, newest first."""
    return await call.gateway.refunds(call.owner).of_payment(call.path("id"))


async def list_refunds(call: ApiRequest) -> RefundPage:
    """Refunds that match every filter, newest first."""
    return await call.gateway.refunds(call.owner).page(call.query(RefundQuery))


async def show_refund(call: ApiRequest) -> RefundView:
    """One refund."""
    return await call.gateway.refunds(call.owner).show(call.path("id"))


async def cancel_refund(call: ApiRequest) -> RefundView:
    """Stops a refund that is not signed yet. Its money is the merchant's again."""
    return await call.gateway.refunds(call.owner).cancel(call.path("id"), call.sender)


async def list_reserves(call: ApiRequest) -> ReserveList:
    """For each network, what is kept for refunds and what they still lack."""
    return await call.gateway.reserves.show(_merchant_id(call))


async def set_reserve(call: ApiRequest) -> ReserveView:
    """Sets how much is kept back from sales for refunds. A surplus is paid out."""
    new = await call.body(ReserveTarget)
    return await call.gateway.reserves.keep(
        _merchant_id(call), call.path("network"), new, call.sender
    )


def _merchant_id(call: ApiRequest) -> str:
    return call.authenticated.id if call.authenticated else call.path("id")
