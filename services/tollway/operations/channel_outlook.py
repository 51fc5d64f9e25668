"""Says what a channel holds, and what becomes of it if its buyer is withdrawing."""

from datetime import datetime
from enum import Enum, auto
from typing import Final

from tollway.chains.channel_ports import ChannelContract
from tollway.chains.network import Network
from tollway.operations.amounts import usdc
from tollway.operations.json_body import Json
from tollway.saga.channels.following import LATEST_CLAIM, LONGEST_PAUSE
from tollway.saga.channels.records import Withdrawal, withdrawal_of
from tollway.store import treasuries
from tollway.store.channels import authorizers
from tollway.store.channels.search import ChannelStatus, ChannelSummary
from tollway.store.database import Queryable

# A channel that holds money has missed a reading by then.
STALE_AFTER: Final = 2.5 * LONGEST_PAUSE


class Claimant(Enum):
    """Who can sign a claim on a channel that will be credited."""

    TOLLWAY = auto()
    # It holds the authorizer's key itself.
    SELLER = auto()
    KEY_DROPPED = auto()
    TREASURY_LOST = auto()
    NOT_WATCHED = auto()


_OBSTACLES: Final = {
    Claimant.KEY_DROPPED: "Its authorizer's key has left authorizerKeys, so nothing can be claimed "
    "until that is put back.",
    Claimant.TREASURY_LOST: "It pays a treasury that is leaked, given up or not listed, so claims "
    "are refused. Its seller can refund it.",
    Claimant.NOT_WATCHED: "Its network has no authorizerKeys, so it is not watched, claimed or "
    "credited.",
}


class Outlook(Json, kw_only=True):
    holdings: str
    withdrawal: str
    warnings: list[str]
    # A voucher that is not claimed can be lost to the withdrawal.
    is_at_risk: bool


async def claimant_of(
    source: Queryable,
    channel: ChannelSummary,
    network: Network | None,
    contract: ChannelContract | None,
) -> Claimant:
    if network is None or contract is None:
        return Claimant.NOT_WATCHED
    config, roster = channel.config, await treasuries.roster(source, network)
    if not (channel.direct or roster.takes_claims(config.receiver)):
        return Claimant.TREASURY_LOST
    for key in await authorizers.load(source, network.id):
        if contract.authorizer(key, channel.merchant_id) == config.receiver_authorizer:
            is_dropped = key in await authorizers.dropped(source, network.id)
            return Claimant.KEY_DROPPED if is_dropped else Claimant.TOLLWAY
    return Claimant.SELLER if channel.direct else Claimant.KEY_DROPPED


def outlook_of(
    channel: ChannelSummary, claimant: Claimant, decimals: int, now: datetime
) -> Outlook:
    withdrawal = withdrawal_of(channel.config, channel.state)
    is_empty = channel.status is ChannelStatus.EMPTY
    obstacle = None if is_empty else _OBSTACLES.get(claimant)
    return Outlook(
        holdings=_holdings(channel, decimals),
        withdrawal=_withdrawing(channel, withdrawal, claimant, decimals, now)
        if withdrawal
        else "No withdrawal is under way.",
        warnings=list(filter(None, (obstacle, _staleness(channel, now)))),
        is_at_risk=bool(withdrawal and _claimable(channel)),
    )


def _claimable(channel: ChannelSummary) -> int:
    """What a claim of the best voucher that Tollway has seen would bring."""
    return max(0, min(channel.charged, channel.state.balance) - channel.state.claimed)


def _holdings(channel: ChannelSummary, decimals: int) -> str:
    def money(amount: int) -> str:
        return f"{usdc(amount, decimals)} USDC"

    state = channel.state
    holds = f"{money(state.unclaimed)} of the buyer's" if state.unclaimed else "none of the buyer's"
    parts = [f"It holds {holds} money, and {money(state.claimed)} is claimed."]
    if (pending := state.claimed - channel.credited) > 0:
        parts.append(f"Of that, {money(pending)} is not credited to the merchant yet.")
    if channel.unswept:
        parts.append(f"{money(channel.unswept)} has yet to be swept to the treasury.")
    if claimable := _claimable(channel):
        parts.append(f"The seller has charged at least {money(claimable)} more.")
    return " ".join(parts)


def _withdrawing(
    channel: ChannelSummary,
    withdrawal: Withdrawal,
    claimant: Claimant,
    decimals: int,
    now: datetime,
) -> str:
    deadline, is_late = f"{withdrawal.ends_at:%F %T} UTC", now >= withdrawal.ends_at
    begun = f"The buyer is withdrawing {usdc(withdrawal.amount, decimals)} USDC, and"
    if is_late:
        begun += f" since {deadline} can take what is not claimed."
    else:
        begun += f" from {deadline} can take what is not claimed."
    by_when = "before the buyer does" if is_late else "by then"
    if claimant is Claimant.SELLER:
        return f"{begun} The seller holds the authorizer's key, so it must claim {by_when}."
    if claimant is not Claimant.TOLLWAY:
        return f"{begun} Tollway cannot claim."
    if not _claimable(channel):
        return f"{begun} Tollway has no voucher left to claim. The seller may hold a later one."
    if now > withdrawal.ends_at + LATEST_CLAIM:
        return f"{begun} Tollway has stopped trying to claim. The seller still can."
    return f"{begun} Tollway must claim its voucher {by_when}, and tries by itself."


def _staleness(channel: ChannelSummary, now: datetime) -> str | None:
    if channel.read_at is None:
        return "No puller has read it yet, so these figures are from its seller's first call."
    # An empty one is read only once a day.
    if channel.state.balance > channel.credited and now - channel.read_at > STALE_AFTER:
        return (
            f"No puller has read it since {channel.read_at:%F %T} UTC, so these figures may be "
            "out of date, and a withdrawal may go unseen."
        )
    return None
