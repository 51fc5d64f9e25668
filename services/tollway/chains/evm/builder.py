"""Chooses the account, nonce and price of each transaction, and has the account's key sign it."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from tollway.cache import Shared
from tollway.chains.evm import errors, multicall
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.gas import PLAIN_SEND
from tollway.chains.evm.keys import signers_of
from tollway.chains.evm.node import Invocation
from tollway.chains.evm.schemes.ports import USUAL_PULL_GAS
from tollway.chains.evm.schemes.registry import scheme_of
from tollway.chains.evm.transactions import (
    SIGNATURES_PER_TURN,
    Market,
    Unsigned,
    hash_of,
    with_pauses,
)
from tollway.chains.ports import Attempt, Keys, Refusal, Signed, SignerState, for_new_work
from tollway.chains.remote_signer import working
from tollway.chains.rpc import RpcError
from tollway.chains.rpc.diagnosis import Trouble
from tollway.chains.signing import sign_batched
from tollway.messages.calls import Pull

# A transaction that is next in line and priced well gets a bump all the same after this long.
BUMP_ANYWAY_SECONDS: Final = 60
# A gas key's transaction that blocks the key's later nonces for this long gives way to a filler.
GIVE_WAY_SECONDS: Final = 600
# A shared one gives way sooner, or after three blocks if that is later. A node may find it too
# large, and its members must still have time to go alone.
SHARED_GIVE_WAY_SECONDS: Final = 15
# An authorization may end at any 256-bit time, and the journal keeps numbers in 64 bits.
MAX_NOTE: Final = 2**63 - 1


class Draft(Struct, frozen=True, kw_only=True):
    """A call that is ready to be sent, and has no account, nonce or price yet."""

    call: Invocation
    execution_gas: int
    by_treasury: bool
    is_fence: bool = False
    # A transfer to another of our treasuries, which pays no debt.
    is_move: bool = False
    # The only gas key that may send it, be it retired or not.
    sender: str | None = None
    # Set for a pull that may share a transaction.
    member: multicall.Member | None = None


class _Plan(Struct, frozen=True):
    """A transaction that lacks only its signature, and what will be stored with it."""

    address: str
    transaction: Unsigned
    notes: dict[str, int | str]
    filler: bool = False
    members: int = 1

    def signed(self, signature: bytes) -> Signed:
        raw = self.transaction.with_signature(signature)
        return Signed(
            tx_hash=hash_of(raw),
            raw=raw,
            signer=self.address,
            slot=self.transaction.nonce,
            notes=self.notes,
            filler=self.filler,
            members=self.members,
        )


class _Queue(Struct):
    """One account's nonces and gas money, while a batch is being planned."""

    address: str
    mined: int
    next_slot: int
    balance: int
    # The most that the transactions planned so far can cost.
    planned: int = 0

    @property
    def waiting(self) -> int:
        return self.next_slot - self.mined

    def has_room(self, cost: int, most_waiting: int) -> bool:
        # A node wants the balance to cover all that waits in its pool.
        needed = max(self.waiting * cost, self.planned) + cost
        return self.waiting < most_waiting and needed <= self.balance


def _joined(drafts: Sequence[Draft]) -> tuple[Draft, dict[str, int | str]]:
    """The draft of one transaction that does all these, and the notes to store with it."""
    if len(drafts) == 1:
        return drafts[0], {"gas": drafts[0].execution_gas}
    members = [draft.member for draft in drafts if draft.member]
    call, gas = multicall.aggregate([draft.call for draft in drafts]), multicall.gas_for(members)
    until = min(max(member.expires_at for member in members), MAX_NOTE)
    return Draft(call=call, execution_gas=gas, by_treasury=False), {"gas": gas, "until": until}


