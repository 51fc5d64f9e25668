"""Refuses a new payment whose payer or recipient is a hit."""

import asyncio
import logging
from typing import Final

from tollway.chains.ports import Refusal
from tollway.config.screening import Screening
from tollway.loops import log_failure
from tollway.messages.calls import Payment
from tollway.saga.merchants import Merchant
from tollway.screening.hook import Hook, HookFailed, Party
from tollway.screening.sources import Sources

log = logging.getLogger(__name__)

# What Coinbase's facilitator answers, so sellers' code may know it already.
HIT: Final = "kyt_risk_detected"


class PaymentScreening:
    def __init__(self, settings: Screening, sources: Sources) -> None:
        self._allows_unanswered = settings.hook_failure_before_pull == "allow"
        self._listed = sources.listed
        self._hook = sources.hook

    def check_list(self, payment: Payment, merchant: Merchant) -> None:
        """Raises `Refusal`."""
        if self._listed:
            for whose, network, address in (
                ("payer", payment.network, payment.payer),
                ("merchant", merchant.network, merchant.wallet),
            ):
                if self._listed.has(address, network):
                    raise _refusal(whose, address, "it is on the list")

    async def check_hook(self, payment: Payment, merchant: Merchant) -> None:
        """Raises `Refusal`."""
        if self._hook is None:
            return
        payer, wallet = await asyncio.gather(
            _ask(self._hook, "payer", Party(payment.network, payment.payer)),
            _ask(self._hook, "merchant", Party(merchant.network, merchant.wallet)),
        )
        # A hit counts even if the other question failed.
        for outcome in (payer, wallet):
            if isinstance(outcome, Refusal):
                raise outcome
        if failure := payer or wallet:
            log_failure("asking the screening hook", failure)
            if not self._allows_unanswered:
                raise Refusal("screening_unavailable", "the payment cannot be screened; try again")


async def _ask(hook: Hook, whose: str, party: Party) -> Refusal | HookFailed | None:
    try:
        answer = await hook.ask(party)
    except HookFailed as failure:
        return failure
    return _refusal(whose, party.address, answer.described) if answer.hit else None


def _refusal(whose: str, address: str, why: str) -> Refusal:
    """Only the log says why: a vendor's findings are for the operator."""
    log.warning("screening refused the %s's wallet %s: %s", whose, address, why)
    return Refusal(HIT, f"the {whose}'s wallet did not pass screening")
