"""Keeps a fault of this gateway's from being blamed on a payment."""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Final

from tollway.chains.ports import Misconfigured, Refusal, Unavailable
from tollway.loops import log_failure
from tollway.operations.errors import ApiError
from tollway.runtime.chain_checks import Cause, ChainChecks
from tollway.runtime.clocks import TOLERANCE_SECONDS, Clocks, describe
from tollway.store.database import DatabaseAway
from tollway.store.readings import Obstacle

# Causes that no buyer or seller can mend, and that only a payment's checks bring to light.
_REPORTED: Final = frozenset(
    {"backlog_full", "route_full", "screening_unavailable"}
    | {"contract_paused", "paused", "gas_price_above_ceiling", "out_of_gas_funds"}
)


class NodesAway(Unavailable):
    """Its message is fit for sellers: it quotes no provider."""


class OwnFaults:
    def __init__(
        self,
        checks: ChainChecks,
        clocks: Clocks,
        refusals: MutableMapping[tuple[str, str], Obstacle] | None = None,
    ) -> None:
        """`refusals` is kept up to date with the routes whose last payment met such a cause."""
        self._refusals = {} if refusals is None else refusals
        self._checks = checks
        self._clocks = clocks

    @contextmanager
    def named(self, source: str, destination: str) -> Iterator[None]:
        """Wraps the checks of a new payment. Raises `Refusal` with the cause, where it is ours."""
        for network in (source, destination):
            if (fault := self._checks.faults.get(network)) and fault.cause is Cause.WRONG:
                raise _not_served(network, fault.detail)
        try:
            yield
        except Misconfigured as error:
            raise _not_served(source, str(error)) from None
        except Refusal as refusal:
            self._note(source, destination, Obstacle(refusal.code, refusal.detail))
            # Each scheme and protocol has a code of its own for this, and all use the word.
            if "expired" in str(refusal):
                self._check_clock()
            raise
        except ApiError as error:
            self._note(source, destination, Obstacle(error.problem.error, error.problem.message))
            raise
        except DatabaseAway:
            raise
        except Exception as error:
            fault = self._checks.faults.get(source)
            if fault and fault.cause is Cause.ODD:
                raise NodesAway(fault.detail) from error
            if isinstance(error, Unavailable):
                log_failure(f"checking a payment on {source}", error)
                self._check_clock()  # To a fast clock, every node seems to lag.
                raise NodesAway(f"no node of {source} gave a usable answer") from error
            raise
        self._refusals.pop((source, destination), None)

    def _note(self, source: str, destination: str, obstacle: Obstacle) -> None:
        if obstacle.code in _REPORTED:
            self._refusals[source, destination] = obstacle

    def _check_clock(self) -> None:
        if (error_seconds := self._clocks.error_seconds) > TOLERANCE_SECONDS:
            detail = (
                f"this facilitator's clock is {describe(error_seconds)}, "
                "so it cannot tell whether the payment is still in time"
            )
            raise Refusal("unready", detail) from None


def _not_served(network: str, cause: str) -> Refusal:
    return Refusal("unsupported_route", f"{network} is not served for now: {cause}")
