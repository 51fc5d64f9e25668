"""The questions that Tollway asks a Stellar RPC node, with typed answers."""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Final, Literal, TypeVar

import msgspec
from msgspec import Struct
from stellar_sdk import StrKey, xdr

from tollway.chains.ports import Unavailable
from tollway.chains.rpc import JsonRpc, RpcError
from tollway.chains.stellar import entries, transactions
from tollway.chains.stellar.events import Event
from tollway.chains.stellar.settings import StellarNetwork
from tollway.chains.stellar.transactions import Invocation

# What a node takes in one `getLedgerEntries`.
MAX_KEYS: Final = 200
EVENTS_PER_PAGE: Final = 200
POLLS_PER_LEDGER: Final = 10
MIN_POLL_SECONDS: Final = 0.05

T = TypeVar("T")


class Reply(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Span(Reply, frozen=True, kw_only=True):
    """The ledgers that the answering node holds."""

    latest_ledger: int
    latest_ledger_close_time: int
    oldest_ledger: int


class Entry(Reply, frozen=True, kw_only=True):
    key: str
    encoded: str = msgspec.field(name="xdr")
    last_modified_ledger_seq: int
    live_until_ledger_seq: int | None = None

    @property
    def data(self) -> xdr.LedgerEntryData:
        return xdr.LedgerEntryData.from_xdr(self.encoded)


class _Entries(Reply, frozen=True, kw_only=True):
    latest_ledger: int
    entries: list[Entry] | None = None


class Account(Struct, frozen=True, kw_only=True):
    sequence: int
    balance: int
    sub_entries: int
    # The ledger at which this held.
    ledger: int


class _Returned(Reply, frozen=True):
    xdr: str


class Simulation(Reply, frozen=True, kw_only=True):
    latest_ledger: int
    error: str = ""
    transaction_data: str = ""
    results: list[_Returned] | None = None
    events: list[str] | None = None

    @property
    def resources(self) -> xdr.SorobanTransactionData:
        return xdr.SorobanTransactionData.from_xdr(self.transaction_data)

    @property
    def value(self) -> xdr.SCVal:
        if not self.results:
            raise Unavailable(f"a read failed: {self.error.partition(chr(10))[0]}")
        return xdr.SCVal.from_xdr(self.results[0].xdr)


class _Events(Reply, frozen=True):
    contract_events_xdr: list[list[str] | None] | None = None


class _Lookup(Span, frozen=True, kw_only=True):
    status: Literal["SUCCESS", "FAILED", "NOT_FOUND"]
    ledger: int = 0
    envelope_xdr: str = ""
    result_xdr: str = ""
    events: _Events = _Events()


class Transaction(Struct, frozen=True, kw_only=True):
    """One that is in a ledger, and so final."""

    # What the ledger lists it under: the fee bump's hash, if it was bumped.
    hash: str
    # What its source signed. Anyone can wrap that in a fee bump.
    inner_hash: str
    ledger: int
    failure: str | None
    fee: int
    envelope: str
    # Those of USDC and of CCTP's transmitter, in order.
    events: Sequence[Event]


class _Sighting(Reply, frozen=True):
    ledger: int
    tx_hash: str


class _Sightings(Reply, frozen=True):
    cursor: str
    events: list[_Sighting] | None = None


class Page(Struct, frozen=True):
    """Every matching transaction of some whole ledgers."""

    transactions: Sequence[Transaction]
    last_ledger: int


class _Sent(Reply, frozen=True):
    status: str
    error_result_xdr: str = ""


class _Percentiles(Reply, frozen=True):
    p90: int


class _FeeStats(Reply, frozen=True):
    soroban_inclusion_fee: _Percentiles


def _read(result: Any, shape: type[T]) -> T:
    if isinstance(result, RpcError):
        raise result
    try:
        # Not strict: nodes send many of their numbers as strings.
        return msgspec.convert(result, shape, strict=False)
    except msgspec.ValidationError as error:
        raise Unavailable(f"the node's answer cannot be read: {error}") from error


class Node:
    def __init__(self, network: StellarNetwork, rpc: JsonRpc) -> None:
        self._network = network
        self._rpc = rpc
        self._known_contracts = {
            StrKey.decode_contract(contract)
            for contract in (network.usdc, network.message_transmitter)
        }

    def each(self) -> list["Node"]:
        return [Node(self._network, rpc) for rpc in self._rpc.each()]

    def move_on(self) -> None:
        self._rpc.move_on()

    async def passphrase(self) -> str:
        return str(_read(await self._rpc.call("getNetwork", None), dict).get("passphrase"))

    async def span(self) -> Span:
        # Not `getLatestLedger`, whose reply carries the whole ledger.
        try:
            return _read(await self._rpc.call("getHealth", None), Span)
        except RpcError:
            self.move_on()  # This is how a node says that it has fallen behind.
            raise

    async def span_after(self, ledger: int, patience_seconds: float) -> Span:
        """As soon as a later ledger has closed, or when the patience is spent."""
        now = asyncio.get_running_loop().time
        deadline = now() + patience_seconds
        pause = max(MIN_POLL_SECONDS, self._network.block_seconds / POLLS_PER_LEDGER)
        while True:
            span = await self.span()
            if span.latest_ledger > ledger or now() >= deadline:
                return span
            await asyncio.sleep(pause)

    async def going_bid(self) -> int:
        stats = _read(await self._rpc.call("getFeeStats", None), _FeeStats)
        return stats.soroban_inclusion_fee.p90

    async def entry(self, key: xdr.LedgerKey) -> tuple[Entry | None, int]:
        """The entry, and the ledger at which that held."""
        found = await self._entries([key.to_xdr()])
        return (found.entries[0] if found.entries else None), found.latest_ledger

    async def trustline(self, address: str) -> tuple[xdr.TrustLineEntry | None, int]:
        key = entries.trustline(address, entries.usdc_asset(self._network))
        entry, ledger = await self.entry(key)
        return (entry.data.trust_line if entry else None), ledger

    async def accounts(self, addresses: Sequence[str]) -> dict[str, Account]:
        """Those that exist."""
        accounts = {}
        for start in range(0, len(addresses), MAX_KEYS):
            by_key = {entries.account(a).to_xdr(): a for a in addresses[start : start + MAX_KEYS]}
            found = await self._entries(list(by_key))
            for entry in found.entries or ():
                if account := entry.data.account:
                    accounts[by_key[entry.key]] = Account(
                        sequence=account.seq_num.sequence_number.int64,
                        balance=account.balance.int64,
                        sub_entries=account.num_sub_entries.uint32,
                        ledger=found.latest_ledger,
                    )
        return accounts

    async def _entries(self, keys: list[str]) -> _Entries:
        return _read(await self._rpc.call("getLedgerEntries", {"keys": keys}), _Entries)

    async def simulate(self, invocation: Invocation) -> Simulation:
        envelope = transactions.build(
            invocation, self._network.passphrase, source=self._network.gas_addresses[0]
        )
        # Left to itself, a node makes up the authorizations of a call that brings none.
        request = {"transaction": envelope.to_xdr(), "authMode": "enforce"}
        simulation = _read(await self._rpc.call("simulateTransaction", request), Simulation)
        if not (simulation.error or simulation.transaction_data):
            raise Unavailable("the node's simulation has neither a result nor an error")
        return simulation

    async def send(self, envelopes: Sequence[bytes]) -> list[str | None]:
        """The node's complaint about each, if any."""
        results = await self._rpc.batch(
            [("sendTransaction", {"transaction": b64encode(raw).decode()}) for raw in envelopes]
        )
        return [_complaint(result) for result in results]

    async def look_up(self, hashes: Sequence[str]) -> list[Transaction | Span]:
        """For each: the transaction, or the ledgers in which it is not."""
        results = await self._rpc.batch([("getTransaction", {"hash": h}) for h in hashes])
        lookups = [_read(result, _Lookup) for result in results]
        return [
            lookup if lookup.status == "NOT_FOUND" else self._transaction(asked, lookup)
            for asked, lookup in zip(hashes, lookups, strict=True)
        ]

    def _transaction(self, asked: str, lookup: _Lookup) -> Transaction:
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
            events=[
                Event.decode(xdr.ContractEvent.from_xdr_bytes(raw), f"{inner_hash}:{op}:{number}")
                for op, events in enumerate(operations)
                for number, raw in enumerate(map(b64decode, events or ()))
                # The contract's id follows two words. A stranger's event is never decoded.
                if raw[8:40] in self._known_contracts
            ],
        )

    async def page(self, filters: Sequence[Mapping[str, Any]], first: int, last: int) -> Page:
        """From ledger `first`, as far towards `last` as a page goes. The node must hold `first`."""
        sightings: list[_Sighting] = []
        request: dict[str, Any] = {"startLedger": first, "pagination": {"limit": EVENTS_PER_PAGE}}
        complete = first - 1
        while complete < first:
            try:
                reply = await self._rpc.call("getEvents", {"filters": filters, **request})
            except RpcError:
                self.move_on()  # It may have forgotten ledgers that another still holds.
                raise
            found = _read(reply, _Sightings)
            sightings += found.events or ()
            # A cursor starts with the ledger where the search ended, shifted by 32 bits.
            reached = int(found.cursor.partition("-")[0]) >> 32
            if len(found.events or ()) == EVENTS_PER_PAGE:
                complete = reached - 1
            elif (complete := reached) < first:
                raise Unavailable(f"the node has not reached ledger {first}")
            request = {"pagination": {"cursor": found.cursor, "limit": EVENTS_PER_PAGE}}
        complete = min(complete, last)
        hashes = list(dict.fromkeys(s.tx_hash for s in sightings if s.ledger <= complete))
        landed = [t for t in await self.look_up(hashes) if isinstance(t, Transaction)]
        if len(landed) < len(hashes):
            raise Unavailable("the node lacks a transaction whose events it has shown")
        return Page(landed, complete)

    async def search(
        self, filters: Sequence[Mapping[str, Any]], first: int, last: int
    ) -> AsyncIterator[Transaction]:
        """Every matching transaction from ledger `first` to `last`."""
        while first <= last:
            page = await self.page(filters, first, last)
            for transaction in page.transactions:
                yield transaction
            first = page.last_ledger + 1


def _complaint(result: Any) -> str | None:
    if isinstance(result, RpcError):
        return result.message
    sent = _read(result, _Sent)
    if sent.error_result_xdr:
        return transactions.describe(xdr.TransactionResult.from_xdr(sent.error_result_xdr))
    return None if sent.status in ("PENDING", "DUPLICATE") else sent.status
