"""Reads logs in ranges that the node accepts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, Final

from tollway.chains.evm.node import Block, Log, Node, NodeBehind
from tollway.chains.ports import Unavailable
from tollway.chains.rpc import RpcError
from tollway.chains.rpc.diagnosis import Trouble
from tollway.chains.rpc.errors import Throttled

# A page with more logs than this makes the next one narrower.
CROWDED: Final = 5000
# Where a node allows only short ranges, so many of them make one page.
RANGES_PER_PAGE: Final = 16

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
        self._widest = widest_span

    async def page(
        self, filters: Filters, blocks: range, under: Block, *, from_end: bool = False
    ) -> tuple[range, list[Log]]:
        """The part of `blocks` that one request could cover, and the logs in it."""
        limit = self._node.rpc.page_limit("eth_getLogs", self._widest)
        while blocks:
            span = limit.size(monotonic())
            part = blocks[-span:] if from_end else blocks[:span]
            try:
                logs = await self._node.logs(filters, part, under)
            except (NodeBehind, Throttled):
                raise
            except Unavailable as error:
                # A timeout, or words that we do not know, may be about the range too.
                refusal = error if isinstance(error, RpcError) else None
                named = refusal.limit if refusal and refusal.kind is Trouble.RANGE else None
                if len(part) > 1:
                    limit.note_refusal(len(part), named, monotonic())
                elif refusal:
                    limit.forget()
                if len(part) == 1 or not refusal:
                    raise
            else:
                if len(logs) > CROWDED and len(part) > 1:
                    limit.note_refusal(len(part), None, monotonic())
                else:
                    limit.note_pass(len(part))
                return part, logs
        return blocks, []

    async def pages(self, filters: Filters, blocks: range, under: Block) -> tuple[range, list[Log]]:
        """As `page`, over several requests. One that fails ends it, and loses nothing before it."""
        read, logs = await self.page(filters, blocks, under)
        with suppress(Unavailable):
            for _ in range(RANGES_PER_PAGE - 1):
                if len(logs) > CROWDED or not (rest := blocks[len(read) : self._widest]):
                    break
                part, found = await self.page(filters, rest, under)
                read, logs = blocks[: len(read) + len(part)], logs + found
        return read, logs

    async def whole(self, filters: Filters, blocks: range, under: Block) -> list[Log]:
        logs: list[Log] = []
        while blocks:
            part, found = await self.page(filters, blocks, under)
            logs += found
            blocks = blocks[len(part) :]
        return logs
