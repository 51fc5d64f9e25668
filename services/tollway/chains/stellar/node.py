"""The questions that Tollway asks a Stellar RPC node, with typed answers.

One URL is many backends, so two replies are never taken to come from one node.
"""

import asyncio
import time
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, Final, TypeVar

from cachetools import TTLCache
from stellar_sdk import StrKey, xdr

from tollway.chains.ports import Unavailable
from tollway.chains.rpc import JsonRpc, RpcError, read
from tollway.chains.rpc.diagnosis import Trouble
from tollway.chains.stellar import entries, errors, paging, replies, transactions
from tollway.chains.stellar.events import Event
from tollway.chains.stellar.replies import Entry, IndexedEvent, LedgerSpan, Simulation, Transaction
from tollway.chains.stellar.settings import StellarNetwork
from tollway.chains.stellar.transactions import Invocation
from tollway.loops import Batcher

# What a node takes in one `getLedgerEntries`.
MAX_KEYS: Final = 200
EVENTS_PER_PAGE: Final = 200
POLLS_PER_LEDGER: Final = 10
MIN_POLL_SECONDS: Final = 0.05
# Under a rate limit, polls leave the plan to the calls that move money.
POLLS_PER_LEDGER_IF_LIMITED: Final = 3
MIN_POLL_SECONDS_IF_LIMITED: Final = 1
# No ledger is looked for until this share of the usual time has passed since the one before.
EARLIEST_CLOSE: Final = 0.8

# How often a question is put before a lagging or empty reply is given up on.
TRIES: Final = 4
# How long the newest ledger seen rules out older replies, so that one wrong height passes.
HEIGHT_SECONDS: Final = 60
# A node reads its range of ledgers before their events, and may drop its oldest in between.
TRIMMED_LEDGERS: Final = 64
# Every network has this entry. A reply that lacks it says nothing about the other keys.
WITNESS_KEY: Final = entries.setting(xdr.ConfigSettingID.CONFIG_SETTING_SCP_TIMING).to_xdr()
NO_HASH: Final = "0" * 64

T = TypeVar("T")
Dated = TypeVar("Dated", replies.Health, LedgerSpan, replies.Entries, Simulation)
_Snapshot = tuple[list[Entry | None], int]


class Contradiction(Unavailable):
    """Two replies cannot both be whole, so neither is worth keeping."""


def _read(result: Any, shape: type[T]) -> T:
    # Not strict: nodes send many of their numbers as strings.
    return read(result, shape, strict=False)


