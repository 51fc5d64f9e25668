"""The shapes of a Stellar RPC node's replies, and of what `Node` makes of them."""

from base64 import b64decode
from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct
from stellar_sdk import xdr

from tollway.chains.ports import Unavailable
from tollway.chains.stellar.events import Event


class Reply(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class LedgerSpan(Reply, frozen=True, kw_only=True):
    """The ledgers that the answering node holds."""

    latest_ledger: int
    latest_ledger_close_time: int
    oldest_ledger: int


class Health(Reply, frozen=True, kw_only=True):
    latest_ledger: int
    oldest_ledger: int
    ledger_retention_window: int = 0
    # Only from stellar-rpc 27.1.
    latest_ledger_close_time: int = 0


class VersionInfo(Reply, frozen=True):
    version: str
    protocol_version: int = 0


class Entry(Reply, frozen=True, kw_only=True):
    key: str
    encoded: str = msgspec.field(name="xdr")
    last_modified_ledger_seq: int
    live_until_ledger_seq: int | None = None

    @property
    def data(self) -> xdr.LedgerEntryData:
        return xdr.LedgerEntryData.from_xdr(self.encoded)


class Entries(Reply, frozen=True, kw_only=True):
    latest_ledger: int
    entries: list[Entry] | None = None


class Account(Struct, frozen=True, kw_only=True):
    sequence: int
    balance: int
    sub_entries: int
    # The ledger at which the account was read.
    ledger: int
    # The sequence number has not changed after this ledger.
    unchanged_since: int | None = None
    # What is left for fees, above the reserve.
    spendable: int = 0


class _Returned(Reply, frozen=True):
    xdr: str


class StateChange(Reply, frozen=True):
    """An entry that a simulated call would write: its key, and its states if it has them."""

    key: str
    before: str | None = None
    after: str | None = None


class Simulation(Reply, frozen=True, kw_only=True):
    latest_ledger: int
    error: str = ""
    transaction_data: str = ""
    results: list[_Returned] | None = None
    events: list[str] | None = None
    state_changes: list[StateChange] | None = None

    @property
    def resources(self) -> xdr.SorobanTransactionData:
        return xdr.SorobanTransactionData.from_xdr(self.transaction_data)

    @property
    def archived_keys(self) -> set[str]:
        """The entries that the call would restore. `state_changes` shows them as new."""
        data = self.resources
        listed = data.ext.resource_ext.archived_soroban_entries if data.ext.resource_ext else ()
        places, written = {each.uint32 for each in listed}, data.resources.footprint.read_write
        return {key.to_xdr() for place, key in enumerate(written) if place in places}

    @property
    def value(self) -> xdr.SCVal:
        if not self.results:
            raise Unavailable(f"a read failed: {self.error.partition(chr(10))[0]}")
        return xdr.SCVal.from_xdr(self.results[0].xdr)


class _TransactionEvents(Reply, frozen=True):
    contract_events_xdr: list[list[str] | None] | None = None


class Lookup(LedgerSpan, frozen=True, kw_only=True):
    status: Literal["SUCCESS", "FAILED", "NOT_FOUND"]
    ledger: int = 0
    envelope_xdr: str = ""
    result_xdr: str = ""
    result_meta_xdr: str = ""
    events: _TransactionEvents = _TransactionEvents()


class ListedTransaction(Reply, frozen=True, kw_only=True):
    """A transaction as `getTransactions` lists it, not yet decoded."""

    status: Literal["SUCCESS", "FAILED"]
    tx_hash: str
    ledger: int
    application_order: int
    close_time: int = msgspec.field(name="createdAt")
    envelope_xdr: str
    result_xdr: str
    result_meta_xdr: str = ""
    events: _TransactionEvents = _TransactionEvents()

    @property
    def envelope(self) -> bytes:
        return b64decode(self.envelope_xdr)

    def may_touch(self, key: bytes) -> bool:
        """Whether its events or changed entries may name the account with this raw public key."""
        meta = b64decode(self.result_meta_xdr)
        return self.status == "SUCCESS" and (not meta or key in meta)


class TransactionList(Reply, frozen=True, kw_only=True):
    latest_ledger: int
    cursor: str
    transactions: list[ListedTransaction] | None = None

    def is_cut(self, limit: int) -> bool:
        """Whether the node holds more. A provider may give fewer than were asked for."""
        is_full = len(self.transactions or ()) >= limit
        return is_full or _ledger_of(self.cursor) < self.latest_ledger


class Transaction(Struct, frozen=True, kw_only=True):
    """A decoded transaction that is in a ledger, and so final."""

    # What the ledger lists it under: the fee bump's hash, if it was bumped.
    hash: str
    # What its source signed. Anyone can wrap that in a fee bump.
    inner_hash: str
    ledger: int
    failure: str | None
    fee: int
    envelope: str
    # Only the events of USDC and of CCTP's transmitter, in order.
    events: Sequence[Event]
    # The entries that it changed, not yet decoded.
    meta: str = ""


class IndexedEvent(Reply, frozen=True):
    """An event as `getEvents` gives it, not yet decoded."""

    ledger: int
    tx_hash: str
    topic: tuple[str, ...]
    value: str
    id: str = ""


class Events(Reply, frozen=True):
    cursor: str
    oldest_ledger: int
    events: list[IndexedEvent] | None = None

    @property
    def last_ledger(self) -> int:
        """The ledger in which the search ended."""
        return _ledger_of(self.cursor)

    def is_cut(self, limit: int) -> bool:
        """Whether the search ended at an event, and not at the end of a ledger."""
        events = self.events or []
        return len(events) >= limit or any(event.id == self.cursor for event in events[-1:])


class EventTransactions(Struct, frozen=True):
    """The transactions that emitted matching events, up to the end of `last_ledger`."""

    transactions: Sequence[Transaction]
    last_ledger: int


class Sent(Reply, frozen=True):
    status: str
    error_result_xdr: str = ""


class _Percentiles(Reply, frozen=True):
    p90: int


class FeeStats(Reply, frozen=True):
    soroban_inclusion_fee: _Percentiles


def _ledger_of(cursor: str) -> int:
    """A cursor starts with a ledger, shifted by 32 bits."""
    if not (place := cursor.partition("-")[0]).isdecimal():
        raise Unavailable(f"the node's cursor is malformed: {cursor[:50]!r}")
    return int(place) >> 32
