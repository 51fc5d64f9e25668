"""Axes with round ticks. A place is a percentage, from the left or from the top."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Final, NamedTuple

from tollway.gateway.console.durations import DAY, exactly
from tollway.store.series.sums import Span

MAX_STEPS: Final = 4
_DAY: Final = DAY.seconds
_ROUND_SECONDS: Final = (1, 10, 60, 600, 3600, 6 * 3600, _DAY, *(_DAY * 10**n for n in range(1, 5)))


class Tick(NamedTuple):
    place: float
    label: str


@dataclass(frozen=True)
class Axis:
    # From the lowest to the highest.
    labels: dict[Decimal, str]
    scale: Callable[[Decimal], float] = float

    def place(self, value: Decimal) -> float:
        low, *_, high = self.labels
        share = (self.scale(value) - self.scale(low)) / (self.scale(high) - self.scale(low))
        return round(100 * (1 - share), 2)

    @property
    def ticks(self) -> list[Tick]:
        return [Tick(self.place(value), label) for value, label in self.labels.items()]


def linear(values: Sequence[Decimal], *, whole: bool = False) -> Axis:
    """Always includes zero, and steps by 1, 2 or 5 times a power of ten."""
    low, high = min([Decimal(0), *values]), max([Decimal(0), *values])
    high = high if high > low else Decimal(1)
    least = max((high - low) / MAX_STEPS, Decimal(whole))
    steps = (Decimal(digit).scaleb(least.adjusted()) for digit in (1, 2, 5, 10))
    step = next(step for step in steps if step >= least)
    ticks = (step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1))
    return Axis({tick: _abridged(tick) for tick in ticks})


def durations(values: Sequence[Decimal]) -> Axis:
    """Logarithmic, since one payout takes seconds and a batch a day."""
    low = max(each for each in _ROUND_SECONDS if each <= min(values, default=1))
    high = min(each for each in _ROUND_SECONDS if each >= max(values, default=60) and each > low)
    ticks = (each for each in _ROUND_SECONDS if low <= each <= high)
    return Axis({Decimal(tick): exactly(tick, short=True) for tick in ticks}, math.log)


def times(starts: Sequence[datetime], span: Span) -> list[Tick]:
    """An hour's tick is at its start, and a day's in its middle."""

    def is_round(start: datetime) -> bool:
        if span is Span.HOUR and len(starts) <= 24:
            return start.hour % 6 == 0
        if span is Span.HOUR:
            return start.hour == 0 and (starts[-1].date() - start.date()).days % 2 == 0
        return start.weekday() == 0 if len(starts) <= 31 else start.day in (1, 15)

    return [
        Tick(
            round(100 * (n + (span is Span.DAY) / 2) / len(starts), 2),
            f"{start:%R}" if start.hour else f"{start.day} {start:%b}",
        )
        for n, start in enumerate(starts)
        if is_round(start)
    ]


def _abridged(tick: Decimal) -> str:
    power = min(max(tick.adjusted(), 0) // 3, 3) if tick else 0
    return f"{tick.scaleb(-3 * power).normalize():f}{('', 'k', 'M', 'B')[power]}"
