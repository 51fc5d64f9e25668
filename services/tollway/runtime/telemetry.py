"""JSON logs and OpenTelemetry traces."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from typing import Final

import msgspec
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

tracer: Final = trace.get_tracer("tollway")
_W3C: Final = TraceContextTextMapPropagator()
# A traceparent as `traceparent_of` writes it, whose lowest flag is not set.
_UNSAMPLED: Final = re.compile("00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f][02468ace]")
REMEMBERED_TRACES: Final = 2048

# Unless OTEL_* says otherwise. A dead collector then delays a shutdown by seconds, not by thirty.
_EXPORT_DEFAULTS: Final = {
    "OTEL_EXPORTER_OTLP_TIMEOUT": "2",
    "OTEL_BSP_SCHEDULE_DELAY": "1000",
    "OTEL_BSP_MAX_QUEUE_SIZE": "8192",
}


@lru_cache(REMEMBERED_TRACES)
def context_of(traceparent: str) -> Context:
    return _W3C.extract({"traceparent": traceparent}, Context())


def is_unsampled(traceparent: str) -> bool:
    """Whether its trace is one that no one keeps, so that spans for it would be wasted."""
    return _UNSAMPLED.fullmatch(traceparent) is not None


def trace_id_of(traceparent: str) -> str:
    return traceparent[3:35]


def traceparent_of(span: trace.Span) -> str:
    if not (context := span.get_span_context()).is_valid:
        return ""
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"


class JsonLines(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if (span := trace.get_current_span().get_span_context()).is_valid:
            line["trace_id"] = trace.format_trace_id(span.trace_id)
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line).decode()


@contextmanager
def telemetry(service: str, log_level: str) -> Iterator[None]:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(JsonLines(service))
    logging.basicConfig(level=log_level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    # No line shows these, and each would be looked up for every line.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False

    exporting = os.environ.get("OTEL_TRACES_EXPORTER") != "none" and any(
        os.environ.get(f"OTEL_EXPORTER_OTLP_{kind}ENDPOINT") for kind in ("", "TRACES_")
    )
    provider = TracerProvider(
        resource=Resource.create({"service.name": f"tollway-{service}"}),
        # Unsampled spans still carry ids, which the logs and the journal use.
        sampler=None if exporting else ALWAYS_OFF,
        shutdown_on_exit=False,
    )
    if exporting:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        for name, value in _EXPORT_DEFAULTS.items():
            os.environ.setdefault(name, value)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()
