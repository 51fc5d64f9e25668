"""Calls contracts on a local EVM chain, and mines each transaction at once."""

import asyncio
import secrets
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Final

from eth_abi.grammar import parse
from eth_utils.abi import function_signature_to_4byte_selector
from eth_utils.address import to_checksum_address

from tollway.chains.rpc import JsonRpc, read
from tollway.devnet.errors import DevnetError

if TYPE_CHECKING:
    from web3 import Web3

# anvil's first account. It holds every role in USDC and the stand-ins, and may mint.
OWNER: Final = "0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266"
GAS: Final = 500_000
GAS_WEI_TO_SEND: Final = 10**18
# Fixed, since anvil suggests to everyone the tips that it has seen.
TIP_WEI: Final = 10**9
MAX_BLOCKS_TO_LAND: Final = 100

Transaction = dict[str, str]
Receipt = dict[str, Any]


@cache
def web3() -> "Web3":
    """A web3 that only encodes and signs. Its import is slow, so it waits for the first use."""
    from web3 import Web3

    instance = Web3()
    instance.strict_bytes_type_checking = False
    return instance


def call(to: str, signature: str, *arguments: Any) -> Transaction:
    """The transaction that calls a function, such as `mint(address,uint256)`."""
    parameters = parse(signature[signature.index("(") :]).components if arguments else ()
    types = [parameter.to_type_str() for parameter in parameters]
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
    return await _mine(rpc, transactions, hashes)


async def send(rpc: JsonRpc, key: str, transaction: Transaction) -> Receipt:
    """Signs and mines a transaction, giving the key gas if it has none. A revert is an RpcError."""
    account = web3().eth.account.from_key(key)
    balance, nonce, chain_id, price, gas = await ask_all(
        rpc,
        [
            ("eth_getBalance", [account.address, "latest"]),
            ("eth_getTransactionCount", [account.address, "pending"]),
            ("eth_chainId", []),
            ("eth_gasPrice", []),
            ("eth_estimateGas", [transaction | {"from": account.address}, "pending"]),
        ],
    )
    if not int(balance, 16):
        await rpc.call("anvil_setBalance", [account.address, hex(GAS_WEI_TO_SEND)])
    # Both have a margin, as other transactions may land first.
    fees = {"gas": 2 * int(gas, 16), "maxFeePerGas": 2 * int(price, 16) + TIP_WEI}
    fees["maxPriorityFeePerGas"] = TIP_WEI
    to = to_checksum_address(transaction["to"])
    signed = account.sign_transaction(
        {**transaction, **fees, "to": to, "nonce": nonce, "chainId": int(chain_id, 16)}
    )
    sent = await rpc.call("eth_sendRawTransaction", [signed.raw_transaction.to_0x_hex()])
    [receipt] = await _mine(rpc, [transaction], [sent])
    return receipt


async def send_as_stranger(rpc: JsonRpc, transaction: Transaction) -> Receipt:
    return await send(rpc, "0x" + secrets.token_hex(32), transaction)


async def view(rpc: JsonRpc, *calls: Transaction) -> list[int]:
    """Every word of the calls' results, in order."""
    results = await ask_all(rpc, [("eth_call", [each, "latest"]) for each in calls])
    return [int(text[at : at + 64], 16) for text in results for at in range(2, len(text), 64)]


async def _mine(
    rpc: JsonRpc, transactions: Sequence[Transaction], hashes: Sequence[str]
) -> list[Receipt]:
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
