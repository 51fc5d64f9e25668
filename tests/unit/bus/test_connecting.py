import asyncio
from contextlib import suppress

import pytest
from nats.aio.client import Client

from tollway.bus.connection import open_bus
from tollway.bus.publisher import BusAway
from tollway.config.connections import Nats


async def test_the_wait_for_nats_ends_even_if_a_cancellation_is_lost(monkeypatch):
    async def connect(*_, **__):
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    monkeypatch.setattr(Client, "connect", connect)

    with pytest.raises(BusAway, match="no server answered"):
        async with asyncio.timeout(20), open_bus(Nats(urls=()), "test", within_seconds=0.01):
            pass
