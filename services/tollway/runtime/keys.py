"""A process's keys. A network waits while its signer is away, and the others go on."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Final

from tollway.chains.channel_ports import Authorizers, ChannelContract
from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import Keys, Unavailable
from tollway.chains.remote_signer import FAILING
from tollway.clock import Clock
from tollway.config.connections import Outbound
from tollway.loops import Outage, log_failure
from tollway.signers.authorizers import open_authorizers
from tollway.signers.opening import OpenKeys
from tollway.store.database import Database
from tollway.store.last_burns import last_burns

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS: Final = 1
LONGEST_PAUSE_SECONDS: Final = 10
# A gas key that has failed gets no work until a probe succeeds.
PROBE_SECONDS: Final = 3


class ProcessKeys:
    def __init__(self, outbound: Outbound, database: Database, clock: Clock) -> None:
        self.remote = OpenKeys(outbound)
        self._database = database
        self._clock = clock
        # By network and treasury: why the keys are not open yet, or None on the first try.
        self._waiting: dict[tuple[str, str], str | None] = {}
        self._has_opened = False

    async def open(self, network: Network, *, treasury: bool) -> Keys:
        """Returns once each remote key has signed, however long that takes.

        Raises `ConfigError` or `Misconfigured` for what an operator must mend.
        """
        name, pause = (network.id, network.treasury), FIRST_PAUSE_SECONDS
        # A gas key's address is known only once it is open, so the setting stands for it.
        failing = FAILING.labels(network.id, network.treasury if treasury else "gasKeys")
        self._waiting[name] = None
        while True:
            try:
                keys = await self.remote.of(network, treasury=treasury)
                if treasury:
                    await check_event_seed(self._database, network, keys, self._clock)
                break
            except Outage as error:
                log_failure(f"opening the keys of {network.id}", error)
                self._waiting[name] = str(error)
                failing.set(isinstance(error, Unavailable))
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
        if self._waiting.pop(name, None):
            log.info("the keys of %s are open", network.id)
        failing.set(0)
        self._has_opened = True
        return keys

    async def authorizers(self, network: Network, contract: ChannelContract) -> Authorizers:
        """Tries once, and raises as `open_authorizers` does. Only channels wait for these keys."""
        failing = FAILING.labels(network.id, "authorizerKeys")
        try:
            held = await open_authorizers(network, contract, self.remote)
        except Unavailable:
            failing.set(1)
            raise
        failing.set(0)
        return held

    def waiting(self) -> Sequence[str]:
        """The networks that wait for a signer."""
        return [id for (id, _), why in self._waiting.items() if why]

    async def problem(self) -> str | None:
        """Why the process is not ready. A wrong key must end it before a deploy counts on it."""
        if None in self._waiting.values():
            return "opening its keys"
        return None if self._has_opened else next(iter(self._waiting.values()), None)

    async def probe_failing(self) -> None:
        """Without work to sign, nothing else would show that a signer is back."""
        failing = (signer.probe() for signer in self.remote.signers if signer.is_failing)
        for outcome in await asyncio.gather(*failing, return_exceptions=True):
            if outcome is not None:
                log_failure("probing a signer", outcome)


async def check_event_seed(database: Database, network: Network, keys: Keys, clock: Clock) -> None:
    """Raises `Misconfigured` if the journal's burns were signed under another seed."""
    if check := getattr(adapter_of(network), "check_event_seed", None):
        check(network, keys, await last_burns(database, network.id), clock())
