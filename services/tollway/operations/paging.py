"""Page sizes, and cursors over rows in order of age."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Final, NamedTuple, TypeVar

from msgspec import Meta
from msgspec.structs import replace

from tollway.operations.errors import ApiError, bad_request
from tollway.saga.records import Saga
from tollway.store.listing import Selection
from tollway.store.search import Filter
from tollway.store.totals import Total

MAX_PAGE: Final = 1000
_EPOCH: Final = datetime.fromtimestamp(0, UTC)
_MICROSECOND: Final = timedelta(microseconds=1)

_T = TypeVar("_T")
Limit = Annotated[int, Meta(ge=1, le=MAX_PAGE)]
_F = TypeVar("_F", bound=Filter | Selection)


class Extent(NamedTuple):
    """Where a page is in its list."""

    total: Total
    # The number of rows on the pages before it. None if they are too many to count.
    skipped: int | None


async def extent_of(total_of: Callable[[_F], Awaitable[Total]], wanted: _F) -> Extent:
    whole = replace(wanted, before=None)
    if wanted.before is None:
        return Extent(await total_of(whole), 0)
    total, earlier = await asyncio.gather(
        total_of(whole), total_of(replace(whole, through=wanted.before))
    )
    return Extent(total, earlier.count if earlier.is_exact else None)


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
