"""The forms that retry, refund and cancel. Each says beforehand if it cannot be done."""

from functools import partial
from typing import Final

from aiohttp import web
from msgspec import Struct

from tollway.gateway.console.forms import Form
from tollway.gateway.console.outcomes import Outcome
from tollway.gateway.console.rendering import path_of, short, url
from tollway.gateway.console.request import PageRequest
from tollway.operations.amounts import parse_usdc, usdc
from tollway.operations.errors import ApiError, bad_request
from tollway.operations.explanations.case import Case
from tollway.operations.explanations.explanation import explain
from tollway.operations.explanations.remedies import (
    Remedy,
    has_refundable_members,
    refundable,
    why_not,
)
from tollway.operations.refunds import MAX_REASON_LENGTH, NewRefund, checked_key
from tollway.saga.signals import SignalKind

_ASKED: Final = {
    SignalKind.RETRY: "A retry of {} is asked for.",
    SignalKind.REFUND: "A refund of all of {} is asked for.",
    SignalKind.CANCEL: "A cancel of {} is asked for.",
}


class PartialRefund(Struct):
    amount: str = ""
    reason: str = ""
    # The sum of the refunds that the form showed. Another tab or the merchant may have made more.
    refunded: int | None = None


async def _ask(remedy: Remedy, request: PageRequest) -> web.Response:
    case = await request.gateway.cases.find(request.path("subject"))
    free = request.gateway.settings.refunds.free_per_payment
    return request.render(
        f"sagas/forms/{remedy}", 200, **question_of(remedy, case), free_refunds=free
    )


def question_of(remedy: Remedy, case: Case) -> dict[str, object]:
    """Returns what a remedy's form shows of a case."""
    why = why_not(remedy, case)
    return {
        "case": case,
        "said": explain(case),
        "why_not": why,
        "is_possible": why is None,
        "back": url(path_of(case.subject.id)),
        "has_refundable_members": has_refundable_members(case),
        "refundable": refundable(case),
        "longest_reason": MAX_REASON_LENGTH,
    }


async def _signal(kind: SignalKind, request: PageRequest) -> Outcome:
    case = await request.gateway.cases.find(request.path("subject"))
    id, sender = case.subject.id, request.sender
    if case.refund and kind is SignalKind.CANCEL:
        await request.gateway.refunds().cancel(id, sender)
        return Outcome(url(path_of(id)), f"The refund {short(id)} is cancelled, and is never sent.")
    if case.refund and kind is SignalKind.RETRY:
        await request.gateway.refunds().retry(id, sender)
    else:
        await request.gateway.settlements.signal(id, kind, sender)
    return Outcome(url(path_of(id)), _ASKED[kind].format(short(id)))


async def _refund_part(request: PageRequest) -> Outcome:
    payment = (await request.gateway.settlements.locate(request.path("subject"))).settlement
    typed = request.form(PartialRefund)
    if not (amount := parse_usdc("amount", typed.amount, payment.decimals)):
        raise bad_request("amount: expected more than 0")
    if len(typed.reason) > MAX_REASON_LENGTH:
        raise bad_request(f"reason: expected at most {MAX_REASON_LENGTH} characters")
    too_much = bad_request("amount: that is more than is left to refund")
    if amount > payment.amount:
        raise too_much
    new = NewRefund(amount=amount, reason=typed.reason)
    key = checked_key(f"console:{request.form_id}")
    try:
        made = await request.gateway.refunds().make(
            payment.id, new, key, request.sender, if_refunded=typed.refunded
        )
    except ApiError as refusal:
        # The API's words for these speak of atomic units and of a header.
        if refusal.problem.error == "refund_too_large":
            raise too_much from None
        if refusal.problem.error == "idempotency_key_reused":
            raise bad_request("this form has made a refund already: go back to see it") from None
        raise
    what = f"{usdc(amount, payment.decimals)} USDC of {short(payment.id)}"
    return Outcome(url(path_of(made.refund_id)), f"A refund of {what} is asked for.")


RETRY, REFUND, CANCEL = (
    Form(partial(_ask, Remedy(kind)), partial(_signal, kind))
    for kind in (SignalKind.RETRY, SignalKind.REFUND, SignalKind.CANCEL)
)
FORMS: Final = {
    "/settlements/{subject}/refunds": Form(partial(_ask, Remedy.REFUND_PART), _refund_part),
}
