"""Limits how many reports one process makes at once."""

import asyncio
from typing import Final

from tollway.operations.errors import busy

# Each keeps one of the pool's connections busy.
MAX_AT_ONCE: Final = 4

_turns = asyncio.Semaphore(MAX_AT_ONCE)


def free_turn() -> asyncio.Semaphore:
    """Returns one to enter at once, or raises `ApiError`."""
    if _turns.locked():
        raise busy("overloaded", f"{MAX_AT_ONCE} reports are being made; try again")
    return _turns
