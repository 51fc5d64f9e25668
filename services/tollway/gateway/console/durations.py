"""Lengths of time, as people read them."""

from typing import Final, NamedTuple


class Unit(NamedTuple):
    name: str
    symbol: str
    seconds: int


DAY: Final = Unit("day", "d", 86400)
SECOND: Final = Unit("second", "s", 1)
UNITS: Final = (DAY, Unit("hour", "h", 3600), Unit("minute", "min", 60), SECOND)


def exactly(seconds: int, *, short: bool = False) -> str:
    """In the largest unit that divides it."""
    unit = next(unit for unit in UNITS if seconds % unit.seconds == 0)
    count = seconds // unit.seconds
    return f"{count} {unit.symbol if short else unit.name + 's' * (count != 1)}"


def roughly(seconds: float) -> str:
    """Rounded down, in the largest unit of which it has two."""
    unit = next((unit for unit in UNITS if seconds >= 2 * unit.seconds), SECOND)
    return f"{int(seconds // unit.seconds)} {unit.symbol}"
