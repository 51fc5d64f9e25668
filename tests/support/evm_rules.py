"""Rules for `rpc_proxy` that make anvil as strict, or as unreliable, as real EVM nodes."""

import copy
import zlib
from typing import NamedTuple

import rlp
from eth_account import Account

from tests.support.rpc_proxy import error, request, result

SEND = "eth_sendRawTransaction"
# Each takes its block as the second parameter.
STATE_METHODS = {
    "eth_call",
    "eth_estimateGas",
    "eth_getBalance",
    "eth_getCode",
    "eth_getTransactionCount",
}


class Sent(NamedTuple):
    sender: str
    nonce: int
    tip: int
    cap: int
    gas: int
    data: bytes


def sent_in(call):
    raw = bytes.fromhex(call["params"][0][2:])
    fields = rlp.decode(raw[1:])
    return Sent(Account.recover_transaction(raw), *map(int.from_bytes, fields[1:5]), fields[7])


def ten_percent_bump():
    """geth replaces a pooled transaction only if cap and tip both rise by a tenth."""
    pool = {}

    async def rule(call, forward):
        if call["method"] != SEND:
            return await forward(call)
        new = sent_in(call)
        old = pool.get(new[:2], new)
        if old != new and not (_is_bump(old.cap, new.cap) and _is_bump(old.tip, new.tip)):
            return error("replacement transaction underpriced")
        reply = await forward(call)
        if "result" in reply:
            pool[new[:2]] = new
        return reply

    return rule


def _is_bump(old, new):
    return new > old and new * 100 >= old * 110


def no_mempool():
    """Arbitrum's sequencer refuses a nonce ahead of its turn, and mines the rest at once."""

    async def rule(call, forward):
        if call["method"] != SEND:
            return await forward(call)
        sent = sent_in(call)
        count = await _number(forward, "eth_getTransactionCount", sent.sender, "latest")
        if sent.nonce > count:
            return error(f"nonce too high: address {sent.sender}, tx: {sent.nonce} state: {count}")
        reply = await forward(call)
        if "result" in reply:
            await forward(request("evm_mine"))
        return reply

    return rule


def nitro(per_byte):
    """Arbitrum takes the cost of posting a call to Ethereum out of its gas, in dry runs too.

    The cost goes by compressed size. anvil cannot charge it to a real transaction.
    """

    def posting(data):
        return per_byte * (len(zlib.compress(data)) + 100)

    def posting_of(message):
        return posting(bytes.fromhex(message.get("data", "0x")[2:]))

    async def rule(call, forward):
        method, messages, call = call["method"], [], copy.deepcopy(call)
        if method == SEND and (sent := sent_in(call)).gas < 21_000 + posting(sent.data):
            return error("intrinsic gas too low")
        if method in ("eth_call", "eth_estimateGas"):
            messages = call["params"][:1]
        elif method == "eth_simulateV1":
            messages = call["params"][0]["blockStateCalls"][0]["calls"]
        for message in messages:
            if "gas" in message:
                if (left := int(message["gas"], 16) - posting_of(message)) < 21_000:
                    return error("err: intrinsic gas too low")
                message["gas"] = hex(left)
        reply = await forward(call)
        if method == "eth_estimateGas" and "result" in reply:
            return result(hex(int(reply["result"], 16) + posting_of(messages[0])))
        return reply

    return rule


def total_fee_cap(
    wei, words="tx fee ({fee:.2f} ether) exceeds the configured cap ({cap:.2f} ether)"
):
    """bor, like any geth, refuses a transaction whose gas limit times fee cap is over a cap."""

    async def rule(call, forward):
        if call["method"] == SEND and (fee := sent_in(call).gas * sent_in(call).cap) > wei:
            return error(words.format(fee=fee / 10**18, cap=wei / 10**18))
        return await forward(call)

    return rule


async def blocks_in(call, forward):
    """How many blocks an `eth_getLogs` covers."""
    asked = call["params"][0]
    return await _height_of(asked["toBlock"], forward) - int(asked["fromBlock"], 16) + 1


def log_range_cap(blocks, code=-32000):
    async def rule(call, forward):
        if call["method"] == "eth_getLogs" and await blocks_in(call, forward) > blocks:
            return error(f"exceed maximum block range {blocks}", code)
        return await forward(call)

    return rule


def stuck_at(height):
    """A node that lags: it knows nothing above this block, and seldom says so."""

    async def rule(call, forward):
        method, params = call["method"], list(call.get("params") or ())
        if method == "eth_blockNumber":
            return result(hex(height))
        if method == "eth_getLogs":
            if int(params[0]["fromBlock"], 16) > height:
                return result([])
            last = await _height_of(params[0]["toBlock"], forward)
            params[0] = params[0] | {"toBlock": hex(min(height, last))}
        elif method in STATE_METHODS or method in ("eth_getBlockByNumber", "eth_getBlockReceipts"):
            position = 1 if method in STATE_METHODS else 0
            if params[position] in ("latest", "pending"):
                params[position] = hex(height)
            elif await _height_of(params[position], forward) > height:
                return error("header not found") if position else result(None)
        reply = await forward(call | {"params": params})
        if method in ("eth_getTransactionReceipt", "eth_getTransactionByHash"):
            mined_in = (reply.get("result") or {}).get("blockNumber") or "0x0"
            return result(None) if int(mined_in, 16) > height else reply
        return reply

    return rule


def final_at(height):
    """op-node calls the block at which it finished syncing final, though it may yet be replaced."""

    async def rule(call, forward):
        if call["params"][:1] in (["safe"], ["finalized"]):
            call = call | {"params": [hex(height), *call["params"][1:]]}
        return await forward(call)

    return rule


def pruned(states_kept):
    """A node that is no archive."""

    async def rule(call, forward):
        if call["method"] in STATE_METHODS:
            head = await _number(forward, "eth_blockNumber")
            if head - await _height_of(call["params"][1], forward) >= states_kept:
                return error("missing trie node")
        return await forward(call)

    return rule


def false_revert(tx_hash, *, in_logs_too):
    """Erigon makes receipts by running a transaction again, and has called successes reverts."""

    async def rule(call, forward):
        reply = await forward(call)
        if call["method"] == "eth_getTransactionReceipt" and call["params"] == [tx_hash]:
            return result(reply["result"] and reply["result"] | {"status": "0x0", "logs": []})
        if call["method"] == "eth_getLogs" and in_logs_too:
            return result([log for log in reply["result"] if log["transactionHash"] != tx_hash])
        return reply

    return rule


def unsealed_receipts():
    """Base gives a receipt with a zero block hash before the block is sealed."""

    async def rule(call, forward):
        reply = await forward(call)
        if call["method"] == "eth_getTransactionReceipt" and reply.get("result"):
            return result(reply["result"] | {"blockHash": "0x" + "00" * 32})
        return reply

    return rule


async def _number(forward, method, *params):
    return int((await forward(request(method, *params)))["result"], 16)


async def _height_of(at, forward):
    if isinstance(at, dict):
        block = await forward(request("eth_getBlockByHash", at["blockHash"], False))
    elif at.startswith("0x"):
        return int(at, 16)
    else:
        block = await forward(request("eth_getBlockByNumber", at, False))
    return int(block["result"]["number"], 16)
