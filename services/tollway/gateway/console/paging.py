"""How much of a list one page shows, and where it starts."""

from typing import Annotated, Final

from msgspec import Meta

from tollway.operations.json_body import Json

PAGE_SIZE: Final = 50
# For rows that take several lines each.
SHORT_PAGE_SIZE: Final = 25
MAX_OFFSET: Final = 10**9

Offset = Annotated[int, Meta(ge=0, lt=MAX_OFFSET)]


class OffsetQuery(Json):
    offset: Offset = 0


class CursorQuery(Json, forbid_unknown_fields=True):
    cursor: str = ""
