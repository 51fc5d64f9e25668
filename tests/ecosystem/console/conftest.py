import asyncio

import asyncpg
import pytest
from playwright.async_api import async_playwright

from tests.ecosystem.console.chromium import FLAGS, find_chromium
from tests.ecosystem.console.seeding import seed
from tests.support.world import ARBITRUM, BASE, open_world

TOKENS = {"on-call": "token-of-on-call", "viewer": "token-of-viewer"}
ACCESS = {
    "gateway": {
        "adminTokens": [
            {"name": "on-call", "token": "env:ON_CALL"},
            {"name": "viewer", "token": "env:VIEWER", "readOnly": True},
        ]
    },
    "console": {"traceUrl": "http://127.0.0.1:9/trace/{traceId}"},
}
ENV = {"ON_CALL": TOKENS["on-call"], "VIEWER": TOKENS["viewer"]}


@pytest.fixture(scope="package")
async def archive(tmp_path_factory):
    """Two gateways over many settlements. No other service runs, so nothing changes by itself."""
    folder = tmp_path_factory.mktemp("archive")
    options = {"services": ["gateway"], "replicas": 2, "block_seconds": 5, "env": ENV}
    async with open_world(folder, settings=ACCESS, **options) as world:
        connection = await asyncpg.connect(world.stack.database)
        await seed(connection, 7200)
        await connection.close()
        yield world


@pytest.fixture(scope="package")
async def live(tmp_path_factory):
    """A mint fails soon here, and then only an operator's retry resumes it."""
    settings = ACCESS | {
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
        yield await playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
async def page(browser):
    async with await browser.new_context(viewport={"width": 1280, "height": 760}) as context:
        context.set_default_timeout(120_000)
        yield await context.new_page()
