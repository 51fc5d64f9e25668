import asyncio
from contextlib import asynccontextmanager

import asyncpg
import pytest
from playwright.async_api import async_playwright

from tests.ecosystem.console.browsing import TOKENS
from tests.ecosystem.console.chromium import find_chromium, flags_for
from tests.ecosystem.console.samples import add_samples
from tests.ecosystem.console.seeding import seed
from tests.support.screening import publish
from tests.support.world import ARBITRUM, BASE, open_world

WIDTHS = {"desktop": 1280, "phone": 390}
ACCESS = {
    "gateway": {
        "adminTokens": [
            {"name": "on-call", "token": "env:ADMIN_TOKEN_ON_CALL"},
            {"name": "viewer", "token": "env:ADMIN_TOKEN_VIEWER", "readOnly": True},
        ]
    },
    "console": {"traceUrl": "http://127.0.0.1:9/trace/{traceId}"},
}
ENV = {"ADMIN_TOKEN_ON_CALL": TOKENS["on-call"], "ADMIN_TOKEN_VIEWER": TOKENS["viewer"]}


@pytest.fixture(scope="package")
async def archive(tmp_path_factory):
    """Two gateways over many settlements. No other service runs, so nothing changes by itself."""
    folder = tmp_path_factory.mktemp("archive")
    options = {"services": ["gateway"], "replicas": 2, "block_seconds": 5, "env": ENV}
    publish(listed := folder / "screening-list")
    settings = ACCESS | {"screening": {"listFile": str(listed)}, "holds": {"denyList": True}}
    async with open_world(folder, settings=settings, **options) as world:
        connection = await asyncpg.connect(world.stack.database)
        await seed(connection, 7200, chains=world.chains)
        await connection.close()
        await add_samples(world)
        yield world


@pytest.fixture(scope="package")
async def empty(tmp_path_factory):
    """A gateway that has no merchant and no payment."""
    options = {"services": ["gateway"], "networks": (BASE, ARBITRUM), "block_seconds": 5}
    folder = tmp_path_factory.mktemp("empty")
    async with open_world(folder, settings=ACCESS, env=ENV, **options) as world:
        yield world


@pytest.fixture(scope="package")
async def live(tmp_path_factory):
    """A mint fails soon here, and then only an operator's retry resumes it."""
    settings = ACCESS | {
        "health": {"watchSeconds": 1},
        "holds": {"denyList": True},
        "sagas": {"slowRetrySeconds": 3600},
        "retries": {"mint": {"attempts": 2, "firstBackoffSeconds": 0.2}},
        "retention": {"everySeconds": 1},
    }
    options = {"networks": (BASE, ARBITRUM), "proxied": True, "env": ENV}
    async with open_world(tmp_path_factory.mktemp("live"), settings=settings, **options) as world:
        yield world


@pytest.fixture(scope="package")
async def browser():
    program = await asyncio.to_thread(find_chromium)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=program, args=flags_for(program))


@asynccontextmanager
async def open_page(browser, width, **options):
    viewport = {"width": width, "height": 800}
    async with await browser.new_context(viewport=viewport, **options) as context:
        context.set_default_timeout(120_000)
        yield await context.new_page()


@pytest.fixture(params=WIDTHS)
async def page(browser, request):
    async with open_page(browser, WIDTHS[request.param]) as opened:
        yield opened


@pytest.fixture
async def desktop(browser):
    async with open_page(browser, WIDTHS["desktop"]) as opened:
        yield opened
