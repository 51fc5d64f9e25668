"""Tells the database that a burner is alive, and whether its network can pay out.

It has a loop of its own, so that it still reports while a guard or a node hangs.
"""

from typing import Final

from tollway.burner.guard import Tally
from tollway.burner.routing import NO_SIGNER_YET, Router
from tollway.chains.families import family_of
from tollway.chains.ports import Treasury
from tollway.runtime.process import Process
from tollway.store import progress
from tollway.store.progress import Beat

MAX_OBSTACLE_LENGTH: Final = 500
# A report that is this many periods late comes from a burner that was away.
MAX_PERIODS_PER_BEAT: Final = 4


class Heartbeat:
    def __init__(self, process: Process, router: Router) -> None:
        self._process = process
        self._router = router
        self._network = router.network
        self._treasury: Treasury = process.treasury(router.network)
        self._reported: dict[str, Tally] = {}
        self._is_out_of_gas = False

    async def read_gas(self) -> None:
        """While payments only accrue, no payout's refusal would show an empty account."""
        if family_of(self._network.id).treasury_pays_gas:
            payer = (await self._router.current()).treasury
            self._is_out_of_gas = not await self._treasury.gas_balance(payer)

    async def report(self) -> None:
        process, workers = self._process, self._router.workers
        if not process.bus.is_connected:
            return  # No command can reach this burner, so it counts as gone.
        roster = await self._router.roster()
        tag = roster.tag_of(roster.advertised or self._network.treasury)
        tally = workers[tag].guard.tally if tag in workers else Tally()
        before = self._reported.get(tag, Tally())
        # After a restart of the database, payouts wait for the guards of those on standby too.
        awaited = [row.tag for row in roster.listed if not row.is_replaced]
        obstacles = (
            workers[t].obstacle if t in workers else NO_SIGNER_YET for t in (tag, *awaited)
        )
        fault = process.chain_checks.faults.get(self._network.id)
        obstacle = fault.detail if fault else next(filter(None, obstacles), "")
        beat = Beat(
            guard_advanced=tally.advances > before.advances,
            guard_caught_up=tally.catch_ups > before.catch_ups,
            landed=self._router.has_landed,
            is_out_of_gas=self._is_out_of_gas,
            obstacle=obstacle[:MAX_OBSTACLE_LENGTH].replace("\0", ""),
        )
        longest = MAX_PERIODS_PER_BEAT * process.settings.health.beat_seconds
        self._router.has_landed = False
        await progress.report(process.database, self._network.id, beat, longest, awaited)
        self._reported[tag] = tally
