"""Writes JSON that is too long to hold in memory."""

from collections.abc import AsyncIterator, Sequence

import msgspec


async def json_chunks(head: object, pages: AsyncIterator[Sequence[object]]) -> AsyncIterator[bytes]:
    """Yields `head`, whose last field is an empty list, with the pages' items in that list."""
    yield msgspec.json.encode(head).removesuffix(b"]}")
    comma = b""
    async for page in pages:
        yield comma + msgspec.json.encode(page)[1:-1]
        comma = b","
    yield b"]}"
