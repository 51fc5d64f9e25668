"""Gives a page up once its database has gone silent, long before its statement would time out."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Final, TypeVar

from tollway.store.database import Database, DatabaseAway
from tollway.store.primary import NoPrimary, ReadOnly, Refused

_T = TypeVar("_T")

ASK_AFTER_SECONDS: Final = 2


async def unless_silent(database: Database, reading: Coroutine[Any, Any, _T]) -> _T:
    """Raises `DatabaseAway` if the reading is slow, and a new connection fails too.

    Time alone ends nothing: a month's report may take long on a sound server.
    """
    task = asyncio.create_task(reading)
    try:
        while not (await asyncio.wait([task], timeout=ASK_AFTER_SECONDS))[0]:
            if (error := await _why_unreachable(database)) and not task.done():
                raise DatabaseAway(str(error))
        return task.result()
    finally:
        # It is not awaited, since a silent server does not confirm a cancellation.
        task.cancel()


async def _why_unreachable(database: Database) -> NoPrimary | None:
    try:
        if database.primary:
            (await database.primary.connect()).terminate()
    except (ReadOnly, Refused):  # It has answered.
        return None
    except NoPrimary as error:
        return error
    return None
