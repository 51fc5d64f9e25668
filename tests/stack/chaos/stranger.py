"""Someone who reads our transactions on their way to the node, and sends the same calls first."""

from collections import Counter
from contextlib import suppress

from eth_abi.abi import decode
from eth_account.typed_transactions import TypedTransaction
from hexbytes import HexBytes

from tests.support.evm_rules import SEND
from tollway.chains.rpc import RpcError
from tollway.devnet.errors import DevnetError
from tollway.devnet.evm.calls import call as calling
from tollway.devnet.evm.calls import send_as_stranger
from tollway.devnet.evm.channel_calls import CONFIG, ROWS
from tollway.devnet.evm.scheme_contracts import CHANNELS, EXACT_PROXY, MULTICALL3

PULL, MEMBER, DEPOSIT, CLAIM, REFUND, SWEEP = COPIES = tuple(
    f"{action} that a stranger copied"
    for action in ("Permit2 pulls", "shared pulls", "deposits", "claims", "refunds", "sweeps")
)
# It copies one in so many of each, starting with the first.
ONE_IN = 3


def selector(signature):
    return bytes.fromhex(calling(CHANNELS, signature)["data"][2:])


MULTICALL = selector("multicall(bytes[])")
CHANNEL_CALLS = {
    selector(f"deposit({CONFIG},uint128,address,bytes)"): DEPOSIT,
    selector(f"claimWithSignature({ROWS},bytes)"): CLAIM,
    selector(f"refundWithSignature({CONFIG},uint128,uint256,bytes)"): REFUND,
    selector("settle(address,address)"): SWEEP,
}


def copiable(raw):
    """Gives what a signed transaction does and the call that does it, if anyone may send that."""
    sent = TypedTransaction.from_bytes(HexBytes(raw)).as_dict()
    to, data, event = "0x" + bytes(sent["to"]).hex(), bytes(sent["data"]), None
    if to == EXACT_PROXY.lower():
        event = PULL
    elif to == MULTICALL3.lower():
        # Only the first, so that ours lands with one member left out.
        [(to, _, data), *_] = decode(["(address,bool,bytes)[]"], data[4:])[0]
        event = MEMBER
    elif to == CHANNELS.lower():
        if data[:4] == MULTICALL:
            # The refund, without the claim that should come before it.
            data = decode(["bytes[]"], data[4:])[0][-1]
        event = CHANNEL_CALLS[data[:4]]
    return event, {"to": to, "data": "0x" + data.hex()}


class Stranger:
    def __init__(self, rpc, events):
        self._rpc = rpc
        self._events = events
        self._known = set()
        self._seen, self._copied = Counter(), Counter()

    def rule_for(self, call):
        if call["method"] != SEND or (raw := call["params"][0]) in self._known:
            return None
        self._known.add(raw)
        event, transaction = copiable(raw)
        self._seen[event] += 1
        if event is None or self._copied[event] * ONE_IN >= self._seen[event]:
            return None

        async def comes_first(call, forward):
            # It reverts, or does nothing, if an earlier transaction of ours has done the work.
            with suppress(RpcError, DevnetError):
                if (await send_as_stranger(self._rpc, transaction))["logs"]:
                    self._copied[event] += 1
                    self._events[event] += 1
            return await forward(call)

        return comes_first

    async def rule(self, call, forward):
        """For a proxy that is no hostile provider."""
        rule = self.rule_for(call)
        return await (rule(call, forward) if rule else forward(call))
