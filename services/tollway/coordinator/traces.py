"""Gives a shared payout a trace of its own, and links it with its members' traces both ways."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Final

from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.context import Context

from tollway.runtime.telemetry import context_of, is_unsampled, traceparent_of, tracer
from tollway.saga.pooling import Batch
from tollway.saga.records import Payout

log = logging.getLogger(__name__)

# OpenTelemetry keeps no more links on a span.
MAX_LINKS: Final = 128
# After each `MAX_LINKS` members. The exporter drops the spans that it cannot keep up with.
PAUSE_SECONDS: Final = 0.1
MAX_WAITING_MEMBERS: Final = 500_000


def traced(batch: Batch) -> Batch:
    """Returns the batch with a trace: a shared payout's is new, and links to its first members."""
    if batch.payout.traceparent:
        return batch
    links = _links(member.traceparent for member in batch.members[:MAX_LINKS])
    span = tracer.start_span("payout", Context(), links=links, attributes=batch.payout.labels)
    span.end()
    return replace(batch, payout=replace(batch.payout, traceparent=traceparent_of(span)))


class MemberLinks:
    """Makes the links that `traced` leaves, in the background, so that no payout waits for them."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Payout, list[str]]] = deque()
        self._members = 0
        self._task: asyncio.Task[None] | None = None

    def add(self, batch: Batch) -> None:
        """Takes a batch that has been committed."""
        payout = batch.payout
        if not payout.traceparent or is_unsampled(payout.traceparent):
            return
        members = [member.traceparent for member in batch.members]
        if members in ([], [payout.traceparent]):
            return
        if self._members + len(members) > MAX_WAITING_MEMBERS:
            log.warning("%s is not linked to its members' traces: too many wait", payout.id)
            return
        self._waiting.append((payout, members))
        self._members += len(members)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._link_waiting())

    async def _link_waiting(self) -> None:
        while self._waiting:
            payout, members = self._waiting.popleft()
            for start in range(0, len(members), MAX_LINKS):
                some = members[start : start + MAX_LINKS]
                if start:
                    _link_from_payout(payout, some)
                _link_to_payout(payout, some)
                self._members -= len(some)
                await asyncio.sleep(PAUSE_SECONDS * len(some) / MAX_LINKS)


def _link_from_payout(payout: Payout, members: Sequence[str]) -> None:
    parent, links = context_of(payout.traceparent), _links(members)
    tracer.start_span("payout members", parent, links=links, attributes=payout.labels).end()


def _link_to_payout(payout: Payout, members: Sequence[str]) -> None:
    links = _links([payout.traceparent])
    # For the viewers that show no links.
    attributes = {"tollway.payout_trace_id": trace.format_trace_id(links[0].context.trace_id)}
    for member in members:
        if member and not is_unsampled(member):
            parent = context_of(member)
            tracer.start_span("joined payout", parent, links=links, attributes=attributes).end()


def _links(traceparents: Iterable[str]) -> list[trace.Link]:
    spans = (trace.get_current_span(context_of(each)) for each in traceparents if each)
    return [trace.Link(span.get_span_context()) for span in spans]
