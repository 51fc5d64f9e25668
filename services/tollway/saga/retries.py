"""The retry table. Configuration overrides it, row by row."""

from collections.abc import Mapping
from typing import Annotated, Final

from msgspec import Meta, Struct

from tollway.messages.steps import Step

_Seconds = Annotated[float, Meta(gt=0, le=10**9)]
# Each wait is shortened by up to this share, so that sagas that failed together spread out.
JITTER: Final = 0.25


class RetryPolicy(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    attempt_timeout_seconds: _Seconds
    attempts: Annotated[int, Meta(ge=1, le=1000)]
    first_backoff_seconds: _Seconds
    max_backoff_seconds: _Seconds
    backoff_factor: Annotated[float, Meta(ge=1, le=10)]

    def backoff_seconds(self, failed_attempts: int, chance: float) -> float:
        """Returns the wait before the next attempt. `chance`, from [0, 1), sets the jitter."""
        growth = self.backoff_factor ** min(failed_attempts - 1, 64)
        return min(self.first_backoff_seconds * growth, self.max_backoff_seconds) * (
            1 - JITTER * chance
        )


_ON_CHAIN: Final = RetryPolicy(120, 10, 1, 30, 2)

RETRIES: Final[Mapping[Step, RetryPolicy]] = {
    Step.PULL: _ON_CHAIN,
    Step.TRANSFER: _ON_CHAIN,
    Step.BURN: _ON_CHAIN,
    Step.ATTESTATION: RetryPolicy(1800, 20, 5, 60, 1.5),
    Step.MINT: _ON_CHAIN,
    Step.REFUND: _ON_CHAIN,
    Step.RECORD: RetryPolicy(30, 5, 0.5, 10, 2),
}
