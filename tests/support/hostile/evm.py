"""The backends of an EVM provider."""

import time

from tests.support import evm_rules
from tests.support.rpc_proxy import answering, request, result

# Asking anvil for its height before every call would double the work.
HEIGHT_LASTS_SECONDS = 0.1

_WRONG = {
    # A node's indexes are written after its blocks, and can be rebuilt or pruned.
    "eth_getTransactionReceipt": ("null receipt", None),
    "eth_getTransactionByHash": ("null transaction", None),
    "eth_getLogs": ("empty logs", []),
    "eth_getBlockReceipts": ("empty receipts", []),
    "eth_getBlockByNumber": ("null block", None),
}


class Backends:
    SEND = evm_rules.SEND
    MOST_LAG = 8

    def __init__(self):
        self._height, self._read_at = 0, float("-inf")

    async def behind(self, blocks, call, forward):
        if time.monotonic() - self._read_at > HEIGHT_LASTS_SECONDS:
            self._height = int((await forward(request("eth_blockNumber")))["result"], 16)
            self._read_at = time.monotonic()
        return await evm_rules.stuck_at(max(self._height - blocks, 0))(call, forward)

    def wrong_replies(self, call):
        if (method := call["method"]) not in _WRONG:
            return {}
        name, reply = _WRONG[method]
        return {name: answering(method, result(reply))}
