"""Gives drafts their keys, nonces and prices, and finds better candidates for those that linger."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from tollway.cache import Shared
from tollway.chains.evm import errors
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.gas import PLAIN_SEND
from tollway.chains.evm.node import Invocation
from tollway.chains.evm.schemes.exact import Authorization
from tollway.chains.evm.transactions import Key, Unsigned, hash_of
from tollway.chains.ports import Attempt, Keys, Misconfigured, Refusal, Signed, SignerState
from tollway.chains.rpc import RpcError
from tollway.messages.calls import Pull

# A transaction that is next in line and priced well gets a bump all the same after this long.
BUMP_ANYWAY_SECONDS: Final = 60
# A gas key's transaction that holds up its lane for this long gives way to a filler.
GIVE_WAY_SECONDS: Final = 600
# Signing takes about 0.1 ms, so other tasks get a turn every few milliseconds.
SIGNATURES_PER_TURN: Final = 25


class Draft(Struct, frozen=True, kw_only=True):
    call: Invocation
    execution_gas: int
    by_treasury: bool
    is_fence: bool = False


class _Queue(Struct):
    """One key's line of transactions, while a batch is being signed."""

    key: Key
    mined: int
    next_slot: int
    balance: int

    @property
    def waiting(self) -> int:
        return self.next_slot - self.mined

    def has_room(self, cost: int, most_waiting: int) -> bool:
        # A node wants the balance to cover all that waits in its pool.
        return self.waiting < most_waiting and (self.waiting + 1) * cost <= self.balance


