"""Books what the sagas have made final."""

from collections.abc import AsyncIterator
from typing import Final

from tollway.loops import Batcher, repeat
from tollway.messages.envelopes import Command
from tollway.messages.outcomes import Failed, Outcome, Recorded
from tollway.messages.steps import Step
from tollway.runtime.process import Process
from tollway.runtime.worker import serve_step
from tollway.store import ledger
from tollway.store.database import is_empty

MAX_BACKLOG_PER_TRANSACTION: Final = 1000
POLL_SECONDS: Final = 0.5


async def start(process: Process) -> None:
    async def book(saga_ids: list[str]) -> list[bool]:
        booked = await ledger.record(process.database, saga_ids, MAX_BACKLOG_PER_TRANSACTION)
        return [saga_id in booked for saga_id in saga_ids]

    async def book_backlog() -> bool:
        if await is_empty(process.database, "unrecorded"):
            return False
        booked = await ledger.record(process.database, (), MAX_BACKLOG_PER_TRANSACTION)
        return len(booked) > MAX_BACKLOG_PER_TRANSACTION // 2

    booking = Batcher(book)

    async def record(command: Command) -> AsyncIterator[Outcome]:
        booked = await booking(command.saga_id)
        yield Recorded() if booked else Failed("this recorder cannot read the saga")

    process.spawn(repeat(book_backlog, POLL_SECONDS))
    for network in process.networks:
        process.spawn(serve_step(process, Step.RECORD, network.id, record))
