"""The treasuries and gas keys that sellers are told of, and that buyers may still name."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from tollway.cache import Shared
from tollway.chains.network import Network
from tollway.config.settings import Settings
from tollway.loops import Batcher, Outage
from tollway.operations.networks import Chains
from tollway.store import gas_keys, treasuries
from tollway.store.database import Database
from tollway.store.gas_keys import Retirement
from tollway.store.rosters import Roster, Standing, listed_as

FRESH_SECONDS: Final = 1
# `/supported` is answered from what was last read if the database takes longer than this.
PATIENCE_SECONDS: Final = 1


class NetworkAddresses(Struct, frozen=True, kw_only=True):
    """One network's addresses as they stand. Each is in its one spelling."""

    roster: Roster
    # What sellers put in `payTo`. None between a leak and its replacement.
    treasury: str | None
    # Those in use, in the settings' order.
    gas: Sequence[str]
    retired_gas: Mapping[str, Retirement]
    # The settings with that treasury and those gas keys.
    network: Network

    def accepts_treasury(self, address: str) -> bool:
        row = self.roster.find(address)
        return address == self.treasury or bool(
            row and row.is_accepted and row in self.roster.listed
        )

    def accepts_gas_key(self, address: str) -> bool:
        retirement = self.retired_gas.get(address)
        return address in self.gas or retirement is None or retirement.seconds_left > 0


class Addresses:
    def __init__(self, settings: Settings, database: Database, chains: Chains) -> None:
        self._settings = settings
        self._database = database
        self._chains = chains
        self._recent = Shared(self._read)
        self._fresh = Batcher(self._read_for_each)
        self.last: dict[str, NetworkAddresses] = {}

    async def recent(self, network: str) -> NetworkAddresses:
        return (await self._recent.get(FRESH_SECONDS))[network]

    async def fresh(self, network: str) -> NetworkAddresses:
        """Returns what a read shows that began after this call."""
        return await self._fresh(network)

    async def pay_to(self) -> dict[str, str]:
        """Returns `payTo` by network, as it is now. A seller may keep it for long."""
        rosters = await treasuries.rosters(self._database, self._settings.networks.values())
        if not any(row.is_replaced for roster in rosters.values() for row in roster.rows):
            return self._chains.treasury_addresses
        found = {id: self._of(roster, {}).treasury for id, roster in rosters.items()}
        return {id: treasury for id, treasury in found.items() if treasury}

    async def last_known(self) -> dict[str, NetworkAddresses]:
        """Does not raise: a seller that cannot read `/supported` does not start."""
        with suppress(Outage, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await self._recent.get(FRESH_SECONDS)
        networks = self._settings.networks
        return self.last or {id: self._of(Roster(networks[id]), {}) for id in networks}

    async def _read_for_each(self, networks: Sequence[str]) -> list[NetworkAddresses]:
        found = await self._read()
        return [found[id] for id in networks]

    async def _read(self) -> dict[str, NetworkAddresses]:
        rosters = await treasuries.rosters(self._database, self._settings.networks.values())
        retirements = await gas_keys.retirements(self._database)
        self.last = {id: self._of(roster, retirements) for id, roster in rosters.items()}
        return self.last

    def _of(
        self, roster: Roster, retirements: Mapping[tuple[str, str], Retirement]
    ) -> NetworkAddresses:
        network, advertised = roster.network, pay_to_of(roster)
        listed = self._chains.gas_addresses(network.id)
        retired = {a: retirements[network.id, a] for a in listed if (network.id, a) in retirements}
        # As in a sender, settings that have no other key go on with the retired ones.
        gas = [address for address in listed if address not in retired] or listed
        if advertised:
            network = network.with_treasury(advertised)
        return NetworkAddresses(
            roster=roster,
            treasury=advertised and self._chains.verifiers[network.id].address(advertised),
            gas=gas,
            retired_gas=retired,
            network=replace(network, gas_addresses=tuple(gas)) if retired else network,
        )


def pay_to_of(roster: Roster) -> str | None:
    """Returns the current treasury, or a retiring one if the settings lack its successor."""
    if roster.advertised:
        return roster.advertised
    if any(row.standing is Standing.CURRENT for row in roster.rows):
        for row in reversed(roster.listed):
            if row.is_accepted:
                return listed_as(roster.network, row.address)
    return None
