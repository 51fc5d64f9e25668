"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Final

# Spreadsheets skip leading white space, and some read the full-width signs as the plain ones.
_FORMULA: Final = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def csv_lines(rows: Iterable[Sequence[object]]) -> str:
    """Text that would run as a formula gains a leading apostrophe. Numbers stay numbers."""
    lines = io.StringIO()
    csv.writer(lines).writerows(map(_inert, row) for row in rows)
    return lines.getvalue()


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