class Node:
    def __init__(self, network: StellarNetwork, rpc: JsonRpc) -> None:
        self._network = network
        self._rpc = rpc
        self._known_contracts = {
            StrKey.decode_contract(contract)
            for contract in (network.usdc, network.message_transmitter)
        }
        self._height = 0
        self._height_seen_at = 0.0
        # A ledger whose close was watched, and the earliest time at which the next is expected.
        self._next_close = 0, 0.0
        # These change only with the ledger, so each is kept for one.
        self._spans: TTLCache[int, LedgerSpan] = TTLCache(1, network.block_seconds)
        self._bids: TTLCache[int, int] = TTLCache(1, network.block_seconds)
        self._snapshots = Batcher(self._read_together)

    def each(self) -> list["Node"]:
        return [Node(self._network, rpc) for rpc in self._rpc.each()]

    def move_on(self) -> None:
        self._rpc.move_on()

    def has_closed(self, ledger: int) -> None:
        """Notes that this ledger has closed, so that replies from before it count as stale."""
        if ledger >= self._newest_ledger():
            self._height, self._height_seen_at = ledger, time.monotonic()

    def _newest_ledger(self) -> int:
        return self._height if time.monotonic() - self._height_seen_at < HEIGHT_SECONDS else 0

    async def _recent(
        self,
        method: str,
        params: Any,
        shape: type[Dated],
        may_be_stale: Callable[[Dated], bool] = lambda _: False,
    ) -> Dated:
        """The method's reply, asked for again while it is older than the newest ledger seen."""
        newest = self._newest_ledger()
        for tried in range(TRIES):
            reply = _read(await self._rpc.call(method, params), shape)
            self.has_closed(reply.latest_ledger)
            if reply.latest_ledger >= newest or may_be_stale(reply):
                return reply
            await asyncio.sleep(tried * MIN_POLL_SECONDS)
        self.move_on()
        raise Unavailable(f"the node is at ledger {reply.latest_ledger}, behind ledger {newest}")

    async def passphrase(self) -> str:
        return str(_read(await self._rpc.call("getNetwork", None), dict).get("passphrase"))

    async def span(self, *, may_be_stale: bool = True) -> LedgerSpan:
        return await self._dated(await self._health(may_be_stale=may_be_stale))

    async def newest_span(self) -> LedgerSpan:
        """A span that reaches the newest ledger seen. The node is asked once for each ledger."""
        return self._spans.get(self._newest_ledger()) or await self.span(may_be_stale=False)

    async def _health(self, *, may_be_stale: bool = True) -> replies.Health:
        # Not `getLatestLedger`, whose reply carries the whole ledger.
        try:
            return await self._recent("getHealth", None, replies.Health, lambda _: may_be_stale)
        except RpcError:
            self.move_on()  # This is how a node says that it has fallen behind.
            raise

    async def _dated(self, health: replies.Health) -> LedgerSpan:
        ledger, known = health.latest_ledger, self._spans.get(health.latest_ledger)
        if closed := health.latest_ledger_close_time or (known and known.latest_ledger_close_time):
            span = LedgerSpan(
                latest_ledger=ledger,
                latest_ledger_close_time=closed,
                oldest_ledger=health.oldest_ledger,
            )
        else:
            # Any lookup tells the time. Its backend must be no older than the one found healthy.
            span = await self._recent(
                "getTransaction", {"hash": NO_HASH}, LedgerSpan, lambda s: s.latest_ledger >= ledger
            )
        self._spans[span.latest_ledger] = span
        return span

    async def span_after(self, ledger: int, patience_seconds: float) -> LedgerSpan:
        """The node's span, once a ledger after this one has closed or the time is up."""
        now, block_seconds = time.monotonic, self._network.block_seconds
        deadline, open_at = now() + patience_seconds, None
        watched, expected_at = self._next_close
        if watched == ledger:
            await asyncio.sleep(min(expected_at, deadline) - now())
        while True:
            asked_at, health = now(), await self._health()
            if health.latest_ledger > ledger or now() >= deadline:
                break
            open_at = asked_at if health.latest_ledger == ledger else open_at
            await asyncio.sleep(self._poll_seconds())
        if open_at and health.latest_ledger > ledger:
            self._next_close = health.latest_ledger, open_at + EARLIEST_CLOSE * block_seconds
        return await self._dated(health)

    def _poll_seconds(self) -> float:
        block_seconds = self._network.block_seconds
        if self._rpc.is_rate_limited:
            return max(MIN_POLL_SECONDS_IF_LIMITED, block_seconds / POLLS_PER_LEDGER_IF_LIMITED)
        return max(MIN_POLL_SECONDS, block_seconds / POLLS_PER_LEDGER)

    async def going_bid(self) -> int:
        if (bid := self._bids.get(ledger := self._newest_ledger())) is None:
            stats = _read(await self._rpc.call("getFeeStats", None), replies.FeeStats)
            bid = self._bids[ledger] = stats.soroban_inclusion_fee.p90
        return bid

    async def entry(self, key: xdr.LedgerKey) -> tuple[Entry | None, int]:
        """The key's ledger entry, if it exists, and the ledger at which it was read."""
        [entry], ledger = await self.snapshot([key])
        return entry, ledger

    async def snapshot(self, keys: Sequence[xdr.LedgerKey]) -> _Snapshot:
        """Each key's entry or None, all read at one ledger, and that ledger."""
        return await self._snapshots([key.to_xdr() for key in keys])

    async def _read_together(self, wanted: list[list[str]]) -> list[_Snapshot]:
        """Serves the callers that came while a request was out with as few more as will do."""
        groups: list[list[list[str]]] = [[]]
        for names in wanted:
            if groups[-1] and sum(map(len, groups[-1])) + len(names) >= MAX_KEYS:
                groups.append([])
            groups[-1].append(names)
        read = await asyncio.gather(*map(self._read_entries, groups))
        return [snapshot for snapshots in read for snapshot in snapshots]

    async def _read_entries(self, wanted: list[list[str]]) -> list[_Snapshot]:
        keys = dict.fromkeys(name for names in (*wanted, [WITNESS_KEY]) for name in names)
        reply = await self._recent("getLedgerEntries", {"keys": list(keys)}, replies.Entries)
        found = {entry.key: entry for entry in reply.entries or ()}
        if WITNESS_KEY not in found:
            raise Unavailable("the node's reply lacks an entry that every ledger has")
        return [([found.get(name) for name in names], reply.latest_ledger) for names in wanted]

    async def trustline(self, address: str) -> tuple[xdr.TrustLineEntry | None, int]:
        key = entries.trustline(address, entries.usdc_asset(self._network))
        entry, ledger = await self.entry(key)
        return (entry.data.trust_line if entry else None), ledger

    async def accounts(self, addresses: Sequence[str]) -> dict[str, replies.Account]:
        """The accounts by address. Those that do not exist are left out."""
        accounts = {}
        for start in range(0, len(addresses), MAX_KEYS - 1):
            some = addresses[start : start + MAX_KEYS - 1]
            found, ledger = await self.snapshot([entries.account(address) for address in some])
            for address, entry in zip(some, found, strict=True):
                if entry and (account := entry.data.account):
                    accounts[address] = replies.Account(
                        sequence=account.seq_num.sequence_number.int64,
                        balance=account.balance.int64,
                        sub_entries=account.num_sub_entries.uint32,
                        spendable=transactions.spendable(account),
                        ledger=ledger,
                        unchanged_since=_sequence_ledger(account) or entry.last_modified_ledger_seq,
                    )
        return accounts

    async def simulate(self, invocation: Invocation) -> Simulation:
        """The call's result or its own failure. A failure of the node raises `Unavailable`."""
        envelope = transactions.build(
            invocation, self._network.passphrase, source=self._network.gas_addresses[0]
        )
        # Left to itself, a node makes up the authorizations of a call that brings none.
        request = {"transaction": envelope.to_xdr(), "authMode": "enforce"}
        simulation = await self._simulation(request)
        if simulation.error and errors.may_be_a_failed_read(simulation.error):
            simulation = await self._simulation(request)
        return simulation

    async def _simulation(self, request: Mapping[str, str]) -> Simulation:
        # A refusal must not rest on old state. What passes there is judged again in its ledger.
        simulation = await self._recent(
            "simulateTransaction",
            request,
            Simulation,
            lambda reply: not errors.is_the_calls_failure(reply.error),
        )
        if simulation.error:
            errors.host_error(simulation.error)  # It raises the node's own failures.
        elif not simulation.transaction_data:
            raise Unavailable("the node's simulation has neither a result nor an error")
        return simulation

    async def send(self, envelopes: Sequence[bytes]) -> list[str | None]:
        """Submits the envelopes. Returns the node's complaint about each, or None."""
        results = await self._rpc.batch(
            [("sendTransaction", {"transaction": b64encode(raw).decode()}) for raw in envelopes]
        )
        return [_complaint(result) for result in results]

    async def look_up(self, hashes: Sequence[str]) -> list[Transaction | LedgerSpan]:
        """For each hash, its transaction, or else the node's span a moment later.

        A span is no proof of absence: a ledger can be committed between the two reads.
        """
        results = await self._rpc.batch([("getTransaction", {"hash": h}) for h in hashes])
        lookups = [_read(result, replies.Lookup) for result in results]
        self.has_closed(max((lookup.latest_ledger for lookup in lookups), default=0))
        return [
            lookup if lookup.status == "NOT_FOUND" else self._transaction(asked, lookup)
            for asked, lookup in zip(hashes, lookups, strict=True)
        ]

    async def fetch(self, hashes: Sequence[str]) -> dict[str, Transaction]:
        """The transactions that are found, by hash. It asks again for those that are missing."""
        found: dict[str, Transaction] = {}
        for tried in range(TRIES):
            if not (missing := [tx_hash for tx_hash in hashes if tx_hash not in found]):
                break
            await asyncio.sleep(tried * MIN_POLL_SECONDS)
            answers = zip(missing, await self.look_up(missing), strict=True)
            found |= {tx_hash: each for tx_hash, each in answers if isinstance(each, Transaction)}
        return found

    async def list_transactions(
        self, start: int | str, most: int
    ) -> tuple[replies.TransactionList, int]:
        """One page of all transactions from a ledger or a cursor, and the size asked for."""

        async def ask(items: int, _: int) -> replies.TransactionList:
            reply = await self._ask_history("getTransactions", _paged(start, items))
            return _read(reply, replies.TransactionList)

        return await paging.fitted(self._rpc, "getTransactions", ask, most)

    async def events_page(
        self, filters: Sequence[Mapping[str, Any]], start: int | str, last: int
    ) -> tuple[replies.Events, int]:
        """One page of matching events from a ledger or a cursor, and the size asked for."""

        async def ask(items: int, ledgers: int) -> replies.Events:
            # A node takes no end together with a cursor.
            end = {"endLedger": start + ledgers} if isinstance(start, int) else {}
            request = {"filters": filters, **_paged(start, items), **end}
            return _read(await self._ask_history("getEvents", request), replies.Events)

        ledgers = last - start + 1 if isinstance(start, int) else 1
        return await paging.fitted(self._rpc, "getEvents", ask, EVENTS_PER_PAGE, ledgers)

    async def _ask_history(self, method: str, request: Mapping[str, Any]) -> Any:
        """The method's result, asked for again while backends say that they lack the ledger."""
        for tried in range(TRIES):
            [reply] = await self._rpc.batch([(method, request)])
            if not isinstance(reply, RpcError):
                return reply
            if paging.may_be_about_size(reply):
                raise reply
            if reply.code != paging.OUT_OF_RANGE and reply.kind is not Trouble.BEHIND:
                break
            await asyncio.sleep(tried * MIN_POLL_SECONDS)
        self.move_on()  # It may have forgotten ledgers that another still holds.
        raise reply

    def decode(self, listed: replies.ListedTransaction) -> Transaction:
        # A success has a list for each operation, even if the list is empty.
        if listed.status == "SUCCESS" and not listed.events.contract_events_xdr:
            raise Unavailable(f"the node lists {listed.tx_hash} without its events")
        return self._transaction(listed.tx_hash, listed)

    def _transaction(
        self, asked: str, lookup: replies.Lookup | replies.ListedTransaction
    ) -> Transaction:
        result = xdr.TransactionResult.from_xdr(lookup.result_xdr)
        bumped = result.result.inner_result_pair
        inner_hash = bumped.transaction_hash.hash.hex() if bumped else asked
        listed = asked
        if bumped and asked == inner_hash:
            envelope = xdr.TransactionEnvelope.from_xdr(lookup.envelope_xdr)
            listed = transactions.hash_of(envelope, self._network.passphrase).hex()
        succeeded = lookup.status == "SUCCESS"
        operations = (lookup.events.contract_events_xdr or []) if succeeded else []
        return Transaction(
            hash=listed,
            inner_hash=inner_hash,
            ledger=lookup.ledger,
            failure=None if succeeded else transactions.describe(result),
            fee=result.fee_charged.int64,
            envelope=lookup.envelope_xdr,
            meta=lookup.result_meta_xdr,
            events=[
                Event.decode(xdr.ContractEvent.from_xdr_bytes(raw), f"{inner_hash}:{op}:{number}")
                for op, events in enumerate(operations)
                for number, raw in enumerate(map(b64decode, events or ()))
                # The contract's id follows two words. A stranger's event is never decoded.
                if raw[8:40] in self._known_contracts
            ],
        )

    async def page(
        self, filters: Sequence[Mapping[str, Any]], first: int, last: int
    ) -> replies.EventTransactions:
        """One page of matching transactions, from ledger `first` to `last` at the most."""
        indexed, reached = await self.indexed_events(filters, first, last)
        found = await self.transactions_of(indexed)
        return replies.EventTransactions(list(found.values()), reached)

    async def indexed_events(
        self, filters: Sequence[Mapping[str, Any]], first: int, last: int
    ) -> tuple[list[IndexedEvent], int]:
        """One page of matching events from ledger `first` on, and the last ledger it covers."""
        indexed, reached, oldest = await self._ask_events(filters, first, last)
        if first < oldest + TRIMMED_LEDGERS or (reached < last and not indexed):
            # Nothing else would show that events are missing from these.
            again, reached, _ = await self._ask_events(filters, first, reached)
            indexed = [event for event in indexed if event.ledger <= reached]
            if again != indexed:
                raise Unavailable(f"two replies differ on the events from ledger {first} on")
        return indexed, reached

    async def transactions_of(self, indexed: Sequence[IndexedEvent]) -> dict[str, Transaction]:
        """The transactions that emitted these events, by hash and in the events' order."""
        wanted = Counter(event.tx_hash for event in indexed)
        found = await self.fetch(list(wanted))
        if any(h not in found or len(found[h].events) < count for h, count in wanted.items()):
            raise Contradiction("the node lacks a transaction whose events it has shown")
        return {tx_hash: found[tx_hash] for tx_hash in wanted}

    async def _ask_events(
        self, filters: Sequence[Mapping[str, Any]], first: int, last: int
    ) -> tuple[list[IndexedEvent], int, int]:
        """The events of whole ledgers from `first` on, the last of those, and the oldest held."""
        oldest = 0
        indexed: list[IndexedEvent] = []
        start: int | str = first
        complete = first - 1
        while complete < first:
            found, limit = await self.events_page(filters, start, last)
            indexed += found.events or ()
            oldest = max(oldest, found.oldest_ledger)
            if found.is_cut(limit):
                complete = found.last_ledger - 1
            elif (complete := found.last_ledger) < first:
                raise Unavailable(f"the node has not reached ledger {first}")
            start = found.cursor
        complete = min(complete, last)
        return [event for event in indexed if event.ledger <= complete], complete, oldest

    async def search(
        self, filters: Sequence[Mapping[str, Any]], first: int, last: int
    ) -> AsyncIterator[Transaction]:
        """Every matching transaction from ledger `first` to `last`."""
        while first <= last:
            page = await self.page(filters, first, last)
            for transaction in page.transactions:
                yield transaction
            first = page.last_ledger + 1


def _paged(start: int | str, limit: int) -> dict[str, Any]:
    if isinstance(start, str):
        return {"pagination": {"cursor": start, "limit": limit}}
    return {"startLedger": start, "pagination": {"limit": limit}}


def _sequence_ledger(account: xdr.AccountEntry) -> int:
    """The ledger in which the sequence number was last set, or 0 if the account does not say."""
    second = account.ext.v1 and account.ext.v1.ext.v2
    third = second and second.ext.v3
    return third.seq_ledger.uint32 if third else 0


def _complaint(result: Any) -> str | None:
    if isinstance(result, RpcError):
        return result.message
    sent = _read(result, replies.Sent)
    if sent.error_result_xdr:
        return transactions.describe(xdr.TransactionResult.from_xdr(sent.error_result_xdr))
    return None if sent.status in ("PENDING", "DUPLICATE") else sent.status
