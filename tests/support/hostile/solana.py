"""Solana's backends, wrong in the ways that agave can be.

It turns any failure of its long-term store into null or a short list, writes its index of
addresses after the accounts, and has a hole in that index after a restart from a snapshot. A block
is read from its entries, so it comes whole or not at all.
"""

from tests.support.rpc_proxy import error, request, result


def _changed(change):
    async def rule(call, forward):
        reply = await forward(call)
        return result(change(reply["result"])) if "result" in reply else reply

    return rule


def _fixed(reply):
    async def rule(call, forward):
        return reply

    return rule


def _without_statuses(statuses):
    return statuses | {"value": [None] * len(statuses["value"])}


def _with_a_hole(listed):
    return listed[: len(listed) // 3] + listed[len(listed) // 3 + 2 :]


_LONG_TERM_STORE = {
    "long-term store unreachable": _fixed(
        error("Failed to query long-term storage; please try again", -32019)
    )
}
_NULL = _fixed(result(None))

WRONG_REPLIES = {
    "getSignatureStatuses": {"null statuses": _changed(_without_statuses)},
    "getTransaction": {"null transaction": _NULL},
    "getSignaturesForAddress": {
        "empty listing": _fixed(result([])),
        "truncated listing": _changed(lambda listed: listed[: len(listed) // 2]),
        "listing without the newest": _changed(lambda listed: listed[2:]),
        "listing with a hole": _changed(_with_a_hole),
        **_LONG_TERM_STORE,
    },
    "getBlocks": {
        "no blocks": _fixed(result([])),
        "blocks with a hole": _changed(lambda slots: slots[:-4] + slots[-2:]),
    },
    "getBlock": {"null block": _NULL, **_LONG_TERM_STORE},
    "getBlockTime": {"null block time": _NULL},
}


def accounts_cap(most, refusal):
    """A rule for a node that takes only so many accounts in one call."""

    async def rule(call, forward):
        is_over = call["method"] == "getMultipleAccounts" and len(call["params"][0]) > most
        return refusal if is_over else await forward(call)

    return rule


class Backends:
    SEND = "sendTransaction"
    MOST_LAG = 40

    async def behind(self, blocks, call, forward):
        """The local chain keeps its recent past, so accounts and simulations are stale too."""
        if call["method"] == self.SEND:
            # Without a preflight, a node passes the bytes on to the leader however far it lags.
            return await forward(call)
        return await forward(request("askBehind", blocks, call["method"], call.get("params")))

    def wrong_replies(self, call):
        return WRONG_REPLIES.get(call["method"], {})
