"""How the local Iris behaves, and its rate limit. A test changes it through `/control`."""

from collections import deque
from typing import Annotated, Final

from msgspec import Meta, Struct

NonNegative = Annotated[float, Meta(ge=0, le=10**9)]

# Circle's is five minutes, which would stall a local stack for too long.
PENALTY_SECONDS: Final = 5


class Behaviour(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    # How long a burn stays pending after it is first asked about, and a re-attestation takes.
    delay_seconds: NonNegative = 0.2
    # Every request gets this HTTP status.
    outage_status: Annotated[int, Meta(ge=400, le=599)] | None = None
    requests_per_second: Annotated[int, Meta(ge=1)] = 35
    penalty_seconds: NonNegative = PENALTY_SECONDS
    fast_fee_bps: Annotated[float, Meta(ge=0, le=5000)] = 1.3
    # How many of the destination's blocks a fast attestation lasts.
    expiry_blocks: Annotated[int, Meta(ge=0, le=10**9)] = 172_800
    attester_generation: Annotated[int, Meta(ge=0)] = 0


class RateLimit:
    """Iris's rate limit: after one request too many in a second, all are refused for a while."""

    def __init__(self) -> None:
        self._last_second: deque[float] = deque()
        self._tripped_at = float("-inf")
        self.requests = 0
        self.refused = 0
        self.peak_per_second = 0

    def admits(self, now: float, behaviour: Behaviour) -> bool:
        self.requests += 1
        self._last_second.append(now)
        while self._last_second[0] <= now - 1:
            self._last_second.popleft()
        self.peak_per_second = max(self.peak_per_second, len(self._last_second))
        if now >= self._tripped_at + behaviour.penalty_seconds:
            if len(self._last_second) <= behaviour.requests_per_second:
                return True
            self._tripped_at = now
        self.refused += 1
        return False
