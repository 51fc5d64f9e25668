"""Retires gas keys, and says when one can be dropped from the settings."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import StrEnum, auto
from math import ceil
from typing import Annotated, Final

from msgspec import Meta

from tollway.chains.families import family_of
from tollway.chains.network import Network
from tollway.chains.ports import UPTO, Refusal, Unavailable
from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.operations import journal
from tollway.operations.errors import ApiError, bad_request, busy
from tollway.operations.json_body import Json
from tollway.operations.networks import Chains
from tollway.store import gas_keys
from tollway.store.database import Connection, Database, Queryable
from tollway.store.gas_keys import Retirement
from tollway.store.rosters import same_address

# Stock sellers read /supported once, when they start.
DEFAULT_OVERLAP_SECONDS: Final = 7 * 86_400
# What a gateway accepted or a sender began to sign just before the end is stored within this time.
LATE_WORK_SECONDS: Final = 30


class Overlap(Json):
    overlap_seconds: Annotated[int, Meta(ge=0, le=366 * 86_400)] = DEFAULT_OVERLAP_SECONDS


class GasKeyStanding(StrEnum):
    IN_USE = auto()
    RETIRED = auto()
    # Not in the settings. It is shown for as long as it has open attempts.
    DROPPED = auto()


class GasKeyView(Json, kw_only=True):
    network: str
    address: str
    standing: GasKeyStanding
    accepted_until: datetime | None = None
    open_attempts: int
    # Why the settings must have it. None once it is safe to drop.
    needed_because: str | None = None


def buyers_name_key(network: Network) -> bool:
    return family_of(network.id).buyer_names_gas_key or UPTO in network.kinds


def why_needed(retirement: Retirement | None, open_attempts: int, unpulled: int) -> str | None:
    if retirement is None:
        return "it is in use"
    if retirement.seconds_left > 0:
        return f"buyers may name it until {retirement.accepted_until:%F %T} UTC"
    if open_attempts:
        return f"{open_attempts} of its transactions can still land"
    if unpulled:
        return f"{unpulled} payments that may name it are still to be pulled"
    if (wait := retirement.seconds_left + LATE_WORK_SECONDS) > 0:
        return f"work that was given to it may show for another {ceil(wait)} s"
    return None


async def views_of(source: Queryable, network: Network) -> list[GasKeyView]:
    """Returns the listed keys in their order, and then those that were dropped too early."""
    id = network.id
    # In the order in which work moves on, so that none slips between two reads.
    retired = {a: r for (n, a), r in (await gas_keys.retirements(source)).items() if n == id}
    unpulled = {
        a: await _unpulled(source, network, retirement) for a, retirement in retired.items()
    }
    attempts = await gas_keys.open_attempts(source, id)

    def stored_as(address: str) -> str:
        return next((a for a in (*retired, *attempts) if same_address(id, a, address)), address)

    views = []
    for address in map(stored_as, network.gas_addresses):
        retirement, count = retired.get(address), attempts.pop(address, 0)
        views.append(
            GasKeyView(
                network=id,
                address=address,
                standing=GasKeyStanding.RETIRED if retirement else GasKeyStanding.IN_USE,
                accepted_until=retirement.accepted_until if retirement else None,
                open_attempts=count,
                needed_because=why_needed(retirement, count, unpulled.get(address, 0)),
            )
        )
    treasuries = set(map(stored_as, network.treasury_addresses))
    return views + [
        GasKeyView(
            network=id,
            address=address,
            standing=GasKeyStanding.DROPPED,
            open_attempts=count,
            needed_because=f"{count} of its transactions can still land, and cannot be repriced",
        )
        for address, count in attempts.items()
        if address not in treasuries
    ]


async def count_orphaned(source: Queryable, network: Network) -> int:
    """Returns how many transactions of dropped keys can still land. It counts no others."""
    listed = (*network.gas_addresses, *network.treasury_addresses)
    dropped = [
        signer
        for signer in await gas_keys.busy_signers(source, network.id)
        if not any(same_address(network.id, signer, address) for address in listed)
    ]
    return sum((await gas_keys.open_attempts(source, network.id, dropped)).values())


async def _unpulled(source: Queryable, network: Network, retirement: Retirement) -> int:
    if not buyers_name_key(network):
        return 0
    last = retirement.accepted_until + timedelta(seconds=LATE_WORK_SECONDS)
    return await gas_keys.unpulled_before(source, network.id, last)


async def note_settings(
    database: Database, network: str, addresses: Sequence[str], sender: str, now: datetime
) -> None:
    """Journals the keys that the settings have gained or lost. The first list is no change."""
    async with database.transaction() as connection:
        await gas_keys.lock(connection, network)
        before, after = await gas_keys.listed(connection, network), sorted(set(addresses))
        if before == after:
            return
        await gas_keys.set_listed(connection, network, after)
        if before:
            changes = [f"added {a}" for a in after if a not in before]
            changes += [f"dropped {a}" for a in before if a not in after]
            await journal.record(
                connection,
                network,
                "gas_keys_changed",
                sender,
                now,
                ", ".join(changes),
                before={"gasAddresses": before},
                after={"gasAddresses": after},
            )


class GasKeys:
    """Repeats are safe. Raises `ApiError`."""

    def __init__(
        self, settings: Settings, database: Database, chains: Chains, clock: Clock
    ) -> None:
        self._database = database
        self._chains = chains
        self._clock = clock

    async def retire(
        self, network: Network, text: str, overlap: Overlap, sender: str
    ) -> GasKeyView:
        """Gives the key no new work. For one that is retired, this sets the overlap anew."""
        address = self._listed(network, text)
        others = await self._others_in_use(self._database, network, address)
        if others:
            await self._require_gas(network, others)
        seconds = overlap.overlap_seconds if buyers_name_key(network) else 0
        await self._change(network, address, timedelta(seconds=seconds), sender)
        return await self.show(network, address)

    async def reinstate(self, network: Network, text: str, sender: str) -> GasKeyView:
        await self._change(network, self._listed(network, text), None, sender)
        return await self.show(network, text)

    async def abandon(self, network: Network, text: str, sender: str) -> GasKeyView:
        """Lets other keys make the pulls and mints that a retired key has signed.

        The old bytes may still land. That is safe, since the contracts take each only once.
        Its overlap ends, since no other key could make the pulls that name it.
        """
        address = self._listed(network, text)
        if family_of(network.id).transactions_expire:
            raise bad_request(f"on {network.id} transactions expire by themselves: wait for that")
        async with self._database.transaction() as connection:
            await gas_keys.lock(connection, network.id)
            retirement = (await gas_keys.retirements(connection)).get((network.id, address))
            if retirement is None:
                raise ApiError(409, "gas_key_in_use", "it is in use: retire it first")
            if retirement.seconds_left > 0:
                await self._set_overlap(
                    connection, network, address, retirement, timedelta(), sender
                )
            if voided := await gas_keys.abandon(connection, network.id, address, self._clock()):
                await journal.record(
                    connection,
                    network.id,
                    "gas_key_abandoned",
                    sender,
                    self._clock(),
                    address,
                    before={"address": address, "open": voided},
                    after={"address": address, "open": []},
                )
        return await self.show(network, address)

    async def show(self, network: Network, text: str) -> GasKeyView:
        address, views = self._listed(network, text), await views_of(self._database, network)
        return next(view for view in views if same_address(network.id, view.address, address))

    async def _change(
        self, network: Network, address: str, overlap: timedelta | None, sender: str
    ) -> None:
        async with self._database.transaction() as connection:
            await gas_keys.lock(connection, network.id)
            old = (await gas_keys.retirements(connection)).get((network.id, address))
            if overlap is None and old is None:
                return
            if overlap is None and await gas_keys.is_abandoned(connection, network.id, address):
                message = "it was abandoned, and new work would wait behind its unused nonces"
                raise ApiError(409, "gas_key_abandoned", message)
            if overlap is not None and not await self._others_in_use(connection, network, address):
                message = f"it is the last gas key in use on {network.id}: add another first"
                raise ApiError(409, "last_gas_key", message)
            await self._set_overlap(connection, network, address, old, overlap, sender)

    async def _set_overlap(
        self,
        connection: Connection,
        network: Network,
        address: str,
        old: Retirement | None,
        overlap: timedelta | None,
        sender: str,
    ) -> None:
        until = await gas_keys.set_overlap(connection, network.id, address, overlap)
        await journal.record(
            connection,
            network.id,
            "gas_key_retired" if until else "gas_key_reinstated",
            sender,
            self._clock(),
            address,
            before=_entry(address, old.accepted_until if old else None),
            after=_entry(address, until),
        )

    def _listed(self, network: Network, text: str) -> str:
        try:
            address = self._chains.verifiers[network.id].address(text)
        except ValueError as error:
            raise bad_request(f"address: {error}") from None
        if address not in self._chains.gas_addresses(network.id):
            raise bad_request(f"address: {address} is not in the gasAddresses of {network.id}")
        return address

    async def _others_in_use(self, source: Queryable, network: Network, address: str) -> list[str]:
        retired = await gas_keys.retirements(source)
        listed = self._chains.gas_addresses(network.id)
        return [a for a in listed if a != address and (network.id, a) not in retired]

    async def _require_gas(self, network: Network, others: Sequence[str]) -> None:
        # Where buyers name the key, the first is the one that all of them will be given.
        heirs = others[:1] if buyers_name_key(network) else others
        try:
            await self._chains.check_source(network.id, heirs)
        except Refusal:
            message = f"{' or '.join(heirs)} would take its work, and has no gas: fund it first"
            raise ApiError(409, "facilitator_out_of_gas", message) from None
        except Unavailable as error:
            raise busy("unavailable", f"cannot read the other keys' gas: {error}") from None


def _entry(address: str, accepted_until: datetime | None) -> dict[str, object]:
    standing = GasKeyStanding.RETIRED if accepted_until else GasKeyStanding.IN_USE
    return {"address": address, "standing": standing, "acceptedUntil": accepted_until}
