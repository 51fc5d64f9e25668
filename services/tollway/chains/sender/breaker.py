"""Stops sharing while shared transactions keep failing good pulls.

A payer that gains code after the check burns a whole transaction's gas at little cost to itself,
and can do so again and again.
"""

import logging
from typing import Final

from cachetools import TTLCache
from prometheus_client import Counter

from tollway.clock import Clock

log = logging.getLogger(__name__)

SPOILED: Final = Counter(
    "tollway_shared_transactions_spoiled", "Those that left out a good pull", ["network"]
)
MAX_SPOILED: Final = 5
WINDOW_SECONDS: Final = 600


class SharingBreaker:
    def __init__(self, network: str, clock: Clock) -> None:
        self._network = network
        self._counter = SPOILED.labels(network)
        self._spoiled: TTLCache[str, None] = TTLCache(
            MAX_SPOILED, WINDOW_SECONDS, lambda: clock().timestamp()
        )

    @property
    def allows_sharing(self) -> bool:
        return len(self._spoiled) < MAX_SPOILED

    def note_spoiled(self, tx_hash: str) -> None:
        """The transaction left out a pull that then passed a dry run of its own."""
        if tx_hash in self._spoiled:
            return
        self._spoiled[tx_hash] = None
        self._counter.inc()
        then = "" if self.allows_sharing else ", so all go alone for a while"
        log.warning("%s on %s left out a good pull%s", tx_hash, self._network, then)
