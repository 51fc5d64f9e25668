"""Says what a merchant is owed, where that is, and when it is paid. For operators only."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum, auto
from typing import Final, NamedTuple

from msgspec import Struct

from tollway.operations.amounts import usdc
from tollway.operations.json_body import Json
from tollway.saga.fees import SUM_DECIMALS, Tariff, rescale
from tollway.saga.merchants import Merchant
from tollway.saga.next_payout import Forecast, Reason
from tollway.store.owed import Part, Place


class OwedStage(StrEnum):
    """In the order in which an operator wants to hear of them."""

    STUCK = auto()
    HELD = auto()
    # Its treasury cannot sign, or its route is not served.
    BLOCKED = auto()
    ON_ITS_WAY = auto()
    DUE = auto()
    SCHEDULED = auto()
    # It goes to refunds that wait, or into the reserve.
    WITHHELD = auto()
    NOT_FINAL = auto()
    UNCLAIMED = auto()
    RESERVE = auto()


class OwedLine(Json, kw_only=True):
    """In the atomic units of the network that the buyers paid on."""

    network: str
    decimals: int
    amount: str
    stage: OwedStage
    explanation: str
    due_at: datetime | None = None
    # How many payments or payouts it is made of, when the oldest was made, and the id of one.
    count: int
    since: datetime | None = None
    example: str | None = None


class Owed(Json, kw_only=True):
    """What has not reached the wallet, after the fees that are fixed so far."""

    summary: str
    total: str
    decimals: int
    lines: list[OwedLine]


class Source(Struct, frozen=True, kw_only=True):
    """What decides when a merchant's money leaves one network."""

    tariff: Tariff
    # None if nothing waits for a payout.
    forecast: Forecast | None
    # With any rent that is due.
    batch_fee: int
    # 0 if no amount makes it due.
    due_at_amount: int
    why_cannot_sign: str | None = None

    @property
    def reason(self) -> Reason | None:
        return self.forecast.reason if self.forecast else None


class Position(Struct, frozen=True, kw_only=True):
    merchant: Merchant
    parts: Sequence[Part]
    # By network. One is missing if it, or the wallet's, is not served.
    sources: Mapping[str, Source]
    # Whether something holds all its payouts.
    is_held: bool
    now: datetime


class _Verdict(NamedTuple):
    stage: OwedStage
    explanation: str
    due_at: datetime | None = None


_CLAUSES: Final = {
    OwedStage.STUCK: "is stuck on its way",
    OwedStage.HELD: "is held until an operator releases it",
    OwedStage.BLOCKED: "cannot leave its treasury",
    OwedStage.ON_ITS_WAY: "is on its way",
    OwedStage.DUE: "is due now",
    OwedStage.WITHHELD: "goes first to refunds or the reserve",
    OwedStage.NOT_FINAL: "is not final yet",
    OwedStage.UNCLAIMED: "waits for the seller to claim it",
    OwedStage.RESERVE: "is kept as a reserve for refunds",
}
_BY_PLACE: Final = {
    Place.STUCK: _Verdict(OwedStage.STUCK, "Its payout has failed, and is still being tried."),
    Place.UNSENT: _Verdict(OwedStage.ON_ITS_WAY, "Its payout is being sent, or waits to be final."),
    Place.BRIDGING: _Verdict(
        OwedStage.ON_ITS_WAY, "It has left the treasury, and is being bridged."
    ),
    Place.CONFIRMING: _Verdict(OwedStage.NOT_FINAL, "It can be paid out once its block is final."),
    Place.UNCLAIMED: _Verdict(
        OwedStage.UNCLAIMED,
        "The seller has not claimed it. If it never does, it is refunded or paid, by its terms.",
    ),
    Place.RESERVE: _Verdict(OwedStage.RESERVE, "What is above the reserve's target is paid out."),
}
_WHY_DUE: Final = {
    Reason.IMMEDIATE: "Each payment is paid out at once.",
    Reason.THRESHOLD: "It has reached the policy's threshold.",
    Reason.COST: "Its payout now costs less than the policy's share.",
    Reason.REMADE: "It came back from a payout that was voided.",
    Reason.PAY_NOW: "An operator has asked to pay it now.",
    Reason.AGE: "It has waited as long as the policy allows.",
    Reason.BELOW_FEE: "It has waited so long that its fee is at your cost.",
    Reason.SMALL_CHARGES: "Its small charges have waited as long as they may.",
}
_WHY_WITHHELD: Final = {
    Reason.REFUNDS: "Refunds on this network wait for funds, and come first.",
    Reason.RESERVE: "The reserve on this network is below its target, and is filled first.",
}


