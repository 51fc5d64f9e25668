"""Calls contracts on a local EVM chain, from accounts that anvil signs for."""

import asyncio
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Final

from eth_utils.abi import function_signature_to_4byte_selector

from tollway.chains.rpc import JsonRpc, read
from tollway.devnet.errors import DevnetError

if TYPE_CHECKING:
    from web3 import Web3

# anvil's first account. It holds every role in USDC and the stand-ins, and may mint.
OWNER: Final = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"
GAS: Final = 500_000
MAX_BLOCKS_TO_LAND: Final = 100

Transaction = dict[str, str]


@cache
def web3() -> "Web3":
    """A web3 that only encodes and signs. Its import is slow, so it waits for the first use."""
    from web3 import Web3

    instance = Web3()
    instance.strict_bytes_type_checking = False
    return instance


def call(to: str, signature: str, *arguments: Any) -> Transaction:
    """The transaction that calls a function, such as `mint(address,uint256)`."""
    types = signature.partition("(")[2].removesuffix(")").split(",") if arguments else []
    data = function_signature_to_4byte_selector(signature) + web3().codec.encode(types, arguments)
    return {"to": to, "data": "0x" + data.hex()}


async def transact(
    rpc: JsonRpc, *transactions: Transaction, sender: str = OWNER
) -> list[dict[str, Any]]:
    """Sends the transactions in order, mines them at once, and returns their receipts."""
    first = int(await rpc.call("eth_getTransactionCount", [sender, "pending"]), 16)
    filled = [
        {"from": sender, "nonce": hex(nonce), "gas": hex(GAS)} | transaction
        for nonce, transaction in enumerate(transactions, first)
    ]
    hashes = await ask_all(rpc, [("eth_sendTransaction", [each]) for each in filled])
    for _ in range(MAX_BLOCKS_TO_LAND):
        await rpc.call("evm_mine")
        receipts = await ask_all(rpc, [("eth_getTransactionReceipt", [h]) for h in hashes])
        if all(receipts):
            break
        await asyncio.sleep(0.01)
    for transaction, receipt in zip(transactions, receipts, strict=True):
        if not receipt or receipt["status"] != "0x1":
            raise DevnetError(f"the call {transaction['data'][:10]} to {transaction['to']} failed")
    return receipts


async def ask_all(rpc: JsonRpc, requests: Sequence[tuple[str, Any]]) -> list[Any]:
    return [read(result, object) for result in await rpc.batch(requests)]
