"""Draws a trace as text."""

from collections.abc import Sequence
from typing import Final

from tollway.devnet.traces import Span

BAR_COLUMNS: Final = 40


def waterfall(spans: Sequence[Span]) -> list[str]:
    """A trace as lines of text: one bar for each span, in the order in which they began."""
    began = min(span.start_ns for span in spans)
    length = max(1, max(span.end_ns for span in spans) - began)
    service_columns = max(len(_service(span)) for span in spans)
    name_columns = max(len(span.name) for span in spans)
    lines = []
    for span in sorted(spans, key=lambda span: span.start_ns):
        first, last = ((ns - began) * BAR_COLUMNS // length for ns in (span.start_ns, span.end_ns))
        bar = " " * min(first, BAR_COLUMNS - 1) + "█" * max(1, last - first)
        label = f"{_service(span):{service_columns}}  {span.name:{name_columns}}"
        milliseconds = (span.end_ns - span.start_ns) / 1e6
        lines.append(f"{label} │{bar:{BAR_COLUMNS}}│ {milliseconds:5.0f} ms")
    return lines


def _service(span: Span) -> str:
    return span.service.removeprefix("tollway-")
