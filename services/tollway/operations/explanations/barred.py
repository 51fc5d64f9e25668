"""Whose account Circle has barred, as far as the words of a step's last refusal show."""

import re
from enum import Enum, auto
from typing import Final

from msgspec import Struct

from tollway.messages.steps import Step
from tollway.operations.explanations.case import Case
from tollway.saga.records import Payout, Saga
from tollway.saga.table import State


class Party(Enum):
    TREASURY = auto()
    # The treasury, but only from burning: it can still transfer and refund.
    BURNER = auto()
    # Whoever the step pays.
    RECIPIENT = auto()
    # Whoever a pull takes from.
    PAYER = auto()
    UNKNOWN = auto()


class Barred(Struct, frozen=True):
    party: Party
    sentence: str


_UNNAMED: Final = r"account is blacklisted|AccountFrozen|has frozen a trustline"
# What the three families' adapters say. The first match decides.
_SIGNS: Final = (
    (r"(USDC has blacklisted|USDC trustline of) the treasury", Party.TREASURY),
    (r"account is on denylist|has denylisted the treasury|DenylistedAccount", Party.BURNER),
    (r"USDC has blacklisted the payer", Party.PAYER),
    (r"USDC has blacklisted \w|USDC account of \w+ is frozen", Party.RECIPIENT),
    (r"(frozen the|#11\): the) USDC trustline of \w", Party.RECIPIENT),
    (_UNNAMED, Party.UNKNOWN),
)


def barred_in(case: Case) -> Barred | None:
    saga = case.active
    # The refusal stays in the row after a later try has got past it and signed.
    if saga is None or case.signed or saga.step in (None, Step.ATTESTATION, Step.RECORD):
        return None
    party = _party_in(saga)
    return None if party is None else Barred(party, _sentence(party, case, saga))


def _party_in(saga: Saga) -> Party | None:
    if saga.step is Step.PULL:
        # A buyer's smart wallet chooses its revert text, but gets this code only by USDC's words.
        if re.search(_UNNAMED, saga.reason):
            return Party.UNKNOWN
        if saga.reason_code != "account_blacklisted":
            return None
    return next((party for sign, party in _SIGNS if re.search(sign, saga.reason)), None)


def _sentence(party: Party, case: Case, saga: Saga) -> str:
    # A burn is refused beforehand for a wallet that its mint could not pay.
    is_far = saga.step is Step.MINT or (saga.step is Step.BURN and party is Party.RECIPIENT)
    network = case.name_of(saga.seller_network) if is_far else case.network
    bar = "frozen" if re.search("[Ff]rozen", saga.reason) else "blacklisted"
    if party is Party.BURNER:
        return f"At the last try, Circle had put the treasury on {network} on CCTP's denylist."
    sender, recipient = _parties(case, saga)
    if party is not Party.UNKNOWN:
        whose = {Party.TREASURY: "the treasury", Party.PAYER: sender}.get(party, recipient)
        return f"At the last try, Circle had {bar} {whose} on {network}."
    suspects = {
        Step.BURN: f"{sender} or one of CCTP's own",
        Step.MINT: f"{recipient} or one of CCTP's own",
    }.get(saga.step or Step.PULL, f"{sender} or {recipient}")
    return (
        f"At the last try, Circle had {bar} an account on {network}: {suspects}."
        " The chain's answer does not say which."
    )


def _parties(case: Case, saga: Saga) -> tuple[str, str]:
    """Returns whom the step takes money from, and whom it pays."""
    if isinstance(saga, Payout):
        return "the treasury", f"{case.payee}'s wallet {saga.wallet}"
    payer = f"the payer's wallet {saga.payment.payer}"
    if saga.state in (State.REFUNDING, State.REFUND_PENDING):
        return "the treasury", payer
    return payer, f"the seller's wallet {saga.payment.pay_to}" if saga.direct else "the treasury"
