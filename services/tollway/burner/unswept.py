"""Keeps a payout or a refund back until its money has been swept out of the channel contract.

Else it would be paid with what other merchants are owed.
"""

from collections.abc import AsyncIterator
from functools import partial
from typing import Final

from tollway.chains.network import Network
from tollway.loops import Batcher
from tollway.messages.envelopes import Command
from tollway.messages.outcomes import Outcome, Waiting
from tollway.runtime.worker import Handler
from tollway.store.channels import sweeps
from tollway.store.database import Database

AWAITS_SWEEP: Final = "it waits until its channel's money is swept into the treasury"


class Unswept:
    def __init__(self, database: Database, network: Network) -> None:
        self._waits = Batcher(partial(sweeps.waiting, database))
        self._seconds = network.treasury_watch_seconds

    async def perform(self, handler: Handler, command: Command) -> AsyncIterator[Outcome]:
        if await self._waits(command.saga_id):
            yield Waiting(self._seconds, AWAITS_SWEEP)
            return
        async for outcome in handler(command):
            yield outcome
