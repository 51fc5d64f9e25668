"""A count, a span and a log line for each journal entry."""

import logging
from functools import cache
from typing import Final

from opentelemetry import trace
from prometheus_client import Counter

from tollway.runtime.telemetry import context_of, is_unsampled, trace_id_of, tracer
from tollway.saga.engine import Decision
from tollway.saga.records import Entry, Saga
from tollway.saga.table import TRAITS, Status

log = logging.getLogger(__name__)

ENTRIES: Final = Counter(
    "tollway_journal_entries", "Journal entries", ["network", "event", "state"]
)
_entries: Final = cache(ENTRIES.labels)


def observe(decision: Decision) -> None:
    saga = decision.saga
    is_traced = not is_unsampled(saga.traceparent)
    for entry in decision.entries:
        _entries(saga.network, entry.event, entry.state).inc()
        name = f"{entry.step} {entry.event}" if entry.step else entry.event
        if is_traced:
            with trace.use_span(_span(name, saga, entry), end_on_exit=True):
                _log(name, saga, entry)
        else:
            _log(name, saga, entry, trace_id=trace_id_of(saga.traceparent))


def _log(name: str, saga: Saga, entry: Entry, **more: str) -> None:
    if log.isEnabledFor(level := _level(saga, entry)):
        fields = {"saga_id": saga.id, "state": entry.state, "detail": entry.detail, **more}
        log.log(level, "%s", name, extra={"fields": fields})


def _level(saga: Saga, entry: Entry) -> int:
    if entry.event == "attempt_failed" or TRAITS[saga.state].status is Status.FAILED:
        return logging.WARNING
    return logging.INFO if saga.due_at is None else logging.DEBUG


def _span(name: str, saga: Saga, entry: Entry) -> trace.Span:
    attributes: dict[str, str | int] = {
        **saga.labels,
        "tollway.state": str(entry.state),
        "tollway.step": str(entry.step or ""),
        "tollway.attempt": entry.attempt,
        "tollway.tx_hash": entry.tx_hash or "",
    }
    parent, started = context_of(saga.traceparent), int(entry.at.timestamp() * 1e9)
    return tracer.start_span(name, parent, attributes=attributes, start_time=started)
