"""Payouts that are made before their pull is final, out of the operator's own money.

An advance is a payout of one payment. The settlement goes on waiting for its pull, and names the
payout in `advance_id`. From there one of three things happens:

    the pull is final           the settlement joins the payout, as if it had been pooled
    the payout is voided        the settlement forgets it, and is paid once it is final
    the pull is reversed        the payout is voided if it still can be, and is otherwise a loss

The whole payment counts as at risk, with its fees, since those are earned with the payout.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum, auto

from msgspec import Struct
from msgspec.structs import replace

from tollway.saga.engine import Decision
from tollway.saga.pooling import Accrual, Batch, Pool, PoolRoute, plan
from tollway.saga.records import ADVANCE_VERSION, CHANNEL_CLAIM, Payout, Settlement
from tollway.saga.table import State


class AdvanceStatus(StrEnum):
    OUTSTANDING = auto()
    REPAID = auto()
    LOST = auto()


class Exposure(Struct, frozen=True, kw_only=True):
    """One network's advances, and what the operator has there. Amounts are in its units."""

    # Advanced on pulls that are not final, or whose loss is not booked yet.
    outstanding: int = 0
    # Lost, and not written off.
    lost: int = 0
    # The operator's own: opening balances, top-ups and fees, less withdrawals and all losses.
    backing: int = 0

    @property
    def at_risk(self) -> int:
        return self.outstanding + self.lost

    @property
    def spare(self) -> int:
        """What it would have left if every outstanding advance were lost."""
        return self.backing - self.outstanding

    def room(self, limit: int) -> int:
        return min(limit - self.at_risk, self.spare)


class AdvanceNews(Struct, frozen=True, kw_only=True):
    """What some decisions mean for advances. It must commit together with them."""

    # Payments whose pull has just been included.
    candidates: Sequence[Settlement] = ()
    # The payouts whose pull has just been reversed.
    unfunded: Sequence[str] = ()
    # By network, what is outstanding no more.
    repaid: Mapping[str, int] = {}
    lost: Mapping[str, int] = {}


def may_be_advanced(settlement: Settlement) -> bool:
    """Whether its pull is included, and it is to have a payout of its own."""
    if settlement.state is not State.CONFIRMING or settlement.protocol == CHANNEL_CLAIM:
        return False
    return settlement.payout_fee is not None and settlement.advance_id is None


def status_of(settlement: Settlement, advance: Payout | None) -> AdvanceStatus | None:
    if settlement.advance_id is None:
        return None
    if advance and advance.lost_at:
        return AdvanceStatus.LOST
    return AdvanceStatus.REPAID if settlement.pulled_at else AdvanceStatus.OUTSTANDING


def news_of(decisions: Iterable[Decision], networks: Collection[str]) -> AdvanceNews | None:
    """`networks` are those that make new advances."""
    candidates: list[Settlement] = []
    unfunded: list[str] = []
    repaid, lost = Counter[str](), Counter[str]()
    for decision in decisions:
        match decision.before, decision.saga:
            case Payout(lost_at=None), Payout(lost_at=datetime()) as payout:
                lost[payout.network] += payout.gross
            case before, Settlement() as saga if saga.state is not before.state:
                if saga.advance_id is None:
                    if saga.network in networks and may_be_advanced(saga):
                        candidates.append(saga)
                elif saga.state is State.IN_PAYOUT:
                    repaid[saga.network] += saga.amount
                elif saga.state is State.PULL_REVERSED:
                    unfunded.append(saga.advance_id)
    if not (candidates or unfunded or repaid or lost):
        return None
    return AdvanceNews(candidates=candidates, unfunded=unfunded, repaid=repaid, lost=lost)


def accrual_of(settlement: Settlement) -> Accrual:
    return Accrual(
        settlement.id,
        settlement.amount,
        settlement.fee,
        settlement.payout_fee,
        settlement.bridge_fee,
        accepted_at=settlement.created_at,
        pulled_at=settlement.created_at,
        protocol=settlement.protocol,
        traceparent=settlement.traceparent,
        rent=settlement.rent,
        lacked_account=settlement.lacked_account,
    )


def plan_advances(pool: Pool, route: PoolRoute, room: int, now: datetime) -> list[Batch]:
    """The payouts of those payments that fit the room, each as it was quoted."""
    fitting = []
    for accrual in pool.accruals:
        if accrual.amount <= room:
            fitting.append(accrual)
            room -= accrual.amount
    return [
        replace(batch, payout=replace(batch.payout, advanced=True, version=ADVANCE_VERSION))
        for batch in plan(replace(pool, accruals=fitting), route, now, timedelta.max)
        if len(batch.members) == 1
    ]


def why_unsignable(
    advance: Payout, payment: Settlement, *, awaits_refund: bool, is_backed: bool
) -> str | None:
    """Why no fresh bytes may be signed for an advance now."""
    if payment.advance_id != advance.id:
        return "its payment has left it"
    if payment.state is State.IN_PAYOUT:
        return None
    if advance.state is State.MINTING_EARLY:
        # Circle has paid the seller, so a burn is owed whatever becomes of the pull.
        return None if is_backed else "it waits for the operator's own money to cover it"
    if payment.state is not State.CONFIRMING:
        return "the pull of its payment has left the chain"
    if awaits_refund:
        return "a signal is waiting to stop it"
    return None if is_backed else "it waits for the pull of its payment to be final"
