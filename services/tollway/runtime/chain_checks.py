"""Holds each network back until its nodes show the configured chain. The others go on."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from enum import StrEnum, auto
from time import monotonic
from typing import Final

from msgspec import Struct
from prometheus_client import Gauge

from tollway.chains.ports import Misconfigured
from tollway.config.secrets import ConfigError
from tollway.loops import Outage, log_failure

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS: Final = 1
# A fault that has lasted this long is no hiccup. Checks, which a plan meters, then slow down.
LASTING_SECONDS: Final = 15
LASTING_PAUSE_SECONDS: Final = 5

UNUSABLE: Final = Gauge(
    "tollway_network_unusable", "1 until its nodes pass their check", ["network", "cause"]
)


class Cause(StrEnum):
    # A node does not show the chain or the contracts that the settings name.
    WRONG = auto()
    DOWN = auto()
    # A node gave an answer that Tollway has no reading for.
    ODD = auto()


class Fault(Struct, frozen=True):
    cause: Cause
    detail: str
    is_lasting: bool


class ChainChecks:
    def __init__(self, networks: Iterable[str]) -> None:
        self._networks = list(networks)
        # The networks whose last check failed.
        self.faults: dict[str, Fault] = {}

    async def until_passed(
        self, network: str, check: Callable[[], Awaitable[None]], *, is_needed: bool = True
    ) -> None:
        """Raises `ConfigError` once all networks are wrong, if the process needs one to work."""
        began = monotonic()
        while fault := await _fault_of(network, check, began):
            self.faults[network] = fault
            _export(network, fault.cause)
            if is_needed and (wrong := self._all_wrong()):
                raise ConfigError("; ".join(wrong))
            is_lasting = monotonic() - began > LASTING_SECONDS
            await asyncio.sleep(LASTING_PAUSE_SECONDS if is_lasting else FIRST_PAUSE_SECONDS)
        if self.faults.pop(network, None):
            log.info("%s has passed its check", network)
        _export(network, None)

    def _all_wrong(self) -> list[str]:
        wrong = [fault.detail for fault in self.faults.values() if fault.cause is Cause.WRONG]
        return wrong if len(wrong) == len(self._networks) else []


async def _fault_of(
    network: str, check: Callable[[], Awaitable[None]], began: float
) -> Fault | None:
    try:
        await check()
    except Misconfigured as error:
        log.error("%s is not served: %s", network, error)
        return Fault(Cause.WRONG, str(error), is_lasting=True)
    except Exception as error:
        log_failure(f"checking {network}", error)
        is_lasting = monotonic() - began > LASTING_SECONDS
        if isinstance(error, Outage):
            return Fault(Cause.DOWN, str(error), is_lasting)
        return Fault(Cause.ODD, f"a node of {network} answers oddly", is_lasting)
    return None


def _export(network: str, found: Cause | None) -> None:
    for cause in Cause:
        UNUSABLE.labels(network, cause).set(cause is found)
