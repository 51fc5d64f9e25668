"""A claim whose commit is never heard of must not be kept."""

import asyncio
from types import SimpleNamespace

import pytest

from tollway.clock import wall_clock
from tollway.gateway.successes import Pending, Successes
from tollway.saga.table import State
from tollway.store import claims
from tollway.store.database import DatabaseAway


@pytest.mark.parametrize("first", [True, False])
async def test_a_claim_whose_reply_is_lost_is_given_back(monkeypatch, first):
    holders = []

    async def find(_, ids):
        return [SimpleNamespace(claim=None, state=State.UNCLAIMED) for _ in ids]

    async def claim(_, pairs, now):
        holders.extend(caller for _, caller in pairs)
        raise DatabaseAway("the reply was lost")

    async def give_back(_, id, caller, grace_ends_at):
        holders.remove(caller)
        returned.set()

    for replacement in (find, claim, give_back):
        monkeypatch.setattr(claims, replacement.__name__, replacement)
    successes, returned = Successes(None, wall_clock, grace_seconds=600), asyncio.Event()

    outcome = await successes.claim("stl_1", first=first, deadline=0, is_connected=lambda: True)
    await successes.drain()

    assert isinstance(outcome, Pending)
    assert (returned.is_set(), holders) == (True, [])
