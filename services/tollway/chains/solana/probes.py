"""Asks a Solana node one of each question that the services will ask it, for `tollway check`."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import Final

from solders.hash import Hash
from solders.message import Message
from solders.signature import Signature
from solders.transaction import Transaction

from tollway.chains.findings import Finding, failed, not_checked, ok, warning
from tollway.chains.ports import MAX_STATE_AGE_SECONDS, Unavailable
from tollway.chains.rpc import RpcError
from tollway.chains.rpc.diagnosis import Trouble
from tollway.chains.solana import accounts
from tollway.chains.solana.addresses import CLOCK, Addresses
from tollway.chains.solana.node import SEARCHED_SLOTS, Node, Tip, ask_again
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.solana.transactions import memo
from tollway.chains.solana.verifier import MAX_LAG_SECONDS
from tollway.clock import Clock

CHEAP_CALL: Final = ("getSlot", ())
# How far back the services and the audit may have to read after a bad night.
HISTORY_SECONDS: Final = 24 * 3600
# The treasury's balances are read in one call, with USDC's mint.
NEEDED_ACCOUNTS: Final = 3
# Tried in turn when a node refuses that many accounts and names no limit.
USUAL_ACCOUNT_CAPS: Final = (50, 20, 10, 5, NEEDED_ACCOUNTS)

_OTHER_NODE: Final = "use a node or a plan that serves it"
_WITH_HISTORY: Final = f"{_OTHER_NODE}; agave needs --enable-rpc-transaction-history"

_Question = Callable[[], Awaitable[object]]


class NodeProbe:
    """What the services cannot work without fails. What they adapt to is a warning."""

    def __init__(self, name: str, network: SolanaNetwork, node: Node, clock: Clock) -> None:
        self._name = name
        self._network = network
        self._ours = Addresses.of(network)
        self._node = node
        self._clock = clock

    async def findings(self) -> AsyncIterator[Finding]:
        try:
            tip, time = await self._node.tip(), (await self._node.snapshot()).time
        except Unavailable as error:
            yield failed(f"{self._name} head", error, "check the node, and try again")
            return
        yield self._head_age(time)
        yield await self._methods(tip)
        yield await self._sending()
        yield await self._accounts()
        yield await self._transactions()
        yield await self._blocks(tip)
        yield await self._history(tip)

    def _head_age(self, time: int) -> Finding:
        check, age = f"{self._name} head", max(0, self._clock().timestamp() - time)
        detail = f"its newest block is {age:.0f} s old"
        if age <= MAX_LAG_SECONDS:
            return ok(check, detail)
        mend = "wait until the node has caught up, or use another; or correct this machine's clock"
        return (failed if age > MAX_STATE_AGE_SECONDS else warning)(check, detail, mend)

    async def _serves(self, what: str, needed: Mapping[str, _Question], mend: str) -> Finding:
        check = f"{self._name} {what}"
        refused = [f"{it} ({why})" for it, ask in needed.items() if (why := await _refusal(ask))]
        if refused:
            return failed(check, f"it does not serve {', or '.join(refused)}", mend)
        return ok(check, ", ".join(needed))

    async def _methods(self, tip: Tip) -> Finding:
        node, ours = self._node, self._ours
        note = Message.new_with_blockhash([memo("check")], ours.treasury, Hash.default())
        unsigned = bytes(Transaction.new_unsigned(note))
        needed: dict[str, _Question] = {
            "simulateTransaction": partial(node.simulate, unsigned, any_blockhash=True),
            "getLatestBlockhash": node.blockhash,
            "getRecentPrioritizationFees": partial(node.recent_prices, [ours.usdc]),
            "getBalance": partial(node.lamports, ours.treasury),
            "getMinimumBalanceForRentExemption": node.rent_exempt_minimum,
            "getBlockTime": partial(node.block_time, tip.absolute_slot),
        }
        return await self._serves("methods", needed, _OTHER_NODE)

    async def _sending(self) -> Finding:
        check, method = f"{self._name} sending", "sendTransaction"
        # No node can decode this, so nothing is sent.
        why = await _refusal(partial(self._node.rpc.call, method, ["", {"encoding": "base64"}]))
        if isinstance(why, RpcError) and why.kind in (Trouble.UNSUPPORTED, Trouble.DENIED):
            return failed(check, f"it does not serve {method} ({why})", _OTHER_NODE)
        if why and not isinstance(why, RpcError):
            return not_checked(check, f"{method} got no answer ({why})")
        return ok(check, f"{method} is offered")

    async def _accounts(self) -> Finding:
        check, method, most = f"{self._name} accounts", accounts.METHOD, accounts.MAX_ACCOUNTS

        async def refusal_of(count: int) -> Unavailable | None:
            params = [[str(CLOCK)] * count, {"encoding": "base64"}]
            return await _refusal(partial(self._node.rpc.call, method, params))

        if (why := await refusal_of(most)) is None:
            return ok(check, f"{method} takes {most}")
        named = why.limit if isinstance(why, RpcError) else None
        for cap in [named] if named and NEEDED_ACCOUNTS <= named < most else USUAL_ACCOUNT_CAPS:
            if not await refusal_of(cap):
                mend = "the services learn this, and make more calls; a larger plan spares those"
                return warning(check, f"{method} takes {cap}, not {most} ({why})", mend)
        return failed(check, f"{method} takes fewer than {NEEDED_ACCOUNTS} ({why})", _OTHER_NODE)

    async def _transactions(self) -> Finding:
        """Some node that keeps no history answers with nulls, so this asks for what must exist."""
        node, listed = self._node, list[str]()

        async def listing() -> None:
            async for entry in node.listing(self._ours.usdc):
                return listed.append(entry.signature)
            raise Unavailable("it lists no transaction of USDC")

        async def receipt() -> None:
            if await node.receipt(listed[0] if listed else no_hash) is None and listed:
                raise Unavailable(f"it does not show {listed[0]}")

        no_hash = str(Signature.default())
        needed: dict[str, _Question] = {
            "getSignaturesForAddress": listing,
            "getTransaction": receipt,
            "searchTransactionHistory": partial(node.statuses, [no_hash], search_history=True),
            "getFirstAvailableBlock": node.oldest_slot,
        }
        return await self._serves("transactions", needed, _WITH_HISTORY)

    async def _blocks(self, tip: Tip) -> Finding:
        node, slot = self._node, tip.absolute_slot

        async def signatures() -> None:
            if isinstance(block := (await node.blocks([slot]))[slot], Unavailable):
                raise block

        needed: dict[str, _Question] = {
            "getBlocks": partial(self._first_block, max(0, slot - SEARCHED_SLOTS)),
            "getBlock with signatures": signatures,
            "getBlock with transactions": partial(node.full_block, slot),
        }
        mend = f"{_WITH_HISTORY}; without blocks, no dropped transaction is ever signed anew"
        return await self._serves("blocks", needed, mend)

    async def _history(self, tip: Tip) -> Finding:
        check = f"{self._name} history"
        depth = min(int(HISTORY_SECONDS / self._network.block_seconds), tip.block_height)
        old = tip.absolute_slot - depth

        async def old_block() -> None:
            if (oldest := await self._node.oldest_slot()) > old:
                hours = (tip.absolute_slot - oldest) * self._network.block_seconds / 3600
                raise Unavailable(f"it keeps about {hours:.1f} hours")
            await self._node.height_at(await self._first_block(old))

        if why := await _refusal(old_block):
            mend = "the audit, and the services after a long stop, need a node that keeps a day"
            return warning(check, f"it does not reach back to slot {old} ({why})", mend)
        return ok(check, f"back to slot {old}")

    async def _first_block(self, slot: int) -> int:
        if not (slots := await self._node.slots(slot, slot + SEARCHED_SLOTS)):
            raise Unavailable(f"it lists no block from slot {slot} on")
        return slots[0]


async def _refusal(ask: _Question) -> Unavailable | None:
    """Why the node does not answer. The backend that is asked may lag, so it is asked again."""

    async def outcome() -> Unavailable | None:
        try:
            await ask()
        except Unavailable as error:
            return error
        return None

    def is_settled(error: Unavailable | None) -> bool:
        return not isinstance(error, RpcError) or error.kind is not Trouble.BEHIND

    return await ask_again(outcome, until=is_settled)
