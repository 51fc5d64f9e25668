"""Gives payouts their traces."""

from typing import Final

from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.context import Context

from tollway.runtime.telemetry import context_of, traceparent_of, tracer
from tollway.saga.pooling import Batch

# OpenTelemetry keeps no more links on a span.
MAX_LINKS: Final = 128


def traced(batch: Batch) -> Batch:
    """Returns the batch with a trace: a shared payout gets a new one, linked to its members'."""
    if batch.payout.traceparent:
        return batch
    links = [
        trace.Link(trace.get_current_span(context_of(member.traceparent)).get_span_context())
        for member in batch.members[:MAX_LINKS]
    ]
    span = tracer.start_span("payout", Context(), links=links, attributes=batch.payout.labels)
    span.end()
    return replace(batch, payout=replace(batch.payout, traceparent=traceparent_of(span)))
