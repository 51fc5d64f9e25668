"""Takes each call to a channel contract to its chain, and follows it until it is final."""

import asyncio
from datetime import timedelta
from typing import Final

from msgspec.structs import replace
from opentelemetry import trace

from tollway.chains.channel_ports import Authorizers, ChannelContract, reason
from tollway.chains.network import Network
from tollway.chains.ports import BlockId, Depth, Refusal, Unavailable
from tollway.chains.sender.attempts import IS_HELD, EffectRequest
from tollway.chains.sender.judge import Confirming
from tollway.chains.sender.rounds import Pending, RoundResult
from tollway.chains.sender.sender import MAX_DEPTH_WAIT_SECONDS, Sender
from tollway.loops import Batcher, log_failure, repeat
from tollway.messages.calls import Pull, Upkeep
from tollway.messages.envelopes import CHANNEL_CALLS_DECIDED_SUBJECT
from tollway.messages.outcomes import Failed, Landed, Voided
from tollway.runtime.process import Process
from tollway.runtime.telemetry import context_of, tracer
from tollway.saga.channels.calls import (
    CallStatus,
    ChannelCall,
    ChannelRefund,
    Claim,
    Deposit,
    Sweep,
    Task,
    effect_name,
    is_refund_key,
    kind_of,
    left_to_do,
)
from tollway.store.channels import calls, channels

POLL_SECONDS: Final = 1
MAX_IN_HAND: Final = 2000
HOLD_SECONDS: Final = 8
# A call is taken again after this long if its worker has died.
LEASE: Final = timedelta(seconds=HOLD_SECONDS + 4)
# One revert may come from a backend that lags.
MAX_REFUSALS: Final = 3
# Of what may heal by itself. A claim or a sweep is tried for as long as that takes.
MAX_FAILURES: Final = 20
REFUND_HELD: Final = Failed("the operator allows no refund from it now", False, "refund_held")

_CODES: Final = {Deposit: "deposit", Claim: "claim", ChannelRefund: "refund", Sweep: "settle"}


