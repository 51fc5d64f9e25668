"""Keeps a row for each burn that waits, and asks Iris about it when the budget gives it a turn."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator
from typing import Final

from msgspec.structs import replace
from opentelemetry import trace
from prometheus_client import Gauge

from tollway.attestation_poller.judge import MAX_POLL_SECONDS, attestation_in, poll_pause_seconds
from tollway.chains.cctp import Message
from tollway.chains.iris import Answer, Iris, IrisAway, Throttled
from tollway.chains.network import Network
from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.loops import Batcher, log_failure
from tollway.messages.envelopes import Command
from tollway.messages.outcomes import Attested, Failed, Outcome, Waiting
from tollway.messages.steps import Step
from tollway.runtime.telemetry import traceparent_of
from tollway.runtime.worker import Publish, report, step_span
from tollway.store.attestations import HORIZON_SECONDS, LEASE_SECONDS, Poll, Polls

log = logging.getLogger(__name__)

# A process that was held up gives up its turns: used together, they would earn the penalty.
MAX_LATENESS_SECONDS: Final = 0.3
MAX_UNHEARD: Final = 2000
RATE_MAX_AGE_SECONDS: Final = 60

UNREACHABLE: Final = Gauge("tollway_iris_unreachable", "1 while a poller's probe gets no answer")


class Poller:
    def __init__(
        self, polls: Polls, iris: Iris, publish: Publish, settings: Settings, clock: Clock
    ) -> None:
        self.has_new = asyncio.Event()
        self._polls = polls
        self._iris = iris
        self._publish = publish
        self._settings = settings
        self._clock = clock
        self._register = Batcher(polls.register)
        self._asking: set[asyncio.Task[None]] = set()
        # The row does the waiting. The coordinator asks again only in case it was lost.
        self._row_seconds = settings.retries[Step.ATTESTATION].attempt_timeout_seconds

    async def accept(self, command: Command) -> AsyncIterator[Outcome]:
        await self._register(Poll(command, traceparent_of(trace.get_current_span())))
        self.has_new.set()
        yield Waiting(self._row_seconds)

    async def ask_due(self) -> bool:
        rate = self._settings.iris.requests_per_second
        polls = await self._polls.take_due(max(math.ceil(rate * HORIZON_SECONDS), 2))
        wait = await self._polls.take_turns(len(polls), rate) if polls else None
        if wait is None:
            return False
        loop = asyncio.get_running_loop()
        first_turn = loop.time() + max(wait, 0)
        for number, poll in enumerate(polls):
            turn = first_turn + number / rate
            await asyncio.sleep(turn - loop.time())
            task = asyncio.create_task(self._ask_in_turn(poll, turn))
            self._asking.add(task)
            task.add_done_callback(self._asking.discard)
        return True

    async def repeat_unheard(self) -> None:
        for poll, attested in await self._polls.unheard(MAX_UNHEARD):
            await self._report(poll, attested)

    async def refresh_rates(self, source: Network) -> None:
        for destination in self._settings.networks.values():
            route = (source.id, destination.id)
            if destination is source or not await self._polls.claim_rate(
                *route, RATE_MAX_AGE_SECONDS
            ):
                continue
            if not await self._await_turn():
                return
            try:
                ppm = await self._iris.fast_fee_ppm(source.domain, destination.domain)
            except Throttled:
                await self._pause_for_penalty()
                return
            await self._polls.set_rate(*route, ppm)

    async def probe(self, source: Network, destination: Network) -> bool:
        """Asks Iris for a price, so that an outage shows before a burn waits for it.

        False if its rate limit stood in the way.
        """
        if not await self._await_turn():
            return False
        try:
            await self._iris.fast_fee_ppm(source.domain, destination.domain)
        except Throttled:
            UNREACHABLE.set(0)
            await self._pause_for_penalty()
            return False
        except IrisAway:
            UNREACHABLE.set(1)
            raise
        UNREACHABLE.set(0)
        return True

    async def _await_turn(self) -> bool:
        """Waits for a turn in the shared rate budget. False while Iris's penalty lasts."""
        wait = await self._polls.take_turns(1, self._settings.iris.requests_per_second)
        await asyncio.sleep(wait or 0)
        return wait is not None

    async def _ask_in_turn(self, poll: Poll, turn: float) -> None:
        try:
            if asyncio.get_running_loop().time() - turn > MAX_LATENESS_SECONDS:
                return await self._polls.put_off(poll, 0)
            try:
                await self._ask(poll)
            except Throttled:
                await self._pause_for_penalty()
                await self._polls.put_off(poll, 0)
            except IrisAway as error:
                await self._fail(poll, Failed(str(error)))
        except Exception as error:
            log_failure(f"asking Iris about {poll.command.saga_id}", error)

    async def _ask(self, poll: Poll) -> None:
        task, network = poll.task, self._settings.networks[poll.command.network]
        if task.outdated and not poll.reattesting:
            agreed = await self._iris.reattest(Message.decode(task.outdated.message).nonce)
            # After a refusal it reads on, since someone else may have asked first.
            if agreed or not await self._await_turn():
                await self._polls.put_off(replace(poll, reattesting=agreed), 0)
                return

        answer = await self._iris.messages(network.domain, task.burn.tx_hash)
        # Circle does not say under which of its hashes Iris knows a wrapped burn.
        is_wrapped = task.burn.signed_hash != task.burn.tx_hash
        if is_wrapped and not answer.ready and await self._await_turn():
            answer = await self._iris.messages(network.domain, task.burn.signed_hash)
        match attestation_in(answer, task):
            case Attested() as attested:
                await self._polls.put_off(poll, LEASE_SECONDS, attested)
                await self._report(poll, attested)
            case Failed() as failed:
                await self._fail(poll, failed)
            case None:
                await self._keep_waiting(poll, network, answer)

    async def _keep_waiting(self, poll: Poll, network: Network, answer: Answer) -> None:
        now, delay_reason = self._clock(), answer.delay_reason
        # Where Iris stands by the old attestation, it may be the destination that was behind.
        # Kept on the row, that one is offered to the minter again after the pause.
        upheld = poll.task.outdated if answer.ready and not poll.reattesting else None
        age = (now - poll.task.burned_at).total_seconds()
        overdue = age > network.attestation_overdue_seconds
        if poll.task.is_early and (overdue or delay_reason):
            # A fast transfer has gone standard, or the burn may be gone. If not, a command follows.
            await self._polls.forget(poll)
        else:
            await self._polls.put_off(poll, poll_pause_seconds(poll.task, now), upheld)
        if delay_reason == "insufficient_fee":
            await self._polls.doubt_rates(network.id)
        if (overdue or delay_reason) and not poll.task.is_early:
            reason = f"Iris says {delay_reason}" if delay_reason else "Iris has not attested it"
            await self._report(poll, Waiting(self._row_seconds, reason, overdue=overdue))

    async def _fail(self, poll: Poll, failed: Failed) -> None:
        if poll.task.is_early:
            # It spends no attempt. The coordinator asks again while the burn is in a block.
            await self._polls.forget(poll)
            return
        # The coordinator's next command, after its backoff, brings it forward.
        await self._polls.put_off(poll, MAX_POLL_SECONDS)
        await self._report(poll, failed)

    async def _pause_for_penalty(self) -> None:
        seconds = self._settings.iris.penalty_seconds
        log.warning("Iris answered 429: no replica will ask it for %s s", seconds)
        await self._polls.pause(seconds)

    async def _report(self, poll: Poll, outcome: Outcome) -> None:
        with trace.use_span(step_span(poll.command, poll.traceparent), end_on_exit=True) as span:
            await report(self._publish, poll.command, outcome, span)
