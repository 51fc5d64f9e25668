"""A database that hangs keeps its connections open, so only a new one shows that it is away."""

import asyncio

import psutil

from tests.ecosystem.console.client import Client
from tests.support.world import until
from tollway.config.connections import Database


async def test_a_page_says_so_before_its_statement_would_time_out(empty):
    client = await Client(empty).sign_in("viewer")
    server = psutil.Process(empty.stack.supervisor.pid("postgres"))
    server.suspend()
    backends = server.children()
    try:
        for each in backends:
            each.suspend()
        async with asyncio.timeout(Database(url="").timeout_seconds):
            assert "The database is away" in await client.text("/", 503)
    finally:
        for each in (*backends, server):
            each.resume()
    await until(client.is_signed_in, "the console to come back")
