"""Turns changes into deliveries, a large payout's in many small transactions."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Final

import msgspec
from msgspec.structs import replace

from tollway.recorder.webhooks.events import (
    Event,
    SettlementData,
    member_events,
    payout_event,
    refund_event,
    settlement_event,
    withdrawal_event,
)
from tollway.saga.changes import Change, EventType
from tollway.saga.records import CHANNEL_CLAIM, Payout, Saga, is_refund_id
from tollway.store import changes, deliveries, endpoints, members, refunds, sagas
from tollway.store.channels import channels, search
from tollway.store.database import Connection, Database
from tollway.store.endpoints import Endpoint

MAX_CHANGES: Final = 200
MAX_MEMBERS: Final = 1000


async def fan_out(database: Database, now: datetime) -> bool:
    """Makes the deliveries for one batch of changes. True if there were any changes."""
    async with database.transaction() as connection:
        if not (taken := await changes.take(connection, MAX_CHANGES)):
            return False
        listeners = defaultdict[tuple[str, EventType], list[Endpoint]](list)
        for endpoint in await endpoints.of_merchants(connection, {c.merchant_id for c in taken}):
            for kind in endpoint.all_types if endpoint.enabled else ():
                listeners[endpoint.merchant_id, kind].append(endpoint)
        ids = {c.saga_id for c in taken if not (is_refund_id(c.saga_id) or c.is_of_channel)}
        found = {saga.id: saga for saga in await sagas.load(connection, ids)}

        events = await _refund_events(connection, [c for c in taken if is_refund_id(c.saga_id)])
        events += await _withdrawal_events(connection, [c for c in taken if c.is_of_channel])
        shared: list[tuple[Change, Payout]] = []
        for change in taken:
            saga: Saga | None = found.get(change.saga_id)
            if isinstance(saga, Payout):
                if (
                    change.settlement_event is EventType.SETTLED
                    and saga.amount
                    and not change.after
                ):
                    events.append(payout_event(change, saga))
                if listeners[change.merchant_id, change.settlement_event]:
                    shared.append((change, saga))
            elif saga:
                events.append(settlement_event(change, saga))
        events += await _next_members(connection, shared)

        rows = [
            (endpoint.id, event.id, msgspec.json.encode(event).decode())
            for event in await _with_channel_ids(connection, events)
            for endpoint in listeners[event.data.merchant_id, event.type]
        ]
        await deliveries.add(connection, rows, now)
    return True


async def _refund_events(connection: Connection, taken: Sequence[Change]) -> list[Event]:
    if not taken:
        return []
    found = await refunds.load(connection, {change.saga_id for change in taken})
    by_id = {each.refund.id: each for each in found}
    return [refund_event(c, by_id[c.saga_id]) for c in taken if c.saga_id in by_id]


async def _withdrawal_events(connection: Connection, taken: Sequence[Change]) -> list[Event]:
    if not taken:
        return []
    found = await channels.find(connection, {change.saga_id for change in taken})
    return [withdrawal_event(c, found[c.saga_id]) for c in taken if c.saga_id in found]


async def _with_channel_ids(connection: Connection, events: list[Event]) -> list[Event]:
    """Returns the events, those about a claim with its channel."""
    claims = {
        place: event.data
        for place, event in enumerate(events)
        if isinstance(event.data, SettlementData) and event.data.protocol == CHANNEL_CLAIM
    }
    if not claims:
        return events
    ids = await search.channels_of(connection, [data.settlement_id for data in claims.values()])
    named = list(events)
    for place, data in claims.items():
        with_id = replace(data, channel_id=ids.get(data.settlement_id))
        named[place] = replace(events[place], data=with_id)
    return named


async def _next_members(
    connection: Connection, shared: Sequence[tuple[Change, Payout]]
) -> list[Event]:
    """Events for a page of each payout's members. One with more goes back into the queue."""
    turn = MAX_MEMBERS // max(sum(payout.members > 1 for _, payout in shared), 1)
    starts = [(change.saga_id, change.after) for change, _ in shared]
    pages = await members.pages(connection, starts, turn)
    events: list[Event] = []
    unfinished = []
    for (change, payout), page in zip(shared, pages, strict=True):
        events += member_events(change, payout, page)
        if len(page) == turn:
            unfinished.append(replace(change, after=page[-1].settlement_id))
    await changes.put(connection, unfinished)
    return events
