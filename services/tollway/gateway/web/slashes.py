"""Serves `//verify` as `/verify`. Clients join a URL that ends in a slash to their own paths."""

import re

from aiohttp import web
from aiohttp.typedefs import Handler


@web.middleware
async def merge_slashes(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Routes such a request anew. A redirect would cost it its body, or its key."""
    if request.match_info.http_exception is None or "//" not in request.rel_url.raw_path:
        return await handler(request)
    path = re.sub("/+", "/", request.rel_url.raw_path)
    merged = request.clone(rel_url=request.rel_url.with_path(path, encoded=True, keep_query=True))
    match = await request.app.router.resolve(merged)
    match.add_app(request.app)
    # aiohttp has no public way to say that a request was routed anew.
    merged._match_info = match
    return await match.handler(merged)
