"""The four plots of a series."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Final, Literal, NamedTuple

from tollway.gateway.console.durations import exactly
from tollway.gateway.console.plotting import axes, shapes
from tollway.gateway.console.plotting.axes import Axis, Tick
from tollway.gateway.console.plotting.shapes import Values
from tollway.operations.amounts import dollars
from tollway.operations.series import Figures, Series
from tollway.store.series.sums import Span

UNKNOWN: Final = "unknown"

Look = Literal["solid", "hollow", "line", "dashed"]


def _count(count: Decimal | None) -> str:
    return f"{count:,}"


def _dollars(amount: Decimal | None) -> str:
    return UNKNOWN if amount is None else dollars(amount)


def _under(seconds: Decimal | None) -> str:
    return "none" if seconds is None else f"under {exactly(int(seconds), short=True)}"


class Quantity(NamedTuple):
    title: str
    # In `Figures`.
    field: str
    words: Callable[[Decimal | None], str]
    # None for one that is only printed. Hollow bars stand on the solid ones.
    look: Look | None = None

    def of(self, figures: Figures | None) -> Decimal | None:
        value = getattr(figures, self.field) if figures else None
        return None if value is None else Decimal(value)

    def text(self, figures: Figures) -> str:
        return self.words(self.of(figures))


class Topic(NamedTuple):
    id: str
    title: str
    unit: str
    axis: Callable[[Sequence[Decimal]], Axis]
    quantities: tuple[Quantity, ...]


TOPICS: Final = (
    Topic(
        "volume",
        "Volume",
        "USDC",
        axes.linear,
        (
            Quantity("Volume", "volume_usd", _dollars, "solid"),
            Quantity("Payments", "payments", _count),
        ),
    ),
    Topic(
        "time",
        "Time to payout",
        "log scale",
        axes.durations,
        (
            Quantity("Median", "median_under_seconds", _under, "line"),
            Quantity("95%", "p95_under_seconds", _under, "dashed"),
            Quantity("Payments", "paid_out", _count),
        ),
    ),
    Topic(
        "failures",
        "Failures",
        "",
        lambda values: axes.linear(values, whole=True),
        (
            Quantity("Payouts, refunds", "failed_payouts", _count, "solid"),
            Quantity("Pulls", "failed_pulls", _count, "hollow"),
        ),
    ),
    Topic(
        "fees",
        "Fees against gas",
        "dollars",
        axes.linear,
        (
            Quantity("Fees", "fees_usd", _dollars, "solid"),
            Quantity("Gas", "gas_usd", _dollars, "line"),
        ),
    ),
)


class Column(NamedTuple):
    title: str
    # One for each quantity. Empty where the sums do not reach.
    texts: list[str]


@dataclass(frozen=True)
class Plot:
    topic: Topic
    totals: list[str]
    columns: list[Column]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    # Pairs of a look and an SVG path.
    marks: list[tuple[str, str]]
    # The path that covers the columns where something is not known.
    unknown: str


def plots_of(series: Series) -> list[Plot]:
    count = (series.until - series.since) // series.by.length
    starts = [series.since + n * series.by.length for n in range(count)]
    points = [*series.points, *[None] * (count - len(series.points))]
    titles = [_title(start, series) for start in starts]
    plots = []
    for topic in TOPICS:
        columns = [
            Column(title, [each.text(point) for each in topic.quantities] if point else [])
            for title, point in zip(titles, points, strict=True)
        ]
        drawn = {q.look: [q.of(point) for point in points] for q in topic.quantities if q.look}
        axis = topic.axis(_heights(drawn))
        plots.append(
            Plot(
                topic=topic,
                totals=[each.text(series.total) for each in topic.quantities],
                columns=columns,
                x_ticks=axes.times(starts, series.by),
                y_ticks=axis.ticks,
                marks=_marks(drawn, axis),
                unknown=shapes.columns([not c.texts or UNKNOWN in c.texts for c in columns]),
            )
        )
    return plots


def _title(start: datetime, series: Series) -> str:
    title = f"{start:%F %R}" if series.by is Span.HOUR else f"{start:%F}"
    is_partial = series.reach and start < series.reach < start + series.by.length
    return f"{title}, so far" if is_partial else title


def _heights(drawn: Mapping[Look, Values]) -> list[Decimal]:
    heights = [value for values in drawn.values() for value in values if value is not None]
    stacked = zip(drawn.get("solid", ()), drawn.get("hollow", ()), strict=False)
    return heights + [base + value for base, value in stacked if base and value]


def _marks(drawn: Mapping[Look, Values], axis: Axis) -> list[tuple[str, str]]:
    marks: list[tuple[str, str]] = []
    for look, values in drawn.items():
        if look in ("solid", "hollow"):
            marks.append(
                (look, shapes.bars(values, axis, drawn["solid"] if look == "hollow" else ()))
            )
        else:
            marks += [(look, shapes.line(values, axis)), (f"{look}-dot", shapes.dots(values, axis))]
    return [(look, path) for look, path in marks if path]
