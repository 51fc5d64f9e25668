"""Follows a channel on its chain, so that each claim is credited once and no withdrawal is missed.

State says whether something was claimed, and events only say where. So events that a node leaves
out are asked for again, and are never taken for the absence of a claim.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Final

from msgspec.structs import replace

from tollway.saga.channels.calls import Claim, left_to_claim
from tollway.saga.channels.contract import Claimed, Reading
from tollway.saga.channels.records import Channel, Sighting, withdrawal_of

# A withdrawal takes 15 minutes at least. Events usually tell of it sooner.
LONGEST_PAUSE: Final = timedelta(minutes=2)
LONGEST_PAUSE_WHEN_EMPTY: Final = timedelta(days=1)
# How much further back a search starts after one that missed. The anchor may be of a fork.
WIDENING_BLOCKS: Final = 64
# A withdrawal can stay open for ever, and a contract wallet can make each claim revert at our cost.
LATEST_CLAIM: Final = timedelta(days=1)


def is_search_due(channel: Channel, final_height: int) -> bool:
    return channel.awaited is not None and channel.awaited.height <= final_height


def next_claims(channel: Channel, events: Iterable[Claimed]) -> list[Claimed]:
    """Returns the channel's events that go on from what is credited, up to the first gap."""
    reached, claims = channel.credited, []
    for event in sorted(events, key=lambda event: event.total):
        if event.channel_id == channel.id and event.start <= reached < event.total:
            claims.append(replace(event, start=reached))
            reached = event.total
    return claims


def after_reading(
    channel: Channel, reading: Reading, final_height: int, claims: list[Claimed], now: datetime
) -> Channel:
    """Returns the channel with its new state, and with `claims` credited."""
    state = reading.states[channel.id]
    seen = Sighting(total=state.claimed, height=reading.height, time=reading.time)
    credited = claims[-1].total if claims else channel.credited
    anchor = claims[-1].height if claims else channel.anchor
    awaited, until = channel.awaited, channel.credited_until
    if seen.total <= credited:
        awaited, until = None, max(until, seen.time)
        anchor = max(anchor, min(final_height, seen.height))
    elif awaited is None or awaited.total > seen.total:
        awaited = seen
    elif awaited.total <= credited:
        awaited, until = seen, max(until, awaited.time)
    elif awaited.height <= final_height:
        anchor = max(0, anchor - WIDENING_BLOCKS)
    return replace(
        channel,
        state=state,
        read_at=now,
        active_at=now if state != channel.state else channel.active_at,
        credited=credited,
        anchor=anchor,
        credited_until=until,
        awaited=awaited,
    )


def pause_after(channel: Channel, now: datetime, shortest: timedelta) -> timedelta:
    """Returns the time to the next reading. It doubles, in case a node lagged at the last one."""
    is_empty = channel.state.balance <= channel.credited and channel.awaited is None
    longest = LONGEST_PAUSE_WHEN_EMPTY if is_empty else LONGEST_PAUSE
    return min(max(now - channel.active_at, shortest), longest)


def claim_before_withdrawal(channel: Channel, now: datetime) -> Claim | None:
    """Returns the claim of the best voucher, if the buyer is withdrawing and it is not claimed."""
    withdrawal, row = withdrawal_of(channel.config, channel.state), channel.best_row
    if not (withdrawal and row) or now > withdrawal.ends_at + LATEST_CLAIM:
        return None
    claim = left_to_claim(Claim(rows=(row,)), {channel.id: channel.state})
    return claim if claim.rows else None
