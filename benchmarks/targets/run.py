"""What the parts of one run share: its options, and its table."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

HEADING = "| Work | Measured | Target | |\n|---|---|---|---|"


@dataclass(frozen=True)
class Target:
    work: str
    # What a figure is written as.
    form: str
    bound: float
    more_is_better: bool = False

    def is_met_by(self, figure):
        return figure >= self.bound if self.more_is_better else figure <= self.bound


@dataclass(frozen=True)
class Row:
    target: Target
    # None if its part failed first.
    figure: float | None = None
    detail: str = ""
    scale: float = 1

    @property
    def is_met(self):
        return self.figure is not None and self.target.is_met_by(self.figure)

    def __str__(self):
        target = self.target
        measured = "not measured" if self.figure is None else target.form.format(short(self.figure))
        trial = "" if self.scale == 1 else f", in a trial at a scale of {self.scale:g}"
        cells = (
            target.work,
            f"{measured} ({self.detail})" if self.detail else measured,
            target.form.format(f"{target.bound:,g}"),
            ("met" if self.is_met else "**missed**") + trial,
        )
        return f"| {' | '.join(cells)} |"


@dataclass
class Run:
    folder: Path
    scale: float = 1
    # Waits out every quarter of an hour, in the place of scaling up a shorter window.
    whole: bool = False
    shared_buffers: str = "2GB"
    rows: dict = field(default_factory=dict)
    # Markdown that goes under the table.
    notes: list = field(default_factory=list)
    # What the part `waiting` leaves for the bill.
    holding: object = None
    # Set once `history` has the machine to itself.
    alone: asyncio.Event = field(default_factory=asyncio.Event)

    def sized(self, count):
        return max(round(count * self.scale), 4)

    def seconds(self, seconds):
        return max(seconds * self.scale, 2)

    def rounds(self, count):
        return range(count if self.scale >= 0.1 else 1)

    def record(self, target, figure, detail=""):
        self.rows[target] = Row(target, figure, detail, self.scale)
        print(self.rows[target], flush=True)

    def note(self, title, *paragraphs):
        self.notes.append("\n\n".join([f"## {title}", *paragraphs]))
        print(f"\n{self.notes[-1]}\n", flush=True)


def expect(holds, otherwise):
    if not holds:
        raise RuntimeError(otherwise)


def short(number):
    """Three digits, or all that stand before the point."""
    return f"{number:,.0f}" if abs(number) >= 100 else f"{round(number, 3):.3g}"


def spread(values):
    """The median, with the least and the most."""
    middle, least, most = (short(pick(values)) for pick in (median, min, max))
    return f"{middle} [{least} to {most}]" if len(values) > 1 else middle


def table(heading, *rows):
    lines = (heading, ["---", *["---:"] * (len(heading) - 1)], *rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