class TransactionBuilder:
    def __init__(self, client: EvmClient, keys: Keys) -> None:
        self._client = client
        accounts = client.accounts
        held = [self._key("gasKeys", str(secret), accounts.gas) for secret in keys.gas]
        if keys.treasury:
            held.append(self._key("treasuryKey", str(keys.treasury), [accounts.treasury]))
        self._keys = {key.address: key for key in held}
        self.addresses = tuple(self._keys)
        self._counts = Shared(lambda: client.node.counts(self.addresses))

    def payers(self, by_treasury: bool) -> list[str]:
        treasury = self._client.accounts.treasury
        return [address for address in self._keys if (address == treasury) == by_treasury]

    async def sign(
        self, drafts: Sequence[Draft], states: Mapping[str, SignerState]
    ) -> list[Signed | None]:
        client, network = self._client, self._client.network
        if not drafts:
            return []
        queues = await self._queues(states)
        window = network.fence_size - states.get(client.accounts.treasury, SignerState()).open_slots
        if any(draft.by_treasury for draft in drafts):
            await self._place_treasury(queues[client.accounts.treasury], states, drafts, window)
        fees = (await client.gas.market()).bid(network)
        answers: list[Signed | None] = []
        for number, draft in enumerate(drafts, 1):
            gas = await client.gas.limit(draft.call, draft.execution_gas)
            candidates = (queues[payer] for payer in self.payers(draft.by_treasury))
            most_waiting = network.max_pending_per_key
            if draft.is_fence:
                # Or a database that restarts again and again would pile fence upon fence.
                most_waiting = min(most_waiting, network.fence_size)
            free = [queue for queue in candidates if queue.has_room(gas * fees.cap, most_waiting)]
            # A fence is only as wide as the window, so nothing else may be signed beyond it.
            if draft.by_treasury and not draft.is_fence:
                free, window = free if window > 0 else [], window - 1
            # Ties go to the least used key, so that a trickle of work is spread too.
            if queue := min(free, key=lambda q: (q.waiting, q.next_slot), default=None):
                transaction = Unsigned(
                    chain_id=network.chain_id,
                    nonce=queue.next_slot,
                    fees=fees,
                    gas=gas,
                    call=draft.call,
                )
                answers.append(_signed(queue.key, transaction, {"gas": draft.execution_gas}))
                queue.next_slot += 1
            else:
                answers.append(None)
            if number % SIGNATURES_PER_TURN == 0:
                await asyncio.sleep(0)
        return answers

    async def replace(self, attempt: Attempt) -> Signed | None:
        client, signed = self._client, attempt.signed
        if not signed.raw or (key := self._keys.get(signed.signer)) is None:
            return None
        old = Unsigned.within(signed.raw)
        ahead = old.nonce - (await self._counts.get())[key.address]
        if ahead < 0:
            return None
        market, balance = await client.gas.market(), (await client.gas.balances())[key.address]
        fees = market.bump(old.fees, client.network)
        notes = {"since": int(attempt.signed_at.timestamp()), **signed.notes}

        is_blocking = ahead == 0 and not market.outbids(old.fees)
        if await self._should_give_way(attempt, is_blocking, can_pay=old.most_cost <= balance):
            nothing = Invocation(key.address, b"")
            gas = await client.gas.limit(nothing, PLAIN_SEND)
            filler = replace(old, fees=fees, gas=gas, call=nothing)
            if filler.most_cost <= balance:
                return _signed(key, filler, notes | {"gas": PLAIN_SEND}, filler=True)

        gas = await client.gas.limit(old.call, int(notes.get("gas", old.gas)))
        new = replace(old, fees=fees, gas=max(gas, old.gas))
        age_seconds = (client.clock() - attempt.signed_at).total_seconds()
        is_overdue = ahead == 0 and age_seconds > BUMP_ANYWAY_SECONDS
        # The old limit had as much again to spare for data, so a small rise changes nothing.
        lacks_gas = gas > old.gas * 3 // 2
        is_needed = market.outbids(old.fees) or is_overdue or lacks_gas
        if is_needed and fees.replaces(old.fees) and new.most_cost <= balance:
            return _signed(key, new, notes, filler=signed.filler)
        return None

    async def _should_give_way(self, attempt: Attempt, is_blocking: bool, can_pay: bool) -> bool:
        client, signed = self._client, attempt.signed
        if signed.filler or signed.signer == client.accounts.treasury:
            return False
        if isinstance(attempt.call, Pull):
            valid_before = Authorization.of(attempt.call.payment).valid_before
            if valid_before <= (await client.heads.recent()).timestamp:
                return True
        since = float(signed.notes.get("since", attempt.signed_at.timestamp()))
        return is_blocking and (
            not can_pay or client.clock().timestamp() - since > GIVE_WAY_SECONDS
        )

    async def _queues(self, states: Mapping[str, SignerState]) -> dict[str, _Queue]:
        counts, balances = await self._counts.get(), await self._client.gas.balances()
        queues = {}
        for address, key in self._keys.items():
            journaled, mined = states.get(address, SignerState()).next_slot, int(counts[address])
            # Not the pending count: a stranger's transaction that is dropped would leave a gap.
            queues[address] = _Queue(key, mined, max(journaled, mined), balances[address])
        return queues

    async def _place_treasury(
        self, queue: _Queue, states: Mapping[str, SignerState], drafts: Sequence[Draft], window: int
    ) -> None:
        """Sets its next nonce. Only a fence may pass nonces that the journal lacks."""
        client, treasury = self._client, self._client.accounts.treasury
        queue.next_slot = journaled = states.get(treasury, SignerState()).next_slot
        if all(draft.is_fence for draft in drafts):
            # Not the newest count: a reorganisation could leave a gap that nothing fills.
            with suppress(RpcError):  # The node has pruned that state.
                final = (await client.heads.tips()).final
                queue.next_slot = max(journaled, int(await client.node.count(treasury, final)))
            return
        used = max(queue.mined, await client.node.count(treasury, "pending"))
        if used > journaled:
            detail = f"the treasury has used {used} nonces, the journal knows {journaled}"
            raise Refusal(errors.TREASURY_AHEAD, detail, can_heal=True)
        if window <= 0:
            detail = (
                f"treasuryWindow allows {client.network.fence_size} transactions to await finality"
            )
            raise Refusal(errors.TREASURY_WINDOW, detail, can_heal=True)

    def _key(self, setting: str, secret: str, expected: Sequence[str]) -> Key:
        where = f"{self._client.network.id}: {setting}"
        try:
            key = Key(secret)
        except ValueError:
            raise Misconfigured(f"{where}: expected a private key of 64 hex digits") from None
        if key.address not in expected:
            raise Misconfigured(f"{where}: a key is for {key.address}, not {' or '.join(expected)}")
        return key


def _signed(
    key: Key, transaction: Unsigned, notes: dict[str, int | str], *, filler: bool = False
) -> Signed:
    raw = key.sign(transaction)
    return Signed(
        tx_hash=hash_of(raw),
        raw=raw,
        signer=key.address,
        slot=transaction.nonce,
        notes=notes,
        filler=filler,
    )
