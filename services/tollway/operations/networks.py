"""Asks the configured chains whether a payment can be pulled, and a merchant paid."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final

from tollway.cache import Recent
from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import AccountWatcher, Refusal, Treasury, Unavailable, Verifier
from tollway.chains.rpc import JsonRpc
from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.saga.merchants import Merchant

FRESH_SECONDS: Final = 5
# A destination that is slower than this counts as down, and one that is down bars nothing.
DESTINATION_SECONDS: Final = 2


class Chains:
    def __init__(self, settings: Settings, rpc: Callable[[Network], JsonRpc], clock: Clock) -> None:
        self._settings = settings
        self.verifiers: dict[str, Verifier] = {}
        self._treasuries: dict[str, Treasury] = {}
        self._clock = clock
        self._nodes = {id: rpc(network) for id, network in settings.networks.items()}
        self._variants: dict[tuple[str, str, tuple[str, ...]], Verifier] = {}
        for id, network in settings.networks.items():
            adapter, node = adapter_of(network), self._nodes[id]
            self.verifiers[id] = adapter.verifier(network, node, clock)
            self._treasuries[id] = adapter.treasury(network, node, clock)
        # Each network's `treasury` setting. `Addresses` knows which treasury is current.
        self.treasury_addresses = {
            id: self.verifiers[id].address(network.treasury)
            for id, network in settings.networks.items()
        }
        self.schemes = {id: verifier.schemes for id, verifier in self.verifiers.items()}
        self._confirmed: set[str] = set()
        self._has_gas = Recent(self._ask_gas, FRESH_SECONDS)
        self._room = Recent(self.room, FRESH_SECONDS)
        self._mint_room = Recent(partial(self._ask_room, bridged=True), FRESH_SECONDS)

    def gas_addresses(self, network: str) -> list[str]:
        """Returns the network's gas addresses, each in its one spelling."""
        listed = self._settings.networks[network].gas_addresses
        return list(map(self.verifiers[network].address, listed))

    def verifier_of(self, network: Network) -> Verifier:
        """Returns a verifier for a network whose treasury or gas keys differ from the settings'."""
        if network == self._settings.networks[network.id]:
            return self.verifiers[network.id]
        key = (network.id, network.treasury, network.gas_addresses)
        if key not in self._variants:
            node = self._nodes[network.id]
            self._variants[key] = adapter_of(network).verifier(network, node, self._clock)
        return self._variants[key]

    async def check_source(self, network: str, gas_addresses: Sequence[str] = ()) -> None:
        """Raises `Refusal` if none of these gas keys, or of all, could pay for a pull."""
        payers = tuple(gas_addresses) or self._settings.networks[network].gas_addresses
        if not await self._has_gas((network, payers)):
            raise Refusal("facilitator_out_of_gas", f"no gas key on {network} has any gas")

    async def check_destination(
        self, merchant: Merchant, amount: int, *, bridged: bool = False
    ) -> None:
        account = (merchant.network, merchant.wallet)
        room = await (self._mint_room(account) if bridged else self._room(account))
        if isinstance(room, Refusal):
            raise Refusal(room.code, room.detail)
        if room is not None and room < amount:
            raise Refusal("recipient_cannot_receive", "the merchant's wallet is at its limit")

    async def lacks_account(self, merchant: Merchant, *, bridged: bool) -> bool:
        """Whether the wallet has no token account. It shares `check_destination`'s look."""
        await (self._mint_room if bridged else self._room)((merchant.network, merchant.wallet))
        verifier = self.verifiers[merchant.network]
        return isinstance(verifier, AccountWatcher) and verifier.lacks_account(merchant.wallet)

    async def room(self, account: tuple[str, str]) -> int | Refusal | None:
        """Returns how much a (network, wallet) can receive, or None if its chain is away."""
        return await self._ask_room(account, bridged=False)

    async def _ask_room(self, account: tuple[str, str], bridged: bool) -> int | Refusal | None:
        network, wallet = account
        verifier = self.verifiers[network]
        try:
            # It may have become one of our own addresses since it was registered.
            verifier.wallet(wallet)
        except ValueError as error:
            return Refusal("recipient_cannot_receive", f"the merchant's wallet: {error}")
        try:
            async with asyncio.timeout(DESTINATION_SECONDS):
                return await (verifier.mint_room(wallet) if bridged else verifier.room(wallet))
        except Refusal as refusal:
            return refusal
        except (Unavailable, TimeoutError):
            return None

    async def _ask_gas(self, question: tuple[str, tuple[str, ...]]) -> bool:
        network, payers = question
        treasury = self._treasuries[network]
        if network not in self._confirmed:
            await treasury.check()
            self._confirmed.add(network)
        for address in payers:
            if await treasury.gas_balance(address):
                return True
        return False
