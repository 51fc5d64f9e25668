"""SVG paths in a box of 100 by 100, with one column for each value. None is left blank."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Final

from tollway.gateway.console.plotting.axes import Axis

# Of a column, on each side of its bar.
GAP: Final = 0.14

Values = Sequence[Decimal | None]


def bars(values: Values, axis: Axis, bases: Values = ()) -> str:
    """Each bar stands on its base, or on zero."""
    width, parts = 100 / len(values), []
    for n, value in enumerate(values):
        if value:
            base = (bases[n] if bases else None) or Decimal(0)
            left, right = (n + GAP) * width, (n + 1 - GAP) * width
            bottom, top = axis.place(base), axis.place(base + value)
            parts.append(f"M{left:.2f} {bottom}V{top}H{right:.2f}V{bottom}Z")
    return "".join(parts)


def line(values: Values, axis: Axis) -> str:
    return "".join(
        f"{'L' if n and values[n - 1] is not None else 'M'}{_point(values, n, axis)}"
        for n, value in enumerate(values)
        if value is not None
    )


def dots(values: Values, axis: Axis) -> str:
    """Marks the values that have no neighbour, which a line would not show."""
    return "".join(
        f"M{_point(values, n, axis)}h.001"
        for n, value in enumerate(values)
        if value is not None
        and all(other is None for other in (*values[max(n - 1, 0) : n], *values[n + 1 : n + 2]))
    )


def columns(chosen: Sequence[bool]) -> str:
    width = 100 / len(chosen)
    return "".join(
        f"M{n * width:.2f} 0V100H{(n + 1) * width:.2f}V0Z"
        for n, is_in in enumerate(chosen)
        if is_in
    )


def _point(values: Values, n: int, axis: Axis) -> str:
    return f"{(n + 0.5) * 100 / len(values):.2f} {axis.place(values[n] or Decimal(0))}"
