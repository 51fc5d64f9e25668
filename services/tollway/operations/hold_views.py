"""Holds as the admin API and the command line show them. Sellers and buyers see none of this."""

from collections.abc import Sequence
from datetime import datetime
from typing import Final

from msgspec.structs import asdict

from tollway.operations.json_body import Json
from tollway.store.holds import Cause, Hold, Kind
from tollway.store.outgoing import Outgoing

# A reply lists at most so many transactions. Its message counts them all.
MAX_LISTED: Final = 1000
MAX_NAMED: Final = 3


class HoldView(Json, kw_only=True):
    kind: Kind
    subject: str
    cause: Cause
    reason: str
    sender: str
    since: datetime


class LateView(Json, kw_only=True):
    """A transaction that was signed before the hold."""

    # A payout's id, or that of a settlement that is being refunded.
    id: str
    network: str
    tx_hash: str
    recipient: str
    amount: str
    # signed (it can still land) or landed (if it is a burn, its mint goes ahead).
    state: str


class Held(HoldView, kw_only=True):
    """The hold that names a thing most closely."""

    # Each of these must be released too.
    others: list[HoldView] | None = None
    too_late: list[LateView] | None = None


def hold_view(hold: Hold) -> HoldView:
    return HoldView(**asdict(hold))


def held_view(subject: str, holds: Sequence[Hold], late: Sequence[Outgoing] = ()) -> Held | None:
    if not holds:
        return None
    first, *others = sorted(holds, key=lambda hold: hold.subject != subject)
    return Held(
        **asdict(first), others=list(map(hold_view, others)) or None, too_late=late_views(late)
    )


def late_views(late: Sequence[Outgoing]) -> list[LateView] | None:
    return [
        LateView(
            id=each.saga_id,
            network=each.network,
            tx_hash=each.tx_hash,
            recipient=each.recipient,
            amount=str(each.amount),
            state="landed" if each.landed else "signed",
        )
        for each in late[:MAX_LISTED]
    ] or None


def in_words(late: Sequence[Outgoing]) -> str:
    """Says what a new hold has stopped, and what it could not."""
    if not late:
        return "Held. Nothing is signed that could move this money."
    sentences = [f"Too late for {len({each.saga_id for each in late})} of its payouts and refunds."]
    if signed := [each.tx_hash for each in late if not each.landed]:
        sentences.append(f"Already signed, and can still land, as can fee bumps: {_some(signed)}.")
    if landed := [each.tx_hash for each in late if each.landed]:
        sentences.append(f"Landed, and will be delivered: {_some(landed)}.")
    return " ".join([*sentences, "The hold stands, and stops all that has not left by these."])


def _some(hashes: Sequence[str]) -> str:
    more = len(hashes) - MAX_NAMED
    return ", ".join(hashes[:MAX_NAMED]) + (f" and {more} more" if more > 0 else "")
