"""Sends a treasury's nonce fence, and tells the guard when all of it is final."""

import logging
from collections.abc import Sequence
from typing import Protocol

from tollway.chains.fence import fence_for
from tollway.chains.network import Network
from tollway.chains.sender.attempts import EffectRequest
from tollway.chains.sender.sender import Sender
from tollway.messages.outcomes import Failed

log = logging.getLogger(__name__)


class SeenEffects(Protocol):
    async def seen_final(self, keys: Sequence[str]) -> set[str]:
        """The effects of which the guard has found an attempt in the treasury's final history."""


class Fence:
    def __init__(self, network: Network, sender: Sender, book: SeenEffects) -> None:
        self._network = network
        self._sender = sender
        self._book = book

    async def is_final(self, epoch: str) -> bool:
        """Sends the fence's missing transactions, and returns whether all are final.

        One that loses its nonce is signed again under a higher one. Only those count that the guard
        has found, since it has then read all the nonces below them.
        """
        network = self._network
        fence = {
            EffectRequest.for_upkeep(network.id, upkeep).key: upkeep
            for upkeep in fence_for(epoch, network.fence_size)
        }
        seen = await self._book.seen_final(list(fence)) if fence else set()
        missing = [upkeep for key, upkeep in fence.items() if key not in seen]
        results = await self._sender.do_upkeep(missing)
        if failed := next((each for each in results.values() if isinstance(each, Failed)), None):
            log.warning("the nonce fence on %s is held up: %s", network.id, failed.reason)
        return not missing
