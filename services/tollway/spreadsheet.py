"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Final, Self

# Spreadsheets skip leading white space, and some read the full-width signs as the plain ones.
_FORMULA: Final = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


class Number(Decimal):
    """Is never written as 1E-7."""

    @classmethod
    def of(cls, atomic_units: str, decimals: int) -> Self:
        return cls(f"{atomic_units}E-{decimals}")

    def __str__(self) -> str:
        return f"{self:f}"


def csv_lines(rows: Iterable[Sequence[object]]) -> str:
    """Text that would run as a formula gains a leading apostrophe. Numbers stay numbers."""
    lines = io.StringIO()
    csv.writer(lines).writerows(map(_inert, row) for row in rows)
    return lines.getvalue()


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
