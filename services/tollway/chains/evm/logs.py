"""Reads logs in ranges that the node accepts."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Final

from tollway.chains.evm.node import Block, Log, Node, NodeBehind
from tollway.chains.ports import Unavailable

# A page with more logs than this makes the next one narrower.
CROWDED: Final = 5000
# After this many full pages in a row, a wider one is tried again.
WIDEN_AFTER: Final = 16

_TOO_WIDE: Final = re.compile(r"range|results|size|too (large|wide|many (blocks|logs))|413", re.I)

Filters = Sequence[Mapping[str, Any]]


def log_filter(contract: str, *topics: bytes | Sequence[bytes] | None) -> dict[str, Any]:
    """An `eth_getLogs` filter. Each topic is one value, any of several, or None for all."""

    def wire(topic: bytes | Sequence[bytes] | None) -> object:
        if isinstance(topic, bytes):
            return "0x" + topic.hex()
        return topic and [wire(choice) for choice in topic]

    return {"address": contract, "topics": [wire(topic) for topic in topics]}


class LogReader:
    def __init__(self, node: Node, widest_span: int) -> None:
        self._node = node
        self._widest = self._span = widest_span
        self._full_pages = 0

    async def page(
        self, filters: Filters, blocks: range, under: Block, *, from_end: bool = False
    ) -> tuple[range, list[Log]]:
        """The part of `blocks` that one request could cover, and the logs in it."""
        while blocks:
            part = blocks[-self._span :] if from_end else blocks[: self._span]
            try:
                logs = await self._node.logs(filters, part, under)
            except NodeBehind:
                raise
            except Unavailable as error:
                # A timeout may be about the range too, so any failure narrows the next try.
                self._narrow(len(part))
                if len(part) == 1 or not _TOO_WIDE.search(str(error)):
                    raise
            else:
                self._adapt(len(part), len(logs))
                return part, logs
        return blocks, []

    async def whole(self, filters: Filters, blocks: range, under: Block) -> list[Log]:
        logs: list[Log] = []
        while blocks:
            part, found = await self.page(filters, blocks, under)
            logs += found
            blocks = blocks[len(part) :]
        return logs

    def _narrow(self, width: int) -> None:
        self._span, self._full_pages = max(1, width // 2), 0

    def _adapt(self, width: int, logs: int) -> None:
        if logs > CROWDED:
            self._narrow(width)
        elif width == self._span:
            self._full_pages += 1
            if self._full_pages >= WIDEN_AFTER:
                self._span, self._full_pages = min(self._widest, 2 * width), 0
