"""Which ways to pay are on offer: those that are turned on, and whose contracts have code."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Final

from tollway.cache import Recent
from tollway.chains.network import Network
from tollway.chains.ports import EXACT, PERMIT2, ContractReader, Misconfigured, Refusal, Verifier
from tollway.loops import Outage
from tollway.store import kinds
from tollway.store.database import Database

FRESH_SECONDS: Final = 15
# For the node, and then for the database. `/supported` must answer while either is away.
PATIENCE_SECONDS: Final = 1


class Kinds:
    """A kind is one of the words of the setting `schemes`."""

    def __init__(
        self, networks: Mapping[str, Network], database: Database, verifiers: Mapping[str, Verifier]
    ) -> None:
        self._networks = networks
        self._verifiers = verifiers
        self._database = database
        self._lacking = Recent(self._ask_chain, FRESH_SECONDS)
        self._stored = Recent(partial(kinds.load, database), FRESH_SECONDS)
        self._deployed: dict[str, frozenset[str]] = {}
        self._saved: dict[str, frozenset[str]] = {}

    async def on_offer(self, network: str) -> frozenset[str]:
        """Does not raise. While the node is away, what was last seen stands."""
        turned_on = frozenset(self._networks[network].kinds)
        if turned_on == {EXACT}:
            return turned_on
        with suppress(Outage, Misconfigured, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._lacking(network)
        if network not in self._deployed:
            with suppress(Outage, TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    return turned_on & (await self._stored(network) | {EXACT})
        return turned_on & self._deployed.get(network, {EXACT})

    async def require(self, network: str, kind: str) -> None:
        """Raises `Refusal` unless the kind is on offer, or `Unavailable` if no node can say."""
        self.require_turned_on(network, kind)
        if kind == EXACT:
            return
        try:
            lacking = (await self._lacking(network))[kind]
        except Outage:
            if kind in self._deployed.get(network, ()):
                return
            raise
        if lacking:
            raise _refusal(
                kind,
                f'{_setting(network)} has "{kind}", but there is no code at {" or ".join(lacking)}',
            )

    def require_turned_on(self, network: str, kind: str) -> None:
        if kind not in self._networks[network].kinds:
            raise _refusal(kind, f'"{kind}" is off: the operator can add it to {_setting(network)}')

    async def _ask_chain(self, network: str) -> Mapping[str, list[str]]:
        verifier = self._verifiers[network]
        lacking = await verifier.lacking_code() if isinstance(verifier, ContractReader) else {}
        deployed = self._deployed[network] = frozenset(k for k in lacking if not lacking[k])
        if self._saved.get(network) != deployed:
            with suppress(Outage):
                await kinds.save(self._database, network, deployed)
                self._saved[network] = deployed
        return lacking


def _setting(network: str) -> str:
    return f'networks."{network}".schemes'


def _refusal(kind: str, detail: str) -> Refusal:
    if kind in (EXACT, PERMIT2):
        return Refusal("unsupported_payload_type", detail)
    return Refusal("unsupported_scheme", detail)
