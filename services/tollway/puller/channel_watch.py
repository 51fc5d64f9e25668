"""Reads one network's channels: credits final claims, meets withdrawals, and asks for sweeps."""

import logging
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Final

from msgspec.structs import replace

from tollway.chains.channel_ports import ChannelContract
from tollway.chains.network import Network
from tollway.clock import Clock
from tollway.loops import Outage, log_failure
from tollway.saga.channels import following
from tollway.saga.channels.calls import Sweep, new_call
from tollway.saga.channels.contract import Claimed, Search
from tollway.saga.channels.records import Channel, FinalClaim, withdrawal_of
from tollway.saga.records import settlement_id
from tollway.store import treasuries
from tollway.store.channels import authorizers, calls, channels, claims, sweeps
from tollway.store.database import Connection, Database
from tollway.store.rosters import Roster, listed_as, same_address

log = logging.getLogger(__name__)

MAX_PER_READING: Final = 100
# A channel is taken again after this long if it could not be read.
LEASE: Final = timedelta(seconds=15)


class ChannelWatch:
    def __init__(
        self,
        database: Database,
        network: Network,
        contract: ChannelContract,
        clock: Clock,
        on_new_call: Callable[[], object],
    ) -> None:
        self._database = database
        self._network = network
        self._contract = contract
        self._clock = clock
        self._on_new_call = on_new_call
        self._shortest_pause = timedelta(seconds=network.treasury_watch_seconds)

    async def watch(self) -> None:
        for job in (self._note_events, self._sweep_if_needed):
            try:
                await job()
            except Outage as error:
                log_failure(f"watching the channels of {self._network.id}", error)
        while await self._read_due():
            pass

    async def _note_events(self) -> None:
        database, network = self._database, self._network.id
        if await channels.has_open(database, network) and (ids := await self._contract.changed()):
            await channels.hurry(database, network, ids, self._clock())

    async def _sweep_if_needed(self) -> None:
        """One sweep at a time will do: any that is not final yet came after every final claim."""
        database, network = self._database, self._network
        for receiver in await sweeps.needed(database, network.id):
            if await sweeps.is_under_way(database, network.id, receiver):
                continue
            due = await self._contract.receivable(receiver)
            if due.claimed > due.swept:
                sweep = Sweep(receiver=receiver, until=due.claimed)
                await calls.put(database, new_call(network.id, None, sweep, self._clock()))
                self._on_new_call()

    async def _read_due(self) -> bool:
        database, network, now = self._database, self._network.id, self._clock()
        taken = await channels.take_due(database, network, now, now + LEASE, MAX_PER_READING)
        if not taken:
            return False
        try:
            final = await self._contract.final_height()
            reading = await self._contract.read([channel.id for channel in taken])
        except Outage:
            # The next backend may answer, so they do not wait for the lease to end.
            await channels.give_back(database, [channel.id for channel in taken], now)
            raise
        searches = await self._search(taken, final)
        roster = await treasuries.roster(database, self._network)
        keys = await authorizers.load(database, network)
        async with database.transaction() as connection:
            unchanged, read = await channels.lock_unchanged(connection, taken), []
            for before in (channel for channel in taken if channel.id in unchanged):
                after, found = before, []
                if search := searches.get(before.id):
                    found = following.next_claims(before, search.events)
                    after = following.after_search(before, search, final)
                after = following.after_reading(after, reading, final, self._clock())
                pause = following.pause_after(after, self._clock(), self._shortest_pause)
                read.append(replace(after, due_at=self._clock() + pause))
                await _tell_of_withdrawal(connection, before, after, self._clock())
                if self._is_credited(after, roster, keys):
                    await self._credit(connection, after, found)
                elif found:
                    log.error("the claims on %s are not credited: see its receiver", after.id)
            await channels.store_readings(connection, read, now + LEASE)
        # Afterwards, since calls are locked before channels. The next reading asks again.
        leaving = (channel for channel in read if channel.state.withdrawal_started)
        credited = (channel for channel in leaving if self._is_credited(channel, roster, keys))
        await self._claim_before_withdrawals([c for c in credited if self._signs_for(c, keys)])
        return len(taken) == MAX_PER_READING

    async def _search(self, taken: Sequence[Channel], final: int) -> dict[str, Search]:
        """One search for all channels that await events. Its failure must not hide a withdrawal."""
        starts = {c.id: n for c in taken if (n := following.search_start(c, final)) is not None}
        try:
            if starts:
                found = await self._contract.final_claims(list(starts), min(starts.values()))
                return dict.fromkeys(starts, found)
        except Outage as error:
            log_failure(f"reading the claims on {self._network.id}", error)
        return {}

    def _is_credited(self, channel: Channel, roster: Roster, keys: Sequence[str]) -> bool:
        """The gateway wrote the row, and a credited claim is what lets money leave a treasury."""
        config = channel.config
        is_usdc = same_address(channel.network, config.token, self._network.usdc)
        if not is_usdc or self._contract.id_of(config) != channel.id:
            return False
        if channel.direct:
            return not listed_as(self._network, config.receiver)
        return self._signs_for(channel, keys) and roster.takes_claims(config.receiver)

    def _signs_for(self, channel: Channel, keys: Sequence[str]) -> bool:
        own = (self._contract.authorizer(key, channel.merchant_id) for key in keys)
        return channel.config.receiver_authorizer in own

    async def _credit(self, connection: Connection, channel: Channel, found: list[Claimed]) -> None:
        for event in found:
            payment = self._contract.payment_of(channel.config, event)
            claim = FinalClaim(
                settlement_id=settlement_id(payment),
                channel_id=channel.id,
                payment=payment,
                tx_hash=event.tx_hash,
            )
            await claims.add(connection, channel, claim)

    async def _claim_before_withdrawals(self, read: Sequence[Channel]) -> None:
        now = self._clock()
        urgent = [
            new_call(channel.network, channel.merchant_id, claim, now, channel.traceparent)
            for channel in read
            if (claim := following.claim_before_withdrawal(channel, now))
        ]
        if urgent and await calls.put(self._database, *urgent):
            self._on_new_call()


async def _tell_of_withdrawal(
    connection: Connection, before: Channel, after: Channel, now: datetime
) -> None:
    was_told = before.read_at and before.state.withdrawal_started == after.state.withdrawal_started
    if not was_told and (withdrawal := withdrawal_of(after.config, after.state)):
        await channels.tell_of_withdrawal(connection, after, withdrawal, now)
