"""Calendar months in UTC."""

import re
from datetime import UTC, datetime, timedelta
from typing import Self

from msgspec import Struct

from tollway.operations.errors import bad_request


class Month(Struct, frozen=True, order=True):
    since: datetime

    @classmethod
    def of(cls, time: datetime) -> Self:
        time = time.astimezone(UTC)
        return cls(datetime(time.year, time.month, 1, tzinfo=UTC))

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := re.fullmatch(r"(2\d{3})-(0?[1-9]|1[0-2])", text.strip(), re.ASCII)):
            raise bad_request("month: expected a year and a month, such as 2026-11")
        return cls(datetime(int(found[1]), int(found[2]), 1, tzinfo=UTC))

    @property
    def next(self) -> Self:
        return self.of(self.since + timedelta(days=31))

    @property
    def until(self) -> datetime:
        return self.next.since

    def __str__(self) -> str:
        return f"{self.since:%Y-%m}"
