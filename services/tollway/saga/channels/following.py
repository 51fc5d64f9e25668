"""Follows a channel on its chain, so that each claim is credited once and no withdrawal is missed.

State says whether something was claimed, and events only say where. So events that a node leaves
out are asked for again, and are never taken for the absence of a claim.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Final

from msgspec.structs import replace

from tollway.saga.channels.calls import Claim, left_to_claim
from tollway.saga.channels.contract import Claimed, Reading, Search
from tollway.saga.channels.records import Channel, Sighting, withdrawal_of

# A withdrawal takes 15 minutes at least. Events usually tell of it sooner.
LONGEST_PAUSE: Final = timedelta(minutes=2)
LONGEST_PAUSE_WHEN_EMPTY: Final = timedelta(days=1)
# A search starts this far below the last block without a claim, which may have been of a fork, and
# as much further back after each one that misses.
MARGIN_BLOCKS: Final = 32
# A withdrawal can stay open for ever, and a contract wallet can make each claim revert at our cost.
LATEST_CLAIM: Final = timedelta(days=1)


def search_start(channel: Channel, final_height: int) -> int | None:
    """Returns the block from which to read the channel's events, or None if none is due."""
    if (awaited := channel.awaited) is None or awaited.height > final_height:
        return None
    return awaited.searched + 1 if awaited.searched else channel.anchor


def next_claims(channel: Channel, events: Iterable[Claimed]) -> list[Claimed]:
    """Returns the channel's events that go on from what is credited, up to the first gap."""
    reached, claims = channel.credited, []
    for event in sorted(events, key=lambda event: event.total):
        if event.channel_id == channel.id and event.start <= reached < event.total:
            claims.append(replace(event, start=reached))
            reached = event.total
    return claims


def after_search(channel: Channel, search: Search, final_height: int) -> Channel:
    """Returns the channel with `next_claims` credited. The search began at its start, or before."""
    if (awaited := channel.awaited) is None:
        return channel
    if claims := next_claims(channel, search.events):
        channel = replace(channel, credited=claims[-1].total, anchor=claims[-1].height)
    if awaited.total <= channel.credited:
        until = max(channel.credited_until, awaited.time)
        return replace(channel, awaited=None, credited_until=until)
    if search.last_height < final_height:
        reached = search.last_height if search.last_height >= channel.anchor else 0
        return replace(channel, awaited=replace(awaited, searched=max(awaited.searched, reached)))
    anchor = max(0, channel.anchor - MARGIN_BLOCKS)
    return replace(channel, awaited=replace(awaited, searched=0), anchor=anchor)


def after_reading(channel: Channel, reading: Reading, final_height: int, now: datetime) -> Channel:
    """Returns the channel with its new state, unless that is older than one it has had."""
    state, awaited = reading.states[channel.id], channel.awaited
    # Our own clock bounds it, so that one block from the future cannot hide all later ones.
    if reading.time < channel.credited_until <= now.timestamp():
        return replace(channel, read_at=now)
    if state != channel.state:
        channel = replace(channel, state=state, active_at=now, changed_height=reading.height)
    if channel.changed_height <= final_height:
        channel = replace(channel, changed_height=0)
    if state.claimed <= channel.credited:
        until = max(channel.credited_until, reading.time)
        anchor = max(0, reading.height - MARGIN_BLOCKS)
        return replace(channel, read_at=now, awaited=None, anchor=anchor, credited_until=until)
    if awaited is None or awaited.total > state.claimed:
        awaited = Sighting(total=state.claimed, height=reading.height, time=reading.time)
    return replace(channel, read_at=now, awaited=awaited)


def pause_after(channel: Channel, now: datetime, shortest: timedelta) -> timedelta:
    """Returns the time to the next reading. It doubles, in case a node lagged at the last one."""
    if channel.awaited and channel.awaited.searched:
        return shortest
    if channel.awaited:
        # A search that failed or missed keeps a seller from its money.
        return min(max((now - channel.active_at) / 8, shortest), LONGEST_PAUSE)
    is_empty = channel.state.balance <= channel.credited and not channel.changed_height
    longest = LONGEST_PAUSE_WHEN_EMPTY if is_empty else LONGEST_PAUSE
    return min(max(now - channel.active_at, shortest), longest)


def claim_before_withdrawal(channel: Channel, now: datetime) -> Claim | None:
    """Returns the claim of the best voucher, if the buyer is withdrawing and it is not claimed."""
    withdrawal, row = withdrawal_of(channel.config, channel.state), channel.best_row
    if not (withdrawal and row) or now > withdrawal.ends_at + LATEST_CLAIM:
        return None
    claim = left_to_claim(Claim(rows=(row,)), {channel.id: channel.state})
    return claim if claim.rows else None
