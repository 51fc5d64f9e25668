"""Stellar RPC's backends, as a balancer mixes them.

The lag and the torn `NOT_FOUND` are stellar-rpc's own. Its source gives no empty list and no null
in the place of data; those stand for a provider's cache or gateway.
"""

from tests.support.rpc_proxy import error, result
from tollway.devnet.stellar.ledger import PAST_LEDGERS
from tollway.devnet.stellar.methods import BEHIND

SPAN = ("latestLedger", "latestLedgerCloseTime", "oldestLedger", "oldestLedgerCloseTime")


class Backends:
    SEND = "sendTransaction"
    MOST_LAG = PAST_LEDGERS

    async def behind(self, blocks, call, forward):
        asked = {"ledgers": blocks, "method": call["method"], "params": call.get("params")}
        reply = await forward({"method": BEHIND, "params": asked})
        # It passes on only a transaction that is valid in the ledger that it has.
        if call["method"] == self.SEND and reply.get("result", {}).get("status") == "PENDING":
            return await forward(call)
        return reply

    def wrong_replies(self, call):
        return WRONG_REPLIES.get(call["method"], {})


async def torn_not_found(call, forward):
    """The row was read before its ledger was committed, and the range of ledgers afterwards."""
    found = (await forward(call))["result"]
    if found["status"] != "NOT_FOUND":
        found |= {"latestLedger": found["ledger"], "latestLedgerCloseTime": found["createdAt"]}
    return _not_found(found)


async def not_found_at_the_tip(call, forward):
    """The same from a backend that commits many ledgers between the two reads."""
    return _not_found((await forward(call))["result"])


async def not_found_in_a_short_history(call, forward):
    found = (await forward(call))["result"]
    found["oldestLedger"] = found["latestLedger"]
    found["oldestLedgerCloseTime"] = found["latestLedgerCloseTime"]
    return _not_found(found)


def _not_found(found):
    return result({name: found[name] for name in (*SPAN, "txHash")} | {"status": "NOT_FOUND"})


async def no_entries(call, forward):
    return result((await forward(call))["result"] | {"entries": None})


async def no_events(call, forward):
    reply = await forward(call)
    if "error" in reply or not call["params"].get("startLedger"):
        return reply
    return await forward(call | {"params": call["params"] | {"filters": [{"type": "system"}]}})


async def no_transactions(call, forward):
    reply = await forward(call)
    return reply if "error" in reply else result(reply["result"] | {"transactions": []})


async def null(call, forward):
    return result(None)


async def no_snapshot(call, forward):
    """Core keeps the state of a few ledgers, and the backend's own has fallen out of them."""
    return error("could not query captive core: http request failed with status 404", -32603)


WRONG_REPLIES = {
    "getTransaction": {
        "torn NOT_FOUND": torn_not_found,
        "NOT_FOUND at the tip": not_found_at_the_tip,
        "NOT_FOUND in a short history": not_found_in_a_short_history,
    },
    "getLedgerEntries": {"no entries": no_entries, "null": null, "no snapshot": no_snapshot},
    "getEvents": {"no events": no_events},
    "getTransactions": {"no transactions": no_transactions},
}