class TransactionBuilder:
    def __init__(self, client: EvmClient, keys: Keys) -> None:
        self._client = client
        self._signers = signers_of(keys, client.network.id, client.accounts)
        self.addresses = tuple(self._signers)
        self._counts = Shared(lambda: client.node.counts(self.addresses))
        # By signer: the shared transaction that was last found next in line, and so offered again.
        self._offered_again: dict[str, str] = {}

    def payers(self, by_treasury: bool) -> list[str]:
        treasury = self._client.accounts.treasury
        return [address for address in self.addresses if (address == treasury) == by_treasury]

    async def sign(
        self, drafts: Sequence[Draft], states: Mapping[str, SignerState]
    ) -> list[Signed | None]:
        plans = await self._plan(drafts, states) if drafts else {}
        signed = zip(plans, await self._sign(list(plans.values())), strict=True)
        by_draft = {index: transaction for group, transaction in signed for index in group}
        return [by_draft.get(index) for index in range(len(drafts))]

    async def replace(self, attempt: Attempt) -> Signed | None:
        plan = await self._plan_replacement(attempt)
        if plan is None:
            return None
        return (await self._sign([replace(plan, members=attempt.signed.members)]))[0]

    async def _sign(self, plans: Sequence[_Plan]) -> list[Signed]:
        keys = self._signers
        requests = [(keys[p.address], p.transaction.digest()) async for p in with_pauses(plans)]
        pairs = zip(plans, await sign_batched(requests), strict=True)
        return [plan.signed(signature) async for plan, signature in with_pauses(pairs)]

    async def _plan(
        self, drafts: Sequence[Draft], states: Mapping[str, SignerState]
    ) -> dict[Sequence[int], _Plan]:
        """The transactions for which an account has room, by the indexes of their drafts."""
        client, network = self._client, self._client.network
        queues, groups = await asyncio.gather(self._queues(drafts, states), self._groups(drafts))
        window = network.fence_size - states.get(client.accounts.treasury, SignerState()).open_slots
        if any(draft.by_treasury for draft in drafts):
            await self._place_treasury(queues[client.accounts.treasury], states, drafts, window)
        bid = (await client.gas.market()).bid(network)
        plans: dict[Sequence[int], _Plan] = {}
        while groups:
            if len(groups) % SIGNATURES_PER_TURN == 0:
                await asyncio.sleep(0)
            group = groups.popleft()
            draft, notes = _joined([drafts[index] for index in group])
            gas = await client.gas.limit(draft.call, draft.execution_gas)
            fees = bid.under(client.gas.cap.ceiling(gas))
            candidates = (queues[payer] for payer in self._payers_for(draft, states))
            most_waiting = network.max_pending_per_key
            if draft.is_fence:
                # Or a database that restarts again and again would pile fence upon fence.
                most_waiting = min(most_waiting, network.fence_size)
            free = [queue for queue in candidates if queue.has_room(gas * fees.cap, most_waiting)]
            if len(group) > 1 and (not free or fees != bid):
                # Smaller ones may fit the keys' balances, and the node's cap on a whole fee.
                groups += multicall.split(group, (len(group) + 1) // 2)
                continue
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
                plans[group] = _Plan(queue.address, transaction, notes, members=len(group))
                queue.next_slot += 1
                queue.planned += transaction.most_cost
        return plans

    async def _groups(self, drafts: Sequence[Draft]) -> deque[Sequence[int]]:
        """The indexes of the drafts, together where they can share a transaction."""
        client = self._client
        members = {index: draft.member for index, draft in enumerate(drafts) if draft.member}
        sharing = defaultdict[str, list[int]](list)
        if len(members) > 1 and await client.packed.has_multicall():
            payers = list(dict.fromkeys(member.payer for member in members.values()))
            with_code = await client.node.with_code(payers, "latest")
            for index, member in members.items():
                # The token runs a payer's code, which could burn the gas of all.
                if member.payer not in with_code:
                    # Event ids count across the listed treasuries, and that list can change.
                    is_treasury = member.recipient in client.accounts.treasuries
                    treasury = member.recipient if is_treasury else client.accounts.treasury
                    sharing[treasury].append(index)
        most = client.network.pulls_per_transaction
        shared = [
            group for each in sharing.values() for group in multicall.split(tuple(each), most)
        ]
        alone = sorted(set(range(len(drafts))).difference(*shared))
        return deque([*shared, *((index,) for index in alone)])

    def _payers_for(self, draft: Draft, states: Mapping[str, SignerState]) -> Sequence[str]:
        payers = self.payers(draft.by_treasury)
        if draft.sender:
            # A key that fails would fail the whole batch, so its drafts wait until it is back.
            return [payer for payer in working(payers, self._signers) if payer == draft.sender]
        return working(for_new_work(payers, states), self._signers)

    async def _plan_replacement(self, attempt: Attempt) -> _Plan | None:
        """A filler or a repriced copy for the attempt's nonce, or None if the old bytes will do."""
        client, signed, address = self._client, attempt.signed, attempt.signed.signer
        if not signed.raw or address not in self._signers:
            return None
        old = Unsigned.within(signed.raw)
        ahead = old.nonce - (await self._counts.get())[address]
        if ahead < 0:
            return None
        market, balance = await client.gas.market(), (await client.gas.balances())[address]
        cap, fees = client.gas.cap, market.bump(old.fees, client.network)
        notes = {"since": int(attempt.signed_at.timestamp()), **signed.notes}

        is_blocking = ahead == 0 and not market.outbids(old.fees)
        can_pay = old.most_cost <= balance
        if await self._should_give_way(attempt, is_blocking, can_pay) or (
            attempt.is_shared and self._is_too_large(attempt, old, market, is_blocking)
        ):
            nothing = Invocation(address, b"")
            gas = await client.gas.limit(nothing, PLAIN_SEND)
            filler = replace(old, fees=fees.under(cap.ceiling(gas)), gas=gas, call=nothing)
            if filler.most_cost <= balance:
                return _Plan(address, filler, notes | {"gas": PLAIN_SEND}, filler=True)

        gas = await client.gas.limit(old.call, int(notes.get("gas", old.gas)))
        if cap.refuses(old.most_cost):
            # No node took these bytes, so a cheaper copy has nothing to outbid. Its odd gas limit
            # keeps it apart from an earlier attempt at the same price: a hash is stored only once.
            gas += attempt.number
            new = replace(old, fees=market.bid(client.network).under(cap.ceiling(gas)), gas=gas)
            return _Plan(address, new, notes, signed.filler) if new.most_cost <= balance else None

        limit = max(gas, old.gas)
        new = replace(old, fees=fees.under(cap.ceiling(limit)), gas=limit)
        age_seconds = (client.clock() - attempt.signed_at).total_seconds()
        is_overdue = ahead == 0 and age_seconds > BUMP_ANYWAY_SECONDS
        # The old limit had as much again to spare for data, so a small rise changes nothing.
        lacks_gas = gas > old.gas * 3 // 2
        is_needed = market.outbids(old.fees) or is_overdue or lacks_gas
        if is_needed and new.fees.replaces(old.fees) and new.most_cost <= balance:
            return _Plan(address, new, notes, filler=signed.filler)
        return None

    async def _should_give_way(self, attempt: Attempt, is_blocking: bool, can_pay: bool) -> bool:
        client, signed = self._client, attempt.signed
        if signed.filler or signed.signer == client.accounts.treasury:
            return False
        if isinstance(attempt.call, Pull):
            expires_at = int(
                signed.notes.get("until", scheme_of(attempt.call.payment).validity.stop)
            )
            if expires_at <= (await client.heads.recent()).timestamp:
                return True
        since = float(signed.notes.get("since", attempt.signed_at.timestamp()))
        return is_blocking and (
            not can_pay or client.clock().timestamp() - since > GIVE_WAY_SECONDS
        )

    def _is_too_large(
        self, attempt: Attempt, old: Unsigned, market: Market, is_blocking: bool
    ) -> bool:
        """Whether a shared transaction is kept out where its members, sent alone, might not be."""
        client = self._client
        if attempt.signed.filler:
            return False
        price = market.base_fee + market.tip
        if client.gas.cap.ceiling(old.gas) < price <= client.gas.cap.ceiling(USUAL_PULL_GAS):
            return True
        if not is_blocking:
            return False
        # Age alone proves nothing after a reorganisation, an outage or a stuck nonce before it.
        if self._offered_again.get(attempt.signed.signer) != attempt.signed.tx_hash:
            self._offered_again[attempt.signed.signer] = attempt.signed.tx_hash
            return False
        patience = max(SHARED_GIVE_WAY_SECONDS, 3 * client.network.block_seconds)
        return (client.clock() - attempt.signed_at).total_seconds() > patience

    async def _queues(
        self, drafts: Sequence[Draft], states: Mapping[str, SignerState]
    ) -> dict[str, _Queue]:
        """The queues of the accounts that could pay for these."""
        payers = [a for kind in {draft.by_treasury for draft in drafts} for a in self.payers(kind)]
        counts = await self._client.node.counts(payers)
        balances = await self._client.gas.balances()
        queues = {}
        for address in payers:
            journaled, mined = states.get(address, SignerState()).next_slot, int(counts[address])
            # Not the pending count: a stranger's transaction that is dropped would leave a gap.
            queues[address] = _Queue(address, mined, max(journaled, mined), balances[address])
        return queues

    async def _place_treasury(
        self, queue: _Queue, states: Mapping[str, SignerState], drafts: Sequence[Draft], window: int
    ) -> None:
        """Sets the treasury's next nonce. Only a fence or a move may skip any that are unknown."""
        client, treasury = self._client, self._client.accounts.treasury
        queue.next_slot = journaled = states.get(treasury, SignerState()).next_slot
        if all(draft.is_fence for draft in drafts):
            # Not the newest count: a reorganisation could leave a gap that nothing fills.
            final = (await client.heads.tips()).final
            try:
                queue.next_slot = max(journaled, int(await client.node.count(treasury, final)))
            except RpcError as error:
                # Without the count, fences only lose their nonces for longer. So a refusal in
                # words that we do not know, which may mean pruned, must not stop them for good.
                if error.kind not in (Trouble.PRUNED, Trouble.OTHER):
                    raise
            return
        if all(draft.is_move for draft in drafts):
            # Whoever has a leaked key uses nonces too. The guard still finds each transaction.
            queue.next_slot = max(journaled, queue.mined)
        elif (used := max(queue.mined, await client.node.count(treasury, "pending"))) > journaled:
            detail = f"the treasury has used {used} nonces, the journal knows {journaled}"
            raise Refusal(errors.TREASURY_AHEAD, detail, can_heal=True)
        if window <= 0:
            detail = (
                f"treasuryWindow allows {client.network.fence_size} transactions to await finality"
            )
            raise Refusal(errors.TREASURY_WINDOW, detail, can_heal=True)
