"""/healthz, /readyz and /metrics, on a listener of their own."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import prometheus_client
from aiohttp import web

from tollway.config.secrets import ConfigError

log = logging.getLogger(__name__)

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


@asynccontextmanager
async def listening(
    app: web.Application,
    address: str,
    setting: str,
    *,
    reuse_port: bool = False,
    drain_seconds: float = 1,
) -> AsyncIterator[None]:
    """Serves until the block ends, then lets requests in hand finish."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=drain_seconds)
    await runner.setup()
    host, _, port = address.rpartition(":")
    try:
        site = web.TCPSite(runner, host.strip("[]"), int(port), reuse_port=reuse_port, backlog=2048)
        try:
            await site.start()
        except (OSError, OverflowError) as error:
            raise ConfigError(f"{setting}: cannot listen on {address}: {error}") from None
        log.info("%s is %s:%s", setting, *runner.addresses[0][:2])
        yield
    finally:
        await runner.cleanup()
