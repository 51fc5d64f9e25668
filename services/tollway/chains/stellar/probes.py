"""Asks one node what the services will ask it, for `tollway check`."""

import re
from collections.abc import Awaitable, Callable
from typing import Final

from stellar_sdk import scval

from tollway.chains.findings import Finding, failed, not_checked, ok, warning
from tollway.chains.ports import Unavailable
from tollway.chains.rpc import JsonRpc, RpcError, read
from tollway.chains.stellar import calls, events, ledgers, paging, replies
from tollway.chains.stellar.node import EVENTS_PER_PAGE, NO_HASH, Node
from tollway.chains.stellar.settings import StellarNetwork

CHEAP_CALL: Final = ("getHealth", None)
# Buyers may sign auth entries of a kind that came with protocol 27.
OLDEST_VERSION: Final = 27
# Three days. With less, a weekend's stop outlasts the history that the guard must then read.
LEAST_HISTORY_LEDGERS: Final = 51_840
# A lagging backend holds the ledgers that are this far from the newest.
SETTLED_LEDGERS: Final = 6

_OTHER_NODE: Final = "use a node or a plan that serves it"
_INVALID_PARAMS: Final = -32602


class NodeProbe:
    def __init__(self, name: str, network: StellarNetwork, rpc: JsonRpc) -> None:
        self._name = name
        self._network = network
        self._rpc = rpc
        self._node = Node(network, rpc)

    async def findings(self) -> list[Finding]:
        return [
            await self._probe("version", self._version),
            await self._probe("history", self._history, "use a node that follows the network"),
            await self._probe("simulateTransaction", self._simulation),
            await self._probe("sendTransaction", self._sending),
            await self._probe("getTransaction", self._lookup),
            await self._probe("getFeeStats", self._fees),
            await self._probe("getEvents", self._events),
            await self._probe("getTransactions", self._listing),
        ]

    async def _probe(
        self, subject: str, probe: Callable[[str], Awaitable[Finding]], mend: str = _OTHER_NODE
    ) -> Finding:
        check = f"{self._name} {subject}"
        try:
            return await probe(check)
        except Unavailable as error:
            return failed(check, error, mend)

    async def _version(self, check: str) -> Finding:
        try:
            info = read(await self._rpc.call("getVersionInfo", None), replies.VersionInfo)
        except Unavailable as error:
            return not_checked(check, f"the services do not need getVersionInfo ({error})")
        # A build from source calls itself 0.0.0.
        if not (found := re.match(r"v?([1-9]\d*)\.[\d.]+", info.version)):
            return not_checked(check, f"it calls itself {info.version!r}")
        if int(found[1]) < (needed := max(OLDEST_VERSION, info.protocol_version)):
            detail = f"stellar-rpc {found[0]} is too old"
            return failed(check, detail, f"upgrade it to {needed}.0 or later")
        return ok(check, f"stellar-rpc {found[0]}")

    async def _history(self, check: str) -> Finding:
        await self._node.span()
        health = read(await self._rpc.call("getHealth", None), replies.Health, strict=False)
        # A young node holds less than it will keep.
        held = health.latest_ledger - health.oldest_ledger + 1
        kept = max(held, health.ledger_retention_window)
        hours = kept * self._network.block_seconds / 3600
        detail = f"keeps {kept} ledgers, about {hours:.0f} hours, and holds {held}"
        if kept < LEAST_HISTORY_LEDGERS:
            mend = "raise its HISTORY_RETENTION_WINDOW: a longer stop, or an older backup, needs it"
            return warning(check, detail, mend)
        return ok(check, detail)

    async def _simulation(self, check: str) -> Finding:
        # It writes an entry, as a pull does, and needs no balance.
        until = (await self._node.newest_span()).latest_ledger + self._network.allowance_ledgers
        simulation = await self._node.simulate(calls.approve(self._network, 1, until))
        if simulation.error:
            raise Unavailable(f"an approval fails in it: {simulation.error.splitlines()[0]}")
        if simulation.events:
            return ok(check, "shows events")
        if simulation.state_changes:
            return ok(check, "shows no events, so payments are checked by its stateChanges")
        detail = "shows neither events nor stateChanges, so no payment can be checked"
        return failed(check, detail, "use a provider that passes the node's whole reply on")

    async def _sending(self, check: str) -> Finding:
        # This is no transaction, so nothing is sent. Only a node that takes the method says so.
        try:
            await self._rpc.call("sendTransaction", {"transaction": "AAAA"})
        except RpcError as error:
            if error.code != _INVALID_PARAMS:
                raise
        return ok(check, "is served")

    async def _lookup(self, check: str) -> Finding:
        await self._node.look_up([NO_HASH])
        return ok(check, "is served")

    async def _fees(self, check: str) -> Finding:
        bid, most = await self._node.going_bid(), self._network.max_bid_stroops
        detail = f"the going bid is {bid} stroops"
        if bid > most:
            return warning(check, f"{detail}, above maxBidStroops", "raise it if this lasts")
        return ok(check, detail)

    async def _events(self, check: str) -> Finding:
        network, span = self._network, await self._node.span()
        last = max(span.oldest_ledger, span.latest_ledger - SETTLED_LEDGERS)
        first = max(last - paging.SCAN_LEDGERS + 1, _clear_of_trimming(span, last))
        paid_out = events.pattern(events.ANY, scval.to_address(network.treasury), *[events.ANY] * 2)
        filters = [events.event_filter(network.usdc, paid_out)]
        reply, items = await self._node.events_page(filters, first, last)
        if not reply.is_cut(items) and reply.last_ledger < last:
            return _slower(check, f"searches {reply.last_ledger - first + 1} ledgers a call")
        if items < EVENTS_PER_PAGE:
            return _slower(check, f"gives {items} events a call", "MAX_EVENTS_LIMIT")
        return ok(check, f"searches {last - first + 1} ledgers a call")

    async def _listing(self, check: str) -> Finding:
        span, most = await self._node.span(), ledgers.TRANSACTIONS_PER_PAGE
        first = max(span.oldest_ledger, span.latest_ledger - SETTLED_LEDGERS)
        try:
            _, items = await self._node.list_transactions(first, most)
        except Unavailable as error:
            # Only rare evidence needs it.
            return warning(check, error, f"{_OTHER_NODE}, or money can wait for evidence")
        if items < most:
            return _slower(check, f"gives {items} transactions a call", "MAX_TRANSACTIONS_LIMIT")
        return ok(check, f"gives {items} transactions a call")


def _clear_of_trimming(span: replies.LedgerSpan, last: int) -> int:
    """A ledger that the node will still hold in a moment."""
    return min(last, span.oldest_ledger + SETTLED_LEDGERS)


def _slower(check: str, detail: str, setting: str = "MAX_GET_EVENTS_EXECUTION_DURATION") -> Finding:
    mend = f"the services fit their pages to it, and catch up more slowly; or raise its {setting}"
    return warning(check, detail, mend)
