"""Replies that are too long to hold in memory."""

from collections.abc import AsyncIterator, Mapping

from aiohttp import web

from tollway.loops import log_failure


async def download(
    request: web.Request,
    name: str,
    format: str,
    chunks: AsyncIterator[bytes],
    headers: Mapping[str, str],
) -> web.StreamResponse:
    """Sends "csv" as a file of that name, or "json"."""
    media, disposition = "application/json", "inline"
    if format == "csv":
        media, disposition = "text/csv; charset=utf-8", f'attachment; filename="{name}.csv"'
    reply = web.StreamResponse(
        headers={"Content-Type": media, "Content-Disposition": disposition, **headers}
    )
    await reply.prepare(request)
    try:
        async for chunk in chunks:
            await reply.write(chunk)
    except Exception as error:
        if not isinstance(error, ConnectionError):
            log_failure(request.path, error)
        # The status has gone out. A broken connection keeps a part from passing for the whole.
        if request.transport:
            request.transport.abort()
    return reply
