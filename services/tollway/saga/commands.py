"""The command that a saga's current step needs."""

from typing import TypeVar

from tollway.messages.calls import Burn, Mint, Pull, Transfer
from tollway.messages.envelopes import Attest, Command, Record
from tollway.messages.steps import Step
from tollway.saga.early import max_fee_of, seen_hash
from tollway.saga.records import Inclusions, Payout, Purpose, Saga, Settlement
from tollway.saga.table import ABANDONED_PULL, AWAITING_DEPTH

_T = TypeVar("_T")


def command_for(
    saga: Saga, hold_seconds: float, *, step: Step | None = None, reports_inclusion: bool = False
) -> Command:
    """Returns the command of the saga's step, or of a later `step` that starts early."""
    step = _known(step or saga.step)
    is_refused = isinstance(saga, Settlement) and saga.is_refused
    return Command(
        saga_id=saga.id,
        step=step,
        network=saga.seller_network if step is Step.MINT else saga.network,
        delivery=saga.delivery,
        attempt=saga.attempt,
        task=task_for(saga, step),
        hold_seconds=hold_seconds,
        watch_only=saga.state in ABANDONED_PULL or is_refused,
        included=saga.state in AWAITING_DEPTH,
        included_in=seen_hash(saga, step) if reports_inclusion else None,
        labels=saga.labels,
    )


def task_for(saga: Saga, step: Step) -> Pull | Transfer | Burn | Mint | Attest | Record:
    match saga, step:
        case _, Step.RECORD:
            return Record()
        case Settlement(payment=payment), Step.PULL:
            return Pull(payment)
        case Settlement(payment=payment), Step.REFUND:
            return Transfer(recipient=payment.payer, amount=payment.amount)
        case Payout() as payout, Step.TRANSFER:
            # A buyer could close its account after each part, and keep the rent.
            may_open = payout.purpose is not Purpose.REFUND
            return Transfer(recipient=payout.wallet, amount=payout.amount, opens_account=may_open)
        case Payout() as payout, Step.BURN:
            return Burn(
                amount=payout.amount,
                destination_domain=payout.seller_domain,
                target=_known(payout.target),
                max_fee=max_fee_of(payout),
                fast=payout.is_fast,
            )
        case Payout(departure=None, included=Inclusions() as seen), Step.ATTESTATION:
            return Attest(
                burn=_known(seen.burn),
                burned_at=_known(seen.burned_at),
                not_before=seen.attestable_at,
                is_early=True,
            )
        case Payout() as payout, Step.ATTESTATION:
            return Attest(
                burn=_known(payout.departure),
                burned_at=_known(payout.departed_at),
                outdated=payout.attested,
                not_before=payout.included.attestable_at if payout.included else None,
            )
        case Payout() as payout, Step.MINT:
            attested = _known(payout.attested)
            return Mint(
                message=attested.message, attestation=attested.attestation, wallet=payout.wallet
            )
    raise ValueError(f"{saga.id} has no step {step}")


def _known(value: _T | None) -> _T:
    if value is None:
        raise ValueError("a step was reached without what the step before it leaves")
    return value