class ChannelCalls:
    def __init__(
        self,
        process: Process,
        network: Network,
        sender: Sender,
        contract: ChannelContract,
        authorizers: Authorizers,
    ) -> None:
        self._process = process
        self._network = network
        self._sender = sender
        self._contract = contract
        self._authorizers = authorizers
        self._store = Batcher(self._store_all)
        self._in_hand: set[asyncio.Task[None]] = set()

    async def run(self, has_new: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as work:

            async def start_due() -> None:
                now, room = self._process.clock(), MAX_IN_HAND - len(self._in_hand)
                database, network = self._process.database, self._network.id
                for call in await calls.take_due(database, network, now, now + LEASE, room):
                    self._in_hand.add(task := work.create_task(self._advance(call)))
                    task.add_done_callback(self._in_hand.discard)

            await repeat(start_due, POLL_SECONDS, has_new)

    async def _advance(self, call: ChannelCall) -> None:
        attributes = {"tollway.channel_call": call.id, "tollway.buyer_network": call.network}
        name, parent = f"channel {kind_of(call.task)}", context_of(call.traceparent)
        with tracer.start_as_current_span(
            name, parent, trace.SpanKind.CONSUMER, attributes
        ) as span:
            try:
                try:
                    after = await self._next(call)
                except Refusal as refusal:
                    after = self._failed(
                        call, Failed(refusal.detail, refusal.can_heal, refusal.code)
                    )
                except Unavailable as error:
                    # The next backend may answer, so it does not wait for its lease to end.
                    log_failure(f"sending {call.id}", error)
                    after = self._later(call)
                span.set_attribute("tollway.tx_hash", after.tx_hash or "")
                await self._store((call, after))
            except Exception as error:
                # Its lease runs out, and it is taken again.
                log_failure(f"sending {call.id}", error)

    async def _next(self, call: ChannelCall) -> ChannelCall:
        if isinstance(task := call.task, Deposit):
            return await self._send(
                call, replace(self._request(call, task), call=Pull(task.payment))
            )
        work, head = await self._what_is_left(call, task)
        if head.height < call.height:
            return self._later(call)
        if work is None:
            return await self._found_done(call, task, head)
        if call.status is CallStatus.INCLUDED:
            # It was reorganised away.
            call = replace(call, status=CallStatus.SENDING, height=head.height)
        if isinstance(task, ChannelRefund) and isinstance(work, Claim):
            # Its nonce is used, so it can be given up like any claim.
            call = replace(call, task=work)
        elif isinstance(work, ChannelRefund) and call.failures >= MAX_REFUSALS and _is_out(call):
            # Its amount leaves the claim's money where it is.
            work = replace(work, claim=Claim())
        request = self._request(call, work)
        if is_refund_key(request.key):
            # Before the dry run, which shows the node a signature that anyone can use.
            if await self._is_held(request.key):
                return self._ended(call, REFUND_HELD)
            # So that a worker who takes over after a crash knows that the signature may be out.
            marked = replace(call, effect_key=request.key)
            if not (call.effect_key or await self._store((call, marked))):
                return call  # Another worker has it.
        name, merchant_id = effect_name(call, work), call.merchant_id or ""
        upkeep = await self._contract.upkeep(name, work, merchant_id, self._authorizers)
        return await self._send(call, replace(request, call=upkeep))

    async def _what_is_left(
        self, call: ChannelCall, task: Claim | ChannelRefund | Sweep, *, deep: bool = False
    ) -> tuple[Claim | ChannelRefund | Sweep | None, BlockId]:
        """Returns what the newest block, or the one at `answerDepth`, lacks, and that block."""
        if isinstance(task, Sweep):
            due = await self._contract.receivable(task.receiver, deep=deep)
            return task if due.swept < task.until else None, BlockId(due.height, due.block_hash)
        reading = await self._contract.read(call.channel_ids)
        reading = await self._contract.read_deep(reading) if deep else reading
        return left_to_do(task, reading.states), BlockId(reading.height, reading.block_hash)

    async def _found_done(
        self, call: ChannelCall, task: Claim | ChannelRefund | Sweep, head: BlockId
    ) -> ChannelCall:
        """The chain shows the work done, by a transaction of ours or by a stranger's."""
        if call.status is CallStatus.INCLUDED:
            blocks_left = call.height - await self._contract.final_height()
            block = BlockId(call.height, call.block_hash)
            if blocks_left <= 0 and not await self._contract.is_final(block):
                # It was reorganised away and mined again, so its wait begins anew.
                call, blocks_left = _seen_in(call, head), 1
            return self._included(call, blocks_left * self._network.block_seconds)
        if call.effect_key:
            last = EffectRequest(key=call.effect_key, call=Upkeep(name=""))
            if isinstance(result := await self._sender.look_at(last), Landed | Confirming):
                return await self._judged(call, result)
        left, block = await self._what_is_left(call, task, deep=True)
        if left:
            return self._later(call)
        return self._included(_seen_in(call, block), self._network.block_seconds)

    async def _send(self, call: ChannelCall, request: EffectRequest) -> ChannelCall:
        result = await self._sender.send(request, HOLD_SECONDS)
        if not isinstance(result, Failed) and result != Pending(IS_HELD):
            call = replace(call, effect_key=request.key)
        return await self._judged(call, result)

    async def _judged(self, call: ChannelCall, result: RoundResult) -> ChannelCall:
        match result:
            case Landed(proof) | Confirming(proof, Depth.ANSWER):
                if call.status is CallStatus.SENDING or proof.tx_hash != call.tx_hash:
                    if isinstance(result, Confirming) and result.height:
                        block = BlockId(result.height, result.block_hash)
                    else:
                        block = BlockId(await self._contract.height_of(proof.tx_hash), "")
                    call = replace(_seen_in(call, block), tx_hash=proof.tx_hash)
                if isinstance(result, Landed):
                    return self._included(call, 0)
                return self._included(call, max(result.final_in_seconds, POLL_SECONDS))
            case Failed():
                return self._failed(call, result)
            case Voided(why):
                return self._ended(call, Failed(why))
            case Pending(why) if why == IS_HELD:
                return self._ended(call, REFUND_HELD)
        return self._later(call)

    def _included(self, call: ChannelCall, final_in_seconds: float) -> ChannelCall:
        if final_in_seconds <= 0:
            return replace(call, status=CallStatus.FINAL, due_at=None)
        pause = timedelta(seconds=min(final_in_seconds, MAX_DEPTH_WAIT_SECONDS))
        return replace(call, status=CallStatus.INCLUDED, due_at=self._process.clock() + pause)

    def _failed(self, call: ChannelCall, failed: Failed) -> ChannelCall:
        call = replace(call, failures=call.failures + 1, reason=failed.reason.replace("\0", ""))
        if not failed.can_heal or failed.code == "transaction_failed":
            is_spent = call.failures >= MAX_REFUSALS
        else:
            is_spent = call.failures >= MAX_FAILURES and not isinstance(call.task, Claim | Sweep)
        return self._ended(call, failed) if is_spent else self._later(call)

    def _ended(self, call: ChannelCall, failed: Failed) -> ChannelCall:
        if _is_out(call):
            return self._later(replace(call, reason=failed.reason.replace("\0", "")))
        code = failed.code
        if code in ("", "transaction_failed"):
            code = reason(f"{_CODES[type(call.task)]}_transaction_failed")
        why = failed.reason.replace("\0", "")
        return replace(call, status=CallStatus.FAILED, due_at=None, reason=why, reason_code=code)

    def _later(self, call: ChannelCall) -> ChannelCall:
        now = self._process.clock()
        seconds = min((now - call.created_at).total_seconds() / 8, MAX_DEPTH_WAIT_SECONDS)
        return replace(call, due_at=now + timedelta(seconds=seconds))

    async def _store_all(self, changes: list[tuple[ChannelCall, ChannelCall]]) -> list[bool]:
        process = self._process
        async with process.database.transaction() as connection:
            stored = await calls.update(connection, changes)
            decided = [each for each in changes if _is_news(*each) and each[0].id in stored]
            if ids := {id for _, new in decided for id in new.channel_ids}:
                billed = [new.channel_ids[0] for old, new in decided if _is_billed(old, new)]
                await channels.hurry(connection, self._network.id, ids, process.clock(), billed)
        if decided:
            announcement = " ".join(new.id for _, new in decided).encode()
            await process.bus.announce(CHANNEL_CALLS_DECIDED_SUBJECT, announcement)
        return [old.id in stored for old, _ in changes]

    def _request(self, call: ChannelCall, work: Task) -> EffectRequest:
        return EffectRequest.for_upkeep(call.network, Upkeep(name=effect_name(call, work)))

    async def _is_held(self, key: str) -> bool:
        deny_list = self._process.settings.holds.deny_list
        return bool(await calls.held(self._process.database, [key], deny_list=deny_list))


def _seen_in(call: ChannelCall, block: BlockId) -> ChannelCall:
    return replace(call, height=block.height, block_hash=block.hash)


def _is_news(old: ChannelCall, new: ChannelCall) -> bool:
    return old.status is CallStatus.SENDING and new.status is not CallStatus.SENDING


def _is_billed(old: ChannelCall, new: ChannelCall) -> bool:
    return isinstance(new.task, Deposit | ChannelRefund) and bool(new.tx_hash) and not old.tx_hash


def _is_out(call: ChannelCall) -> bool:
    """Whether anyone may have our signature of a refund. It works until its nonce is used.

    Such a refund is never given up, or the seller would serve against money that can leave.
    """
    task = call.task
    return isinstance(task, ChannelRefund) and not task.signature and bool(call.effect_key)
