"""/healthz, /readyz and /metrics, on a listener of their own."""

import asyncio
import logging
import resource
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Final, cast

import prometheus_client
from aiohttp import web

from tollway.config.secrets import ConfigError
from tollway.runtime.connections import ConnectionLimits, Connections
from tollway.runtime.framing import MAX_HEADER_BYTES, MAX_HEADER_LINES

log = logging.getLogger(__name__)

# For the database, NATS, nodes and the listener for probes.
RESERVED_FILES: Final = 1024
# How far a compressed body is inflated before a handler asks for it.
UNREAD_BODY_BYTES: Final = 16 * 1024

# Gives what stands in the way of serving, or None.
Readiness = Callable[[], Awaitable[str | None]]


def health_routes(readiness: Readiness) -> list[web.RouteDef]:
    async def healthz(_: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def readyz(_: web.Request) -> web.Response:
        if problem := await readiness():
            return web.json_response({"status": "unready", "reason": problem}, status=503)
        return web.json_response({"status": "ready"})

    return [web.get("/healthz", healthz), web.get("/readyz", readyz)]


async def metrics(_: web.Request) -> web.Response:
    headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
    return web.Response(body=prometheus_client.generate_latest(), headers=headers)


def ops_app(readiness: Readiness) -> web.Application:
    app = web.Application()
    app.add_routes([*health_routes(readiness), web.get("/metrics", metrics)])
    return app


def connections_allowed(wanted: Sequence[int]) -> list[int]:
    """Raises the process's file limit, and returns how many connections each listener may have."""
    files, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = sum(wanted) + RESERVED_FILES
    if files != resource.RLIM_INFINITY and files < needed:
        raised = needed if ceiling == resource.RLIM_INFINITY else min(needed, ceiling)
        # macOS has a ceiling that it does not show.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, ceiling))
            files = raised
        if files < needed:
            spare = max(files - RESERVED_FILES, files // 2)
            log.warning("the file limit of %d allows only %d connections", files, spare)
            return [min(most, most * spare // sum(wanted) + 1) for most in wanted]
    return list(wanted)


@asynccontextmanager
async def listening(
    app: web.Application,
    address: str,
    setting: str,
    *,
    reuse_port: bool = False,
    drain_seconds: float = 1,
    limits: ConnectionLimits = ConnectionLimits(),  # noqa: B008 (frozen)
) -> AsyncIterator[None]:
    """Serves until the block ends, then lets requests in hand finish."""
    runner = web.AppRunner(
        app,
        access_log=None,
        shutdown_timeout=drain_seconds,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        max_headers=2 * MAX_HEADER_LINES,  # Trailers count too.
        read_bufsize=UNREAD_BODY_BYTES,
    )
    await runner.setup()
    connections = Connections(cast(web.Server, runner.server), setting, limits)
    host, _, port = address.rpartition(":")
    async with AsyncExitStack() as exits:
        exits.push_async_callback(runner.cleanup)
        exits.push_async_callback(connections.stop_taking)
        try:
            server = await asyncio.get_running_loop().create_server(
                connections, host.strip("[]"), int(port), reuse_port=reuse_port, backlog=2048
            )
        except (OSError, OverflowError) as error:
            raise ConfigError(f"{setting}: cannot listen on {address}: {error}") from None
        exits.callback(server.close)
        log.info("%s is %s:%s", setting, *server.sockets[0].getsockname()[:2])
        yield
