"""What a replica says of a resource that it has never seen, or not for a while."""

import asyncio
import json
from base64 import b64decode
from unittest.mock import AsyncMock

import pytest

from tests.support.sagas import START
from tests.support.world import BASE, until
from tests.unit.gateway.test_bazaar import declaring, frozen_heap  # noqa: F401
from tollway.config.settings import Discovery
from tollway.gateway.catalogue import REFRESH_SECONDS, Catalogue
from tollway.gateway.protocols import x402


@pytest.fixture
async def catalogue():
    catalogue = Catalogue(Discovery(), None, lambda: START)
    catalogue._put = AsyncMock()
    running = asyncio.create_task(catalogue.run())
    yield catalogue
    running.cancel()


async def sell(catalogue, body):
    """The pull takes longer than the check, and a minute passes before the next sale."""
    request = x402.read_request(json.dumps(body).encode())
    catalogue.preview(request, BASE)
    await until(AsyncMock(side_effect=lambda: len(catalogue._faults)), "the check")
    header = catalogue.offer("mer_1", START, request, BASE)
    for cache in (catalogue._queued, catalogue._faults):
        cache.expire(cache.timer() + REFRESH_SECONDS + 1)
    return json.loads(b64decode(header))["bazaar"]


async def test_a_bad_schema_is_rejected_at_every_sale_from_the_first(catalogue):
    for _ in range(2):
        verdict = await sell(catalogue, declaring(schema={"required": ["output"]}))
        assert verdict["status"] == "rejected"
        assert "does not meet" in verdict["rejectedReason"]
    assert not catalogue._put.called


async def test_a_resource_that_sells_once_a_minute_hears_of_its_listing(catalogue):
    assert await sell(catalogue, declaring()) == {"status": "processing"}
    await until(AsyncMock(side_effect=lambda: catalogue._put.called), "the listing")
    assert await sell(catalogue, declaring()) == {"status": "success"}
