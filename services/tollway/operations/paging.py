"""Page sizes, and cursors over rows in order of age."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Final, TypeVar

from msgspec import Meta

from tollway.operations.errors import ApiError, bad_request
from tollway.saga.records import Saga

MAX_PAGE: Final = 1000
_EPOCH: Final = datetime.fromtimestamp(0, UTC)
_MICROSECOND: Final = timedelta(microseconds=1)

_T = TypeVar("_T")
Limit = Annotated[int, Meta(ge=1, le=MAX_PAGE)]


def split_page(
    found: list[_T], limit: int, cursor_of: Callable[[_T], str]
) -> tuple[list[_T], str | None]:
    """Takes up to `limit + 1` rows. Returns the page, and a cursor if another page follows."""
    return found[:limit], cursor_of(found[limit - 1]) if len(found) > limit else None


def cursor_after(last: Saga) -> str:
    return cursor_at(last.created_at, last.id)


def cursor_at(time: datetime, id: object) -> str:
    return f"{(time - _EPOCH) // _MICROSECOND}.{id}"


def parse_cursor(cursor: str | None, id_prefix: str) -> tuple[datetime, str] | None:
    if not cursor:
        return None
    if not (match := re.fullmatch(rf"([0-9]{{1,17}})\.({id_prefix}[0-9a-f]+)", cursor.strip())):
        raise bad_cursor()
    return _EPOCH + int(match[1]) * _MICROSECOND, match[2]


def bad_cursor() -> ApiError:
    return bad_request("cursor: expected the nextCursor of an earlier page")
