"""Asks an EVM node one of each question that the services will ask it, for `tollway check`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Final, TypeVar

from tollway.chains.evm import addresses, contracts
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.heads import LAGGING_AFTER_SECONDS, MAX_HEAD_AGE_SECONDS
from tollway.chains.evm.logs import log_filter
from tollway.chains.evm.node import At, Block, NodeBehind, Reverted
from tollway.chains.evm.usdc import TRANSFER
from tollway.chains.findings import Finding, failed, not_checked, ok, warning
from tollway.chains.ports import Unavailable
from tollway.chains.rpc import RpcError, read
from tollway.chains.rpc.diagnosis import Trouble

CHEAP_CALL: Final = ("eth_blockNumber", ())
# The backend that gets a question may not have the head that another has just shown.
LAG_TRIES: Final = 3
LAG_SECONDS: Final = 0.5
# How far back the services and the audit may have to read after a bad night.
HISTORY_SECONDS: Final = 24 * 3600

# A typed transaction without any fields, which no node can decode.
_NO_TRANSACTION: Final = "0x02c0"
_NO_HASH: Final = "0x" + "ee" * 32
_OTHER_NODE: Final = "use a node or a plan that serves it"

_T = TypeVar("_T")
_Question = Callable[[], Awaitable[object]]


class NodeProbe:
    """What the services cannot work without fails. What they adapt to is a warning."""

    def __init__(self, name: str, client: EvmClient) -> None:
        self._name = name
        self._client = client
        self._network = client.network
        self._node = client.node
        self._treasury = client.accounts.treasury
        self._balance = client.calls.usdc.balance_of(self._treasury)

    async def findings(self) -> AsyncIterator[Finding]:
        try:
            head = await self._node.block("latest")
        except Unavailable as error:
            yield failed(f"{self._name} head", error, "check the node, and try again")
            return
        yield self._head_age(head)
        yield await self._methods(head)
        yield await self._sending()
        for finding in await self._contracts():
            yield finding
        if self._network.pulls_per_transaction > 1:
            yield await self._multicall()
        yield await self._log_range(head)
        try:
            final = await _patiently(partial(self._final, head))
        except Unavailable as error:
            depth = self._network.final_depth
            detail = f"it shows no final block for finalDepth = {depth} ({error})"
            yield failed(f"{self._name} finality", detail, f"{_OTHER_NODE}, or change finalDepth")
            return
        yield self._finality(head, final)
        yield await self._old_state(head, final)
        yield await self._history(head, final)
        yield await self._block_receipts(final)

    def _head_age(self, head: Block) -> Finding:
        check, age = f"{self._name} head", max(0, self._client.heads.age_seconds(head))
        detail = f"block {head.number} is {age:.0f} s old"
        if age < LAGGING_AFTER_SECONDS:
            return ok(check, detail)
        mend = "wait until the node has caught up, or use another; or correct this machine's clock"
        return (failed if age > MAX_HEAD_AGE_SECONDS else warning)(check, detail, mend)

    async def _methods(self, head: Block) -> Finding:
        check, node, treasury = f"{self._name} methods", self._node, self._treasury
        needed: dict[str, _Question] = {
            "state by block hash (EIP-1898)": partial(self._state, head),
            "the pending nonce": partial(node.count, treasury, "pending"),
            "eth_getTransactionReceipt": partial(node.receipts, [_NO_HASH]),
            "eth_maxPriorityFeePerGas": node.tip,
            "eth_estimateGas": partial(node.estimate, self._balance, None),
        }
        if self._network.wallet_factories:
            simulate = partial(node.run_in_turn, [self._balance], treasury, self._network.max_gas)
            needed["eth_simulateV1 for walletFactories"] = simulate
        refused = [
            f"{what} ({why})" for what, ask in needed.items() if (why := await _refusal(ask))
        ]
        if refused:
            return failed(check, f"it does not serve {', or '.join(refused)}", _OTHER_NODE)
        return ok(check, ", ".join(needed))

    async def _sending(self) -> Finding:
        check, method = f"{self._name} sending", "eth_sendRawTransaction"
        why = await _refusal(partial(self._client.rpc.call, method, [_NO_TRANSACTION]))
        if isinstance(why, RpcError) and why.kind in (Trouble.UNSUPPORTED, Trouble.DENIED):
            return failed(check, f"it does not serve {method} ({why})", _OTHER_NODE)
        if why and not isinstance(why, RpcError):
            return not_checked(check, f"{method} got no answer ({why})")
        return ok(check, f"{method} is offered")

    async def _contracts(self) -> list[Finding]:
        check = f"{self._name} schemes"
        if not (kinds := [kind for kind in self._network.kinds if contracts.REQUIRED[kind]]):
            return []
        try:
            lacking = await contracts.lacking(self._node, kinds, "latest")
        except Unavailable as error:
            return [not_checked(check, f"eth_getCode got no answer ({error})")]
        return [
            warning(
                check,
                f"{kind} is not offered, since there is no code at {' or '.join(missing)}",
                f'deploy the contracts there, or take "{kind}" out of schemes',
            )
            for kind, missing in lacking.items()
            if missing
        ] or [ok(check, f"the contracts of {', '.join(kinds)} have code")]

    async def _multicall(self) -> Finding:
        check = f"{self._name} shared pulls"
        try:
            is_there = await self._client.packed.has_multicall()
        except Unavailable as error:
            return not_checked(check, f"eth_getCode got no answer ({error})")
        if is_there:
            return ok(check, "Multicall3 has its known code")
        detail = f"each pull is sent alone, since Multicall3 is not at {contracts.MULTICALL3}"
        return warning(check, detail, "deploy Multicall3 there, or set pullsPerTransaction = 1")

    async def _log_range(self, head: Block) -> Finding:
        check = f"{self._name} logs"
        widest = min(self._network.log_span_blocks, head.number + 1)
        refusal = await _refusal(partial(self._logs, head.number, widest))
        if refusal is None:
            return ok(check, f"eth_getLogs covers {widest} blocks")
        named = refusal.limit if isinstance(refusal, RpcError) else None
        passed, refused = 0, widest
        while refused - passed > 1:
            span = named if named and passed < named < refused else (passed + refused) // 2
            if await _refusal(partial(self._logs, head.number, span)):
                refused = span
            else:
                passed, refused = span, span + 1 if span == named else refused
        if not passed:
            return failed(check, f"it does not serve eth_getLogs ({refusal})", _OTHER_NODE)
        mend = f"the services learn this; logSpanBlocks = {passed} spares them the refusals"
        return warning(check, f"eth_getLogs covers {passed} blocks, not {widest} ({refusal})", mend)

    def _finality(self, head: Block, final: Block) -> Finding:
        check, lag = f"{self._name} finality", max(0, head.timestamp - final.timestamp)
        detail = f"block {final.number} is final, {lag} s behind the head"
        if lag <= self._network.attestation_overdue_seconds:
            return ok(check, detail)
        mend = "payouts wait that long; if other nodes show a newer final block, use one of those"
        return warning(check, detail, mend)

    async def _old_state(self, head: Block, final: Block) -> Finding:
        check, depth = f"{self._name} state", f"{max(0, head.number - final.number)} blocks back"
        for at in (final.number, final):
            if why := await _refusal(partial(self._state, at)):
                mend = (
                    "the services do without, at the cost of more calls; a node that keeps state "
                    "that far back is cheaper to watch, and a restore needs an archive node"
                )
                return warning(check, f"it has no state at the final block, {depth} ({why})", mend)
        return ok(check, f"kept at the final block, {depth}")

    async def _history(self, head: Block, final: Block) -> Finding:
        check = f"{self._name} history"
        if why := await _refusal(partial(self._block_and_logs, final.number)):
            detail = f"it does not serve the final block and its logs ({why})"
            return failed(check, detail, _OTHER_NODE)
        old = max(0, head.number - int(HISTORY_SECONDS / self._network.block_seconds))
        if why := await _refusal(partial(self._block_and_logs, old)):
            mend = "the audit, and the services after a long stop, need a node that does"
            return warning(check, f"it does not serve block {old} and its logs ({why})", mend)
        return ok(check, f"blocks and logs back to block {old}")

    async def _block_receipts(self, final: Block) -> Finding:
        check, method = f"{self._name} receipts", "eth_getBlockReceipts"
        if why := await _refusal(partial(self._client.rpc.call, method, [hex(final.number)])):
            mend = f"{_OTHER_NODE}, or payouts wait whenever its logs and balances disagree"
            return warning(check, f"it does not serve {method} ({why})", mend)
        return ok(check, f"{method} is served")

    async def _final(self, head: Block) -> Block:
        depth = self._network.final_depth
        return await self._node.block(
            depth if isinstance(depth, str) else max(0, head.number - depth + 1)
        )

    async def _state(self, at: At) -> None:
        # Erigon answers "0x" where it has pruned, which `view` takes for no contract.
        await self._node.view(self._balance, at)
        await self._node.count(self._treasury, at)

    async def _block_and_logs(self, number: int) -> None:
        await self._node.block(number)
        await self._logs(number, 1)

    async def _logs(self, last: int, span: int) -> None:
        wanted = log_filter(self._client.accounts.usdc, TRANSFER, addresses.padded(self._treasury))
        blocks = {"fromBlock": hex(last - span + 1), "toBlock": hex(last)}
        read(await self._client.rpc.call("eth_getLogs", [wanted | blocks]), list)


async def _refusal(ask: _Question) -> Exception | None:
    try:
        await _patiently(ask)
    except (Unavailable, Reverted) as error:
        return error
    return None


async def _patiently(ask: Callable[[], Awaitable[_T]]) -> _T:
    for _ in range(LAG_TRIES - 1):
        try:
            return await ask()
        except (NodeBehind, RpcError) as error:
            if isinstance(error, RpcError) and error.kind is not Trouble.BEHIND:
                raise
        await asyncio.sleep(LAG_SECONDS)
    return await ask()
