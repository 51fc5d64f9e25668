"""A small OTLP/HTTP receiver that keeps spans in memory."""

from collections import deque
from collections.abc import Iterable
from typing import Any, Final, Self

from aiohttp import web
from msgspec import Struct
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue

from tollway.devnet.listeners import LOOPBACK

MAX_SPANS: Final = 500_000
MAX_BODY_BYTES: Final = 32 * 2**20


class Span(Struct, frozen=True, kw_only=True):
    trace_id: str
    span_id: str
    # Empty for a root.
    parent_id: str = ""
    service: str
    name: str
    start_ns: int
    end_ns: int
    attributes: dict[str, Any] = {}
    linked_traces: tuple[str, ...] = ()


class TraceReceiver:
    url: str

    def __init__(self) -> None:
        self.spans: deque[Span] = deque(maxlen=MAX_SPANS)

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_post("/v1/traces", self._receive)
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, 0).start()
        self.url = f"http://{LOOPBACK}:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    @property
    def env(self) -> dict[str, str]:
        """Makes a service send all its spans here promptly, whatever the shell has set."""
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.url,
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{self.url}/v1/traces",
            "OTEL_TRACES_SAMPLER": "always_on",
            "OTEL_BSP_SCHEDULE_DELAY": "200",
        }

    def traces_with(self, value: str) -> list[list[Span]]:
        """The traces in which some attribute has this value, such as a settlement's id."""
        ids = dict.fromkeys(s.trace_id for s in self.spans if value in s.attributes.values())
        return [[span for span in self.spans if span.trace_id == trace_id] for trace_id in ids]

    async def _receive(self, request: web.Request) -> web.Response:
        for batch in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            service = _values(batch.resource.attributes).get("service.name", "")
            self.spans.extend(
                Span(
                    trace_id=span.trace_id.hex(),
                    span_id=span.span_id.hex(),
                    parent_id=span.parent_span_id.hex(),
                    service=service,
                    name=span.name,
                    start_ns=span.start_time_unix_nano,
                    end_ns=span.end_time_unix_nano,
                    attributes=_values(span.attributes),
                    linked_traces=tuple(link.trace_id.hex() for link in span.links),
                )
                for scope in batch.scope_spans
                for span in scope.spans
            )
        return web.Response(content_type="application/x-protobuf")


def _values(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: value for pair in pairs for _, value in pair.value.ListFields()}
