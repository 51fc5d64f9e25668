"""Whether what one provider shows bears out a verdict that would release money. Pure."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Final

from msgspec import Struct

from tollway.chains.ports import Depth, Mined, TransactionStatus, Void
from tollway.messages.calls import Call, Pull

PROVIDERS_NEEDED: Final = 2


class Vote(Enum):
    FOR = auto()
    AGAINST = auto()
    # It lags, is down, or has not answered yet.
    NONE = auto()


class View(Struct, frozen=True):
    """What one provider shows of a transaction, and of the other attempts at its effect."""

    status: TransactionStatus | None = None
    rivals: Sequence[TransactionStatus] = ()


class Tally(Struct, frozen=True):
    is_agreed: bool
    is_contradicted: bool
    # What each provider shows, for the operator.
    account: str


def releases_money(call: Call, status: TransactionStatus | None) -> bool:
    """A final pull is paid out, and the effect of a dead attempt is signed again or given up."""
    if isinstance(status, Mined) and status.depth is Depth.FINAL:
        return isinstance(call, Pull) or status.proof is None
    return isinstance(status, Void)


def vote(verdict: Mined | Void, view: View) -> Vote:
    shown = view.status
    is_final = isinstance(shown, Mined) and shown.depth is Depth.FINAL
    if isinstance(verdict, Mined):
        # It also ends the other attempts of its slot, so it must be this very one that landed.
        if isinstance(shown, Void) or any(map(_has_effect, view.rivals)):
            return Vote.AGAINST
        if isinstance(shown, Mined) and shown.proof != verdict.proof:
            return Vote.AGAINST
        return Vote.FOR if is_final else Vote.NONE
    if _has_effect(shown):
        return Vote.AGAINST
    is_dead = isinstance(shown, Void) or (isinstance(shown, Mined) and is_final and shown.failure)
    return Vote.FOR if is_dead else Vote.NONE


def tally(verdict: Mined | Void, views: Mapping[str, View]) -> Tally:
    """One provider against is enough to wait, however many are for."""
    votes = [vote(verdict, view) for view in views.values()]
    is_contradicted = Vote.AGAINST in votes
    return Tally(
        is_agreed=votes.count(Vote.FOR) >= PROVIDERS_NEEDED and not is_contradicted,
        is_contradicted=is_contradicted,
        account="; ".join(f"{name} {_in_words(view)}" for name, view in views.items()),
    )


def _has_effect(status: TransactionStatus | None) -> bool:
    return isinstance(status, Mined) and status.proof is not None


def _in_words(view: View) -> str:
    match view.status:
        case Mined(depth=depth, proof=proof):
            how = f"moving {proof.amount}" if proof else "without its effect"
            return f"shows it {'final' if depth is Depth.FINAL else 'in a block'}, {how}"
        case _ if any(map(_has_effect, view.rivals)):
            return "shows another attempt in a block"
        case Void(reason):
            return f"calls it dead ({reason})"
        case None:
            return "shows nothing"
    return "does not show it"
