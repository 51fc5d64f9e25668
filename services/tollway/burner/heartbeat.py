"""Tells the database that a burner is alive, and how its treasury fares.

It has a loop of its own, so that it still reports while the guard or a node hangs.
"""

from collections.abc import AsyncIterator
from typing import Final

from tollway.burner.guard import Fence, Guard
from tollway.chains.families import family_of
from tollway.chains.network import Network
from tollway.chains.ports import Treasury
from tollway.messages.envelopes import Command
from tollway.messages.outcomes import Landed, Outcome
from tollway.runtime.process import Process
from tollway.runtime.worker import Handler
from tollway.store import progress
from tollway.store.progress import Beat

MAX_OBSTACLE_LENGTH: Final = 500
# A report that is this many periods late comes from a burner that was away.
MAX_PERIODS_PER_BEAT: Final = 4


class Heartbeat:
    def __init__(self, process: Process, network: Network, guard: Guard, fence: Fence) -> None:
        self._process = process
        self._network = network
        self._guard = guard
        self._fence = fence
        self._treasury: Treasury = process.treasury(network)
        self._reported = guard.tally
        self._has_landed = False
        self._guard_error = ""
        self._is_out_of_gas = False

    async def perform(self, handler: Handler, command: Command) -> AsyncIterator[Outcome]:
        """The handler's outcomes, with a note of any that landed."""
        async for outcome in handler(command):
            self._has_landed |= isinstance(outcome, Landed)
            yield outcome

    async def look(self) -> bool:
        """The guard's look, with a note of what stopped it."""
        try:
            has_more = await self._guard.look()
        except Exception as error:
            self._guard_error = str(error) or type(error).__name__
            raise
        self._guard_error = ""
        return has_more

    async def read_gas(self) -> None:
        """While payments only accrue, no payout's refusal would show an empty account."""
        if family_of(self._network.id).treasury_pays_gas:
            self._is_out_of_gas = not await self._treasury.gas_balance(self._network.treasury)

    async def report(self) -> None:
        process, tally, before = self._process, self._guard.tally, self._reported
        if not process.bus.is_connected:
            return  # No command can reach this burner, so it counts as gone.
        fault = process.chain_checks.faults.get(self._network.id)
        obstacle = fault.detail if fault else self._guard_error or self._fence.obstacle
        beat = Beat(
            guard_advanced=tally.advances > before.advances,
            guard_caught_up=tally.catch_ups > before.catch_ups,
            landed=self._has_landed,
            is_out_of_gas=self._is_out_of_gas,
            obstacle=obstacle[:MAX_OBSTACLE_LENGTH].replace("\0", ""),
        )
        longest = MAX_PERIODS_PER_BEAT * process.settings.health.beat_seconds
        self._has_landed = False
        await progress.report(process.database, self._network.id, beat, longest)
        self._reported = tally
