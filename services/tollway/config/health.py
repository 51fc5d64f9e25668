"""How often Tollway looks at itself, and when it stops taking payments that it cannot pay out."""

import math

from tollway.chains.network import Seconds, Section


class Health(Section, frozen=True, kw_only=True):
    """docs/monitoring.md explains each."""

    # A treasury that has been unable to pay out for this long takes no new payments.
    close_after_seconds: Seconds | None = None
    # How often each process reads what its gauges show.
    watch_seconds: Seconds = 15

    @property
    def beat_seconds(self) -> float:
        """How often a burner reports. A live one must never look gone for long enough to close."""
        return min(self.watch_seconds, (self.close_after_seconds or math.inf) / 4)

    @property
    def probe_seconds(self) -> float:
        """How often nodes and Iris are asked, whose calls are metered."""
        return 4 * self.watch_seconds
