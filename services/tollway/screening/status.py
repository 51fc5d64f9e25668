"""How fresh the list is and whether the hook answers, as far as one process knows."""

import asyncio
import os
from datetime import UTC, datetime
from typing import Final

from msgspec import Struct

from tollway.config.screening import Screening
from tollway.screening.list_file import ListFile, why_too_old

# A network volume can hang, and whoever asks must not hang with it.
LOOK_AT_FILE_SECONDS: Final = 1


class ListStatus(Struct, frozen=True, kw_only=True):
    path: str
    written_at: datetime | None = None
    why_stale: str | None = None
    problem: str | None = None
    # These are known only to a process that screens.
    addresses: int | None = None
    edition: datetime | None = None


async def list_status(
    settings: Screening, listed: ListFile | None, now: datetime
) -> ListStatus | None:
    if (path := settings.list_file) is None:
        return None
    if listed:
        return ListStatus(
            path=path,
            written_at=listed.modified_at,
            why_stale=listed.why_stale(),
            problem=listed.problem,
            addresses=len(listed.accounts),
            edition=listed.contents.published if listed.contents else None,
        )
    try:
        stat = await asyncio.wait_for(asyncio.to_thread(os.stat, path), LOOK_AT_FILE_SECONDS)
    except OSError as error:
        return ListStatus(path=path, problem=f"cannot read it: {error.strerror or 'no answer'}")
    written_at = datetime.fromtimestamp(stat.st_mtime, UTC)
    why_stale = why_too_old(written_at, settings.list_stale_seconds, now)
    return ListStatus(path=path, written_at=written_at, why_stale=why_stale)
