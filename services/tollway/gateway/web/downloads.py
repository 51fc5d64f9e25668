"""Replies that are too long to hold in memory."""

from collections.abc import AsyncIterator, Mapping

from aiohttp import web

from tollway.loops import log_failure
from tollway.operations.errors import bad_request


def format_of(request: web.Request, asked: str | None) -> str:
    """Returns "json" or "csv": the one that the query names, or else the one that is accepted."""
    accepted = "csv" if "text/csv" in request.headers.get("Accept", "").lower() else "json"
    if (format := (asked or accepted).lower()) not in ("json", "csv"):
        raise bad_request("format: expected one of json, csv")
    return format


def as_attachment(name: str, format: str) -> dict[str, str]:
    """Returns the header by which a browser saves a reply, and does not show it."""
    return {"Content-Disposition": f'attachment; filename="{name}.{format}"'}


async def download(
    request: web.Request,
    name: str,
    format: str,
    chunks: AsyncIterator[bytes],
    headers: Mapping[str, str],
) -> web.StreamResponse:
    """Sends "csv" as a file of that name, or "json"."""
    media, disposition = "application/json", {"Content-Disposition": "inline"}
    if format == "csv":
        media, disposition = "text/csv; charset=utf-8", as_attachment(name, format)
    reply = web.StreamResponse(headers={"Content-Type": media, **disposition, **headers})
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
