"""Every state of both sagas, and every way from one to another. What is absent is refused."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Final, NamedTuple

from tollway.messages.steps import Step


class Status(StrEnum):
    """What the APIs show of a state."""

    PULLING = auto()
    ACCRUING = auto()
    TRANSFERRING = auto()
    BURNING = auto()
    ATTESTING = auto()
    MINTING = auto()
    RECORDING = auto()
    SETTLED = auto()
    FAILED = auto()
    REFUNDING = auto()
    REFUNDED = auto()


class State(StrEnum):
    NEW = auto()
    PULLING = auto()
    CONFIRMING = auto()
    CONFIRMING_DIRECT = auto()
    REPULLING = auto()
    PULL_FAILED = auto()
    PULL_CANCELLED = auto()
    PULL_REVERSED = auto()
    UNCLAIMED = auto()
    ACCRUING = auto()
    IN_PAYOUT = auto()
    REFUNDING = auto()
    REFUND_PENDING = auto()
    REFUNDED = auto()
    TRANSFERRING = auto()
    TRANSFER_PENDING = auto()
    BURNING = auto()
    BURN_PENDING = auto()
    ATTESTING = auto()
    ATTESTATION_TIMEOUT = auto()
    MINTING_EARLY = auto()
    MINTING = auto()
    MINT_PENDING = auto()
    RECORDING = auto()
    RECORD_PENDING = auto()
    SETTLED = auto()
    VOIDED = auto()


class Trigger(StrEnum):
    START = auto()
    INCLUDED = auto()
    REORGANISED = auto()
    DONE = auto()
    DONE_UNCLAIMED = auto()
    DONE_ADVANCED = auto()
    EXHAUSTED = auto()
    AUTHORIZATION_VOID = auto()
    ATTESTED_EARLY = auto()
    ATTESTATION_OUTDATED = auto()
    CLAIMED = auto()
    CLAIM_RETURNED = auto()
    POOLED = auto()
    RELEASED = auto()
    RECOVERED = auto()
    PART_RECOVERED = auto()
    RETRY = auto()
    REFUND = auto()
    CANCEL = auto()
    VOID = auto()


S, T = State, Trigger


class Traits(NamedTuple):
    status: Status
    step: Step | None = None


# A failed state's name, in capitals, is its error code.
TRAITS: Final[Mapping[State, Traits]] = {
    S.NEW: Traits(Status.PULLING),
    S.PULLING: Traits(Status.PULLING, Step.PULL),
    S.CONFIRMING: Traits(Status.ACCRUING, Step.PULL),
    S.CONFIRMING_DIRECT: Traits(Status.RECORDING, Step.PULL),
    S.REPULLING: Traits(Status.PULLING, Step.PULL),
    S.PULL_FAILED: Traits(Status.FAILED, Step.PULL),
    S.PULL_CANCELLED: Traits(Status.FAILED, Step.PULL),
    S.PULL_REVERSED: Traits(Status.FAILED, Step.PULL),
    S.UNCLAIMED: Traits(Status.ACCRUING),
    S.ACCRUING: Traits(Status.ACCRUING),
    # From here a settlement shows the status of its payout.
    S.IN_PAYOUT: Traits(Status.ACCRUING),
    S.REFUNDING: Traits(Status.REFUNDING, Step.REFUND),
    S.REFUND_PENDING: Traits(Status.FAILED, Step.REFUND),
    S.REFUNDED: Traits(Status.REFUNDED),
    S.TRANSFERRING: Traits(Status.TRANSFERRING, Step.TRANSFER),
    S.TRANSFER_PENDING: Traits(Status.FAILED, Step.TRANSFER),
    S.BURNING: Traits(Status.BURNING, Step.BURN),
    S.BURN_PENDING: Traits(Status.FAILED, Step.BURN),
    S.ATTESTING: Traits(Status.ATTESTING, Step.ATTESTATION),
    S.ATTESTATION_TIMEOUT: Traits(Status.FAILED, Step.ATTESTATION),
    # Its step is still the burn. The mint goes on beside it: see `early.py`.
    S.MINTING_EARLY: Traits(Status.MINTING, Step.BURN),
    S.MINTING: Traits(Status.MINTING, Step.MINT),
    S.MINT_PENDING: Traits(Status.FAILED, Step.MINT),
    S.RECORDING: Traits(Status.RECORDING, Step.RECORD),
    S.RECORD_PENDING: Traits(Status.FAILED, Step.RECORD),
    S.SETTLED: Traits(Status.SETTLED),
    # Its members go back to their pool.
    S.VOIDED: Traits(Status.ACCRUING),
}

Transitions = Mapping[State, Mapping[Trigger, State]]


def _step(
    working: State, pending: State, then: State, exits: Mapping[Trigger, State] = {}
) -> Transitions:
    """Returns the rows of a step that shows as failed when out of attempts, and is still tried."""
    return {
        working: {T.DONE: then, T.EXHAUSTED: pending, **exits},
        pending: {T.DONE: then, T.RETRY: working, **exits},
    }


def _pull(
    confirming: State,
    final: Mapping[Trigger, State],
    late: State,
    once_included: Mapping[Trigger, State] = {},
) -> Transitions:
    ends = {T.AUTHORIZATION_VOID: S.PULL_REVERSED, **final, **once_included}
    return {
        S.NEW: {T.START: S.PULLING, T.CANCEL: S.PULL_CANCELLED},
        S.PULLING: {
            T.INCLUDED: confirming,
            T.EXHAUSTED: S.PULL_FAILED,
            T.AUTHORIZATION_VOID: S.PULL_FAILED,
            T.CANCEL: S.PULL_CANCELLED,
            **final,
        },
        # A seller may have been told of success, so only the chain can end the pull from here.
        confirming: {T.REORGANISED: S.REPULLING, **ends},
        S.REPULLING: {T.INCLUDED: confirming, **ends},
        # Anyone can still submit the authorization, so it is watched until it is void.
        S.PULL_FAILED: {T.DONE_UNCLAIMED: late, T.AUTHORIZATION_VOID: S.PULL_FAILED},
        S.PULL_CANCELLED: {T.DONE_UNCLAIMED: late, T.AUTHORIZATION_VOID: S.PULL_CANCELLED},
    }


_RECORD: Final = _step(S.RECORDING, S.RECORD_PENDING, S.SETTLED)
# After a restore, an operator finds on chain a payout that has already paid the settlement, or the
# refund of a part, which shows that it was sold.
_RECOVERY: Final = {T.RECOVERED: S.IN_PAYOUT, T.PART_RECOVERED: S.ACCRUING}

CUSTODY: Final[Transitions] = {
    **_pull(
        S.CONFIRMING,
        {T.DONE: S.ACCRUING, T.DONE_UNCLAIMED: S.UNCLAIMED},
        late=S.REFUNDING,
        once_included={T.DONE_ADVANCED: S.IN_PAYOUT},
    ),
    S.UNCLAIMED: {
        T.CLAIMED: S.ACCRUING,
        T.REFUND: S.REFUNDING,
        T.CLAIM_RETURNED: S.UNCLAIMED,
        **_RECOVERY,
    },
    S.ACCRUING: {T.POOLED: S.IN_PAYOUT, T.REFUND: S.REFUNDING, T.CLAIM_RETURNED: S.UNCLAIMED},
    S.IN_PAYOUT: {T.RELEASED: S.ACCRUING, T.CLAIM_RETURNED: S.UNCLAIMED},
    **_step(S.REFUNDING, S.REFUND_PENDING, S.REFUNDED, _RECOVERY),
}

DIRECT: Final[Transitions] = {
    **_pull(
        S.CONFIRMING_DIRECT, {T.DONE: S.RECORDING, T.DONE_UNCLAIMED: S.RECORDING}, late=S.RECORDING
    ),
    **_RECORD,
}

SAME_CHAIN: Final[Transitions] = {
    S.NEW: {T.START: S.TRANSFERRING},
    **_step(S.TRANSFERRING, S.TRANSFER_PENDING, S.RECORDING, {T.VOID: S.VOIDED}),
    **_RECORD,
}

CROSS_CHAIN: Final[Transitions] = {
    S.NEW: {T.START: S.BURNING},
    **_step(
        S.BURNING,
        S.BURN_PENDING,
        S.ATTESTING,
        {T.VOID: S.VOIDED, T.ATTESTED_EARLY: S.MINTING_EARLY},
    ),
    # The seller may have the money, so the only way on is a final burn, if need be a new one.
    S.MINTING_EARLY: {T.DONE: S.MINTING},
    # The burn is final from here, so no row leads back.
    **_step(S.ATTESTING, S.ATTESTATION_TIMEOUT, S.MINTING),
    **_step(S.MINTING, S.MINT_PENDING, S.RECORDING, {T.ATTESTATION_OUTDATED: S.ATTESTING}),
    **_RECORD,
}

# Its members went wholly into the merchant's reserve, so there is nothing to send.
WITHHELD: Final[Transitions] = {S.NEW: {T.START: S.RECORDING}, **_RECORD}

FLOWS: Final[Mapping[str, Transitions]] = {
    "Settlement through the treasury": CUSTODY,
    "Direct settlement": DIRECT,
    "Payout on the same chain": SAME_CHAIN,
    "Payout across chains": CROSS_CHAIN,
    "Payout that was all withheld": WITHHELD,
}


def states_with(trigger: Trigger) -> frozenset[State]:
    return frozenset(
        state for flow in FLOWS.values() for state, exits in flow.items() if trigger in exits
    )


RESUMABLE: Final = states_with(T.RETRY)
# For each state to which a retry leads, the failed state that it came from.
RETRIED_FROM: Final[Mapping[State, State]] = {
    exits[T.RETRY]: state
    for flow in FLOWS.values()
    for state, exits in flow.items()
    if T.RETRY in exits
}
VOIDABLE: Final = states_with(T.VOID)
# A payout for which the treasury may still have to sign.
UNSENT: Final = VOIDABLE | {S.MINTING_EARLY}
# The payment is refunded whole, or will be.
GOING_BACK: Final = frozenset({S.REFUNDING, S.REFUND_PENDING, S.REFUNDED})
# The step takes money out of a treasury.
LEAVING: Final = UNSENT | {S.REFUNDING, S.REFUND_PENDING}
ABANDONED_PULL: Final = frozenset({S.PULL_FAILED, S.PULL_CANCELLED, S.PULL_REVERSED})
# The pull was in a block, and has left the chain for now or for good.
UNDONE_PULL: Final = frozenset({S.REPULLING, S.PULL_REVERSED})
AWAITING_INCLUSION: Final = frozenset({S.NEW, S.PULLING, S.REPULLING})
AWAITING_DEPTH: Final = states_with(T.REORGANISED)
# The money has reached its payee and is not on its way back: a seller may be told of success.
CLAIMABLE: Final = AWAITING_DEPTH | {
    S.UNCLAIMED,
    S.ACCRUING,
    S.IN_PAYOUT,
    S.RECORDING,
    S.RECORD_PENDING,
    S.SETTLED,
}


def may_sign(state: State, step: Step) -> bool:
    if state is S.MINTING_EARLY and step is Step.MINT:
        return True
    return TRAITS[state].step is step and state not in ABANDONED_PULL