def explain(position: Position) -> Owed:
    lines = [_line(part, position) for part in position.parts]
    lines.sort(key=lambda line: (list(OwedStage).index(line.stage), line.network))
    summary = _summary(position.merchant.name or "This merchant", lines)
    if any(source.reason is Reason.REFUNDS for source in position.sources.values()):
        summary += " Some of its refunds wait for funds, and take its next sales on their network."
    return Owed(summary=summary, total=str(total(lines)), decimals=SUM_DECIMALS, lines=lines)


def paid_by_pay_now(owed: Owed, position: Position) -> list[OwedLine]:
    """Returns what "pay now" would pay. `position` is as it would be after that."""
    # Without a policy, what is not final is paid as soon as it can be anyway.
    stages = {OwedStage.DUE, OwedStage.NOT_FINAL} if position.merchant.policy else {OwedStage.DUE}
    return [line for line in owed.lines if line.stage in stages]


def total(some: Iterable[Part | OwedLine]) -> int:
    """Returns the sum, at `SUM_DECIMALS`."""
    return sum(rescale(int(each.amount), each.decimals, SUM_DECIMALS) for each in some)


def _line(part: Part, position: Position) -> OwedLine:
    return OwedLine(
        network=part.network,
        decimals=part.decimals,
        amount=str(part.amount),
        count=part.count,
        since=part.since,
        example=part.example,
        **_judge(part, position)._asdict(),
    )


def _judge(part: Part, position: Position) -> _Verdict:
    # A hold on the merchant may have come too late for a payout, so its own row decides.
    is_payment = part.place in (Place.CONFIRMING, Place.UNCLAIMED, Place.ACCRUED)
    if part.is_held or (position.is_held and is_payment):
        return _Verdict(OwedStage.HELD, "It goes on when its last hold is released.")
    source = position.sources.get(part.network)
    reason = source.reason if source else None
    is_needed = is_payment or (part.place is Place.RESERVE and reason is Reason.REFUNDS)
    if is_needed and reason in _WHY_WITHHELD:
        return _Verdict(OwedStage.WITHHELD, _WHY_WITHHELD[reason])
    if part.place is Place.ACCRUED:
        if source is None:
            return _Verdict(OwedStage.BLOCKED, "The settings lack this network, or the wallet's.")
        verdict = _judge_accrued(source, position)
    else:
        verdict = _BY_PLACE[part.place]
    if source is None or source.why_cannot_sign is None:
        return verdict
    halt = f"Nothing new is signed now: {source.why_cannot_sign}."
    if verdict.stage is OwedStage.DUE or part.place is Place.UNSENT:
        return _Verdict(OwedStage.BLOCKED, halt)
    if verdict.stage is OwedStage.SCHEDULED:
        return verdict._replace(explanation=f"{verdict.explanation} {halt}")
    return verdict


def _judge_accrued(source: Source, position: Position) -> _Verdict:
    coming, decimals = source.forecast, source.tariff.decimals
    if coming is None or coming.at is None:
        return _Verdict(OwedStage.DUE, "It moved while this was read: look again.")
    if coming.at <= position.now:
        return _Verdict(OwedStage.DUE, _WHY_DUE[coming.reason])
    fee = f"the payout's fee of {usdc(source.batch_fee, decimals)} USDC"
    sooner = f" It goes sooner if it reaches {usdc(source.due_at_amount, decimals)} USDC."
    match coming.reason:
        case Reason.BELOW_FEE:
            why = f"It does not cover {fee}, so it waits for more sales."
            why += " At that time it is paid at your cost."
        case Reason.SMALL_CHARGES:
            why = f"It is made of small charges, and {fee} would take most of it.{sooner}"
        case Reason.PAY_NOW:
            why = "An operator has asked to pay it now. It waits for payments that are not final."
        case _:
            why = f"That is the policy's longest wait.{sooner if source.due_at_amount else ''}"
    return _Verdict(OwedStage.SCHEDULED, why, coming.at)


def _summary(name: str, lines: Sequence[OwedLine]) -> str:
    if not lines:
        return f"{name} is owed nothing."
    groups = [some for stage in OwedStage if (some := [n for n in lines if n.stage is stage])]
    owed = f"{name} is owed {usdc(total(lines), SUM_DECIMALS)} USDC"
    if len(groups) == 1:
        return f"{owed}, which {_clause(lines)}."
    *firsts, last = (f"{usdc(total(group), SUM_DECIMALS)} {_clause(group)}" for group in groups)
    return f"{owed}: {', '.join(firsts)}, and {last}."


def _clause(group: Sequence[OwedLine]) -> str:
    times = sorted({f"{line.due_at:%F %R}" for line in group if line.due_at})
    if len(times) > 1:
        return f"is due between {times[0]} and {times[-1]} UTC"
    return f"is due at {times[0]} UTC" if times else _CLAUSES[group[0].stage]
