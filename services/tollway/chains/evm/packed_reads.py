"""Asks many questions in one call through Multicall3, since providers bill a batch by its members.

Where that contract is missing, each question is a call of its own.
"""

from collections.abc import Sequence
from typing import Final

from eth_abi.abi import decode
from eth_abi.exceptions import DecodingError

from tollway.cache import Shared
from tollway.chains.evm import abi, multicall
from tollway.chains.evm.contracts import MULTICALL3
from tollway.chains.evm.hashing import keccak
from tollway.chains.evm.node import At, Invocation, Node
from tollway.chains.ports import Unavailable

# On a new chain, other code can lie at Multicall3's address.
CODE_HASH: Final = "d5c15df687b16f2ff992fc8d767b4216323184a2bbc6ee2f9c398c318e770891"
CODE_LASTS_SECONDS: Final = 24 * 3600
# A backend that is still catching up shows no code either.
ABSENCE_LASTS_SECONDS: Final = 60


class PackedReads:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._is_there = Shared(self._check_code)

    async def has_multicall(self) -> bool:
        """Whether the code at Multicall3's address is the known one."""
        is_there = self._is_there.get
        return await is_there(CODE_LASTS_SECONDS) or await is_there(ABSENCE_LASTS_SECONDS)

    async def views(self, questions: Sequence[Invocation], at: At = "latest") -> list[int]:
        """As `Node.views`."""
        answers = await self.answers(questions, at)
        if answers is None or any(len(answer) != 32 for answer in answers):
            return await self._node.views(questions, at)
        return list(map(int.from_bytes, answers))

    async def balances(self, accounts: Sequence[str]) -> dict[str, int]:
        """As `Node.balances`."""
        if not await self.has_multicall():
            return await self._node.balances(accounts)
        calls = (abi.calldata("getEthBalance(address)", account) for account in accounts)
        balances = await self.views([Invocation(MULTICALL3, data) for data in calls])
        return dict(zip(accounts, balances, strict=True))

    async def answers(self, questions: Sequence[Invocation], at: At) -> list[bytes] | None:
        """Each question's answer, which is empty if it reverted. None without Multicall3."""
        if not await self.has_multicall():
            return None
        reply = await self._node.answer(multicall.aggregate(questions), at)
        try:
            [outcomes] = decode(["(bool,bytes)[]"], reply)
        except DecodingError:
            outcomes = ()
        if len(outcomes) != len(questions):
            raise Unavailable("the node's answer for Multicall3 is empty or malformed")
        return [answer if has_worked else b"" for has_worked, answer in outcomes]

    async def _check_code(self) -> bool:
        code = await self._node.rpc.call("eth_getCode", [MULTICALL3, "latest"])
        try:
            return keccak(bytes.fromhex(str(code).removeprefix("0x"))).hex() == CODE_HASH
        except ValueError:
            raise Unavailable("the node's answer for Multicall3's code is malformed") from None
