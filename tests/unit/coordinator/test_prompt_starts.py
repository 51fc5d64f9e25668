"""Timers would hide a fault in these, and only make everything later."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

from tollway.bus.announcer import Announcer
from tollway.coordinator import intake, work_poll
from tollway.store.pending_work import WorkKind

IDS = [f"stl_{number:032x}" for number in range(3)]


async def woken_by(announce):
    heard, woken = intake.Intake(), asyncio.Queue()
    running = asyncio.create_task(heard.run(SimpleNamespace(wake=woken.put)))
    announce(heard.hear)
    nudges = await woken.get()
    running.cancel()
    return [nudge.saga_id for nudge in nudges]


async def test_settlements_that_are_stored_together_start_together():
    def announce(hear):
        bus = SimpleNamespace(announce=AsyncMock(side_effect=lambda _, body: hear(body)))
        announcer = Announcer(bus, "subject")
        for id in IDS:
            announcer.announce(id)

    assert await woken_by(announce) == IDS


async def test_only_ids_are_taken_from_an_announcement_and_only_so_many(monkeypatch):
    monkeypatch.setattr(intake, "MAX_WAITING", 2)
    assert await woken_by(lambda hear: hear(b"\xff\0 stl_ " + " ".join(IDS).encode())) == IDS[:2]


async def test_a_loop_waits_for_its_own_work_but_not_for_ever(monkeypatch):
    shared = work_poll.WorkPoll(AsyncMock(side_effect=[{WorkKind.SIGNALS}, set()]))
    signals, holds = (
        shared.when(c, AsyncMock(return_value=True)) for c in (WorkKind.SIGNALS, WorkKind.HOLDS)
    )
    monkeypatch.setattr(work_poll, "UNASKED_SECONDS", 3600)
    holding, signalling = asyncio.create_task(holds()), asyncio.create_task(signals())
    await shared.poll()
    assert await signalling
    await shared.poll()
    signalling = asyncio.create_task(signals())
    await asyncio.sleep(0)

    monkeypatch.setattr(work_poll, "UNASKED_SECONDS", 0)
    assert await holds()
    assert holding.cancel()
    assert signalling.cancel()
