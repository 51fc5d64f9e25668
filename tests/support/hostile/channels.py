"""Faults for the calls that read x402's channel contract.

Those calls are too few for the usual odds to strike in every short run, so these come by count.
"""

from functools import partial
from itertools import cycle

from tests.support.hostile.evm import Backends
from tests.support.rpc_proxy import result
from tollway.chains.evm.schemes.batch import wire

LAGGING_CALL = "channel calls to a lagging backend"
MISSING_LOG = "missing Claimed logs"
CLAIMED = "0x" + wire.CLAIMED.hex()
LAG_BLOCKS = 4


class ChannelFaults:
    def __init__(self, struck):
        self._struck = struck
        self._backends = Backends()
        self._lags = cycle([True, *[False] * 9])
        self._omits = cycle([True, False, False])

    def rule_for(self, call):
        if call["method"] not in ("eth_call", "eth_getLogs"):
            return None
        asked = call["params"][0]
        if wire.CONTRACT.lower() not in str(asked.get("to", asked.get("address"))).lower():
            return None
        if call["method"] == "eth_getLogs":
            # One that names no channel only looks for hints, and the usual faults strike it.
            return self._without_a_claim if len(asked["topics"]) > 1 else None
        if next(self._lags):
            self._struck[LAGGING_CALL] += 1
            return partial(self._backends.behind, LAG_BLOCKS)
        return None

    async def _without_a_claim(self, call, forward):
        """Leaves out the oldest, so that any later one follows a gap."""
        reply = await forward(call)
        claims = [log for log in reply.get("result", ()) if log["topics"][0] == CLAIMED]
        if not (claims and next(self._omits)):
            return reply
        self._struck[MISSING_LOG] += 1
        return result([log for log in reply["result"] if log is not claims[0]])
