"""Stellar RPC's methods, with its parameters and the shapes of its replies."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from hashlib import sha256
from typing import Annotated, Any, Final, Literal

import msgspec
from msgspec import Meta, Struct
from stellar_sdk import xdr

from tollway.chains.stellar.transactions import BASE_RESERVE, MIN_BID
from tollway.devnet.rpc_server import MethodError
from tollway.devnet.stellar import configuration
from tollway.devnet.stellar.admission import Submission
from tollway.devnet.stellar.cctp import MIN_FEE_SCALE
from tollway.devnet.stellar.host import Credentials
from tollway.devnet.stellar.ledger import AppliedTransaction, EmittedEvent, Ledger
from tollway.devnet.stellar.node_settings import PROTOCOL, NodeSettings
from tollway.devnet.stellar.simulation import simulate

SCAN_LEDGERS: Final = 10_000
DEFAULT_EVENTS: Final = 100
DEFAULT_TRANSACTIONS: Final = 50
INVALID_REQUEST: Final = -32600
NO_SUCH_METHOD: Final = -32601
INVALID_PARAMS: Final = -32602

# The model's own method: another method's reply, from a node that lacks the newest ledgers.
BEHIND: Final = "model_behind"
# Another: it sets at once what only Circle can, in CCTP's contracts and as USDC's issuer.
AS_CIRCLE: Final = "model_asCircle"
# And one that takes `NodeSettings`, by which it answers from then on.
ACT_AS: Final = "model_actAs"
# Sets what inclusion costs from then on, as in a surge.
SET_GOING_BID: Final = "model_setGoingBid"

Json = dict[str, Any]
_Pattern = Annotated[list[str], Meta(max_length=5)]


class Params(Struct, frozen=True, rename="camel"):
    pass


class _Keys(Params, frozen=True):
    keys: Annotated[list[str], Meta(max_length=200)]


class _Hash(Params, frozen=True):
    hash: Annotated[str, Meta(pattern="^[0-9a-fA-F]{64}$")]


class _Envelope(Params, frozen=True):
    transaction: str
    auth_mode: Literal["", "enforce", "record", "record_allow_nonroot"] | None = None
    use_upgraded_auth: bool | None = None


class _Filter(Params, frozen=True):
    type: str | None = None
    contract_ids: Annotated[list[str], Meta(max_length=5)] | None = None
    topics: Annotated[list[_Pattern], Meta(max_length=5)] | None = None

    def matches(self, emitted: EmittedEvent) -> bool:
        return (
            "contract" in (self.type or "contract")
            and (not self.contract_ids or emitted.contract in self.contract_ids)
            and (not self.topics or any(_fits(each, emitted.topics) for each in self.topics))
        )


class _EventPagination(Params, frozen=True):
    cursor: Annotated[str, Meta(pattern=r"^(\d{1,19}-\d{1,10})?$")] | None = None
    limit: Annotated[int, Meta(ge=0)] | None = None


class _EventSearch(Params, frozen=True):
    start_ledger: int | None = None
    end_ledger: int | None = None
    filters: Annotated[list[_Filter], Meta(max_length=5)] | None = None
    pagination: _EventPagination | None = None


class _TransactionPagination(Params, frozen=True):
    cursor: Annotated[str, Meta(pattern=r"^\d{0,19}$")] | None = None
    limit: Annotated[int, Meta(ge=0)] | None = None


class _TransactionSearch(Params, frozen=True):
    start_ledger: int | None = None
    pagination: _TransactionPagination | None = None


class _Behind(Params, frozen=True):
    ledgers: Annotated[int, Meta(ge=0)]
    method: str
    params: Any = None


class _GoingBid(Params, frozen=True):
    stroops: Annotated[int, Meta(ge=MIN_BID, le=10**9)]


class _AsCircle(Params, frozen=True, forbid_unknown_fields=True):
    # By contract or account.
    paused: dict[str, bool] = {}
    denylisted: dict[str, bool] = {}
    authorized: dict[str, bool] = {}
    burn_limit: Annotated[int, Meta(ge=0)] | None = None
    min_fee: Annotated[int, Meta(ge=0, lt=MIN_FEE_SCALE)] | None = None


def _fits(pattern: Sequence[str], topics: Sequence[str]) -> bool:
    if pattern and pattern[-1] == "**":
        pattern, topics = pattern[:-1], topics[: len(pattern) - 1]
    return len(pattern) == len(topics) and all(
        wanted in ("*", topic) for wanted, topic in zip(pattern, topics, strict=True)
    )


def _cursor(ledger: int, transaction: int, operation: int, number: int) -> str:
    return f"{ledger << 32 | transaction << 12 | operation:019}-{number:010}"


def _position_after(cursor: str) -> tuple[int, int, int, int]:
    place, number = map(int, cursor.split("-"))
    return place >> 32, place >> 12 & 0xFFFFF, place & 0xFFF, number + 1


class Methods:
    def __init__(self, ledger: Ledger, block_seconds: float) -> None:
        self._ledger = ledger
        self._state = ledger.state
        self._block_seconds = block_seconds
        self._node = NodeSettings()
        self._state.entries |= configuration.settings(block_seconds)
        self._methods: dict[str, tuple[type[Struct], Callable[[Any], Json]]] = {
            "getEvents": (_EventSearch, self._events),
            "getFeeStats": (Params, self._fee_stats),
            "getHealth": (Params, self._health),
            "getLatestLedger": (Params, self._latest_ledger),
            "getLedgerEntries": (_Keys, self._entries),
            "getNetwork": (Params, self._network),
            "getTransaction": (_Hash, self._transaction),
            "getTransactions": (_TransactionSearch, self._transactions),
            "getVersionInfo": (Params, self._version),
            "sendTransaction": (_Envelope, self._send),
            "simulateTransaction": (_Envelope, self._simulate),
            BEHIND: (_Behind, self._behind),
            AS_CIRCLE: (_AsCircle, self._as_circle),
            ACT_AS: (NodeSettings, self._act_as),
            SET_GOING_BID: (_GoingBid, self._set_going_bid),
        }

    def call(self, method: str, params: Any) -> Json:
        if method not in self._methods:
            raise MethodError(NO_SUCH_METHOD, "method not found")
        shape, answer = self._methods[method]
        try:
            checked = msgspec.convert(params or {}, shape)
        except msgspec.ValidationError as error:
            raise MethodError(INVALID_PARAMS, str(error)) from error
        return answer(checked)

    def _behind(self, params: _Behind) -> Json:
        earlier = Methods(self._ledger.behind(params.ledgers), self._block_seconds)
        earlier._node = self._node
        return earlier.call(params.method, params.params)

    def _act_as(self, node: NodeSettings) -> Json:
        self._node = node
        return {}

    def _set_going_bid(self, params: _GoingBid) -> Json:
        self._ledger.going_bid = params.stroops
        return {}

    def _as_circle(self, params: _AsCircle) -> Json:
        changes = self._ledger.changes()
        controls = self._ledger.cctp.controls(changes)
        for contract, paused in params.paused.items():
            controls.set_paused(contract, paused)
        for account, listed in params.denylisted.items():
            controls.set_denylisted(account, listed)
        for account, authorized in params.authorized.items():
            changes.set_authorized(account, self._ledger.token.asset, authorized)
        if params.burn_limit is not None:
            controls.set_burn_limit(params.burn_limit)
        if params.min_fee is not None:
            controls.set_min_fee(params.min_fee)
        changes.commit()
        return {}

    def _require_ledger(self, ledger: int) -> None:
        oldest, latest = self._state.oldest, self._state.latest
        if not oldest <= ledger <= latest:
            problem = f"startLedger must be within the ledger range: {oldest} - {latest}"
            raise MethodError(INVALID_REQUEST, problem)

    def _span(self) -> Json:
        return {
            "latestLedger": self._state.latest,
            "latestLedgerCloseTime": str(self._state.close_times[-1]),
            "oldestLedger": self._state.oldest,
            "oldestLedgerCloseTime": str(self._state.close_times[0]),
        }

    def _health(self, _: Params) -> Json:
        span = self._span()
        if not self._node.is_from(27, 1):
            del span["latestLedgerCloseTime"], span["oldestLedgerCloseTime"]
        return {"status": "healthy", "ledgerRetentionWindow": self._ledger.retention} | span

    def _network(self, _: Params) -> Json:
        return {"passphrase": self._ledger.passphrase, "protocolVersion": self._node.protocol}

    def _version(self, _: Params) -> Json:
        unknown = dict.fromkeys(("commitHash", "buildTimestamp", "captiveCoreVersion"), "")
        version = f"{self._node.version}-tollway-model"
        return {"version": version, "protocolVersion": self._node.protocol} | unknown

    def _fee_stats(self, _: Params) -> Json:
        names = ["max", "min", "mode", *(f"p{n}" for n in (*range(10, 100, 10), 95, 99))]
        fees: Json = dict.fromkeys(names, str(self._ledger.going_bid))
        fees |= {"transactionCount": "0", "ledgerCount": 50}
        return {
            "sorobanInclusionFee": fees,
            "inclusionFee": fees,
            "latestLedger": self._state.latest,
        }

    def _latest_ledger(self, _: Params) -> Json:
        header = _header(self._state.latest, self._state.close_times[-1])
        name = xdr.Hash(sha256(header.to_xdr_bytes()).digest())
        listed = xdr.LedgerHeaderHistoryEntry(name, header, xdr.LedgerHeaderHistoryEntryExt(0))
        empty = xdr.TransactionSet(header.previous_ledger_hash, [])
        meta = xdr.LedgerCloseMeta(0, xdr.LedgerCloseMetaV0(listed, empty, [], [], []))
        return {
            "id": name.hash.hex(),
            "protocolVersion": PROTOCOL,
            "sequence": self._state.latest,
            "closeTime": str(self._state.close_times[-1]),
            "headerXdr": header.to_xdr(),
            "metadataXdr": meta.to_xdr(),
        }

    def _entries(self, params: _Keys) -> Json:
        latest, found = self._state.latest, []
        for key in params.keys:
            entry = self._state.entries.get(key)
            if entry and (entry.live_until or latest) >= latest:
                shown = {"key": key, "xdr": entry.xdr, "lastModifiedLedgerSeq": entry.modified}
                if entry.live_until:
                    shown["liveUntilLedgerSeq"] = entry.live_until
                found.append(shown)
        return {"latestLedger": latest, "entries": found}

    def _decode(self, params: _Envelope) -> Submission:
        try:
            return Submission.decode(params.transaction, self._ledger.passphrase)
        except Exception as error:  # The SDK has no one type for bytes that it cannot read.
            raise MethodError(INVALID_PARAMS, "invalid_xdr") from error

    def _send(self, params: _Envelope) -> Json:
        submission = self._decode(params)
        reply = {
            "hash": submission.hash.hex(),
            "latestLedger": self._state.latest,
            "latestLedgerCloseTime": str(self._state.close_times[-1]),
        }
        status = self._ledger.submit(submission)
        if isinstance(status, str):
            return reply | {"status": status}
        outcome = xdr.TransactionResultResult(status)
        result = xdr.TransactionResult(xdr.Int64(MIN_BID), outcome, xdr.TransactionResultExt(0))
        return reply | {"status": "ERROR", "errorResultXdr": result.to_xdr()}

    def _transaction(self, params: _Hash) -> Json:
        reply = self._span() | {"txHash": params.hash}
        applied = self._state.transactions.get(params.hash.lower())
        if applied is None or not self._state.oldest <= applied.ledger <= self._state.latest:
            return reply | {"status": "NOT_FOUND"}
        return reply | _details(applied) | {"createdAt": str(applied.close_time)}

    def _transactions(self, params: _TransactionSearch) -> Json:
        state, page = self._state, params.pagination or _TransactionPagination()
        _require_limit(page.limit, self._node.max_transactions_limit, INVALID_REQUEST)
        if bool(page.cursor) == bool(params.start_ledger):
            raise MethodError(INVALID_REQUEST, "give either a ledger or a cursor")
        place = int(page.cursor or 0)
        after = (params.start_ledger or place >> 32, place >> 12 & 0xFFFFF)
        if params.start_ledger or after[0] < state.oldest:
            self._require_ledger(after[0])
        # Backwards, so that a bumped transaction ends up under its outer hash.
        later: dict[tuple[int, int], tuple[str, AppliedTransaction]] = {}
        for tx_hash, applied in reversed(state.transactions.items()):
            if (applied.ledger, applied.order) <= after:
                break
            if applied.ledger <= state.latest:
                later[applied.ledger, applied.order] = tx_hash, applied
        limit = page.limit or DEFAULT_TRANSACTIONS
        shown = sorted(later)[:limit]
        ledger, order = shown[-1] if shown else (state.latest, 0)
        if len(shown) < limit and ledger < state.latest:
            ledger, order = state.latest, 0
        return {
            "transactions": [
                _details(applied) | {"txHash": tx_hash, "createdAt": applied.close_time}
                for tx_hash, applied in map(later.__getitem__, shown)
            ],
            "latestLedger": state.latest,
            "latestLedgerCloseTimestamp": state.close_times[-1],
            "oldestLedger": state.oldest,
            "oldestLedgerCloseTimestamp": state.close_times[0],
            "cursor": str(ledger << 32 | order << 12 | 1),
        }

    def _simulate(self, params: _Envelope) -> Json:
        record: Credentials | None = Credentials.SOROBAN_CREDENTIALS_ADDRESS
        if params.auth_mode == "enforce":
            record = None
        elif params.use_upgraded_auth and self._node.is_from(27, 1):
            record = Credentials.SOROBAN_CREDENTIALS_ADDRESS_V2
        debug = self._node.preflight_enable_debug
        reply = simulate(self._ledger, self._decode(params), record, debug=debug)
        return reply | {"latestLedger": self._state.latest}

    def _events(self, params: _EventSearch) -> Json:
        state, page = self._state, params.pagination or _EventPagination()
        _require_limit(page.limit, self._node.max_events_limit, INVALID_PARAMS)
        if bool(page.cursor) == bool(params.start_ledger) or (page.cursor and params.end_ledger):
            raise MethodError(INVALID_PARAMS, "give either a ledger range or a cursor")
        start = _position_after(page.cursor) if page.cursor else (params.start_ledger or 0, 0, 0, 0)
        self._require_ledger(start[0])
        end = min(start[0] + SCAN_LEDGERS, state.latest + 1, params.end_ledger or 2**32)
        first, last = (
            bisect_left(state.events, bound, key=lambda emitted: emitted.position)
            for bound in (start, (end, 0, 0, 0))
        )
        limit, found = page.limit or DEFAULT_EVENTS, []
        for emitted in state.events[first:last]:
            if not params.filters or any(each.matches(emitted) for each in params.filters):
                found.append(self._shown(emitted))
                if len(found) == limit:
                    return self._span() | {"events": found, "cursor": found[-1]["id"]}
        cursor = _cursor(end - 1, 0xFFFFF, 0xFFF, 2**32 - 1)
        return self._span() | {"events": found, "cursor": cursor}

    def _shown(self, emitted: EmittedEvent) -> Json:
        ledger, transaction, operation, _ = emitted.position
        closed = datetime.fromtimestamp(self._state.close_times[ledger - self._state.oldest], UTC)
        return {
            "type": "contract",
            "ledger": ledger,
            "ledgerClosedAt": f"{closed:%Y-%m-%dT%H:%M:%SZ}",
            "contractId": emitted.contract,
            "id": _cursor(*emitted.position),
            "transactionIndex": transaction,
            "operationIndex": operation,
            "inSuccessfulContractCall": True,
            "topic": emitted.topics,
            "value": emitted.value,
            "txHash": emitted.tx_hash,
        }


def _require_limit(limit: int | None, most: int, code: int) -> None:
    if limit and limit > most:
        raise MethodError(code, f"limit must not exceed {most}")


def _details(applied: AppliedTransaction) -> Json:
    return {
        "status": "SUCCESS" if applied.succeeded else "FAILED",
        "applicationOrder": applied.order,
        "feeBump": applied.fee_bump,
        "envelopeXdr": applied.envelope,
        "resultXdr": applied.result,
        "resultMetaXdr": applied.meta,
        "events": {"transactionEventsXdr": [], "contractEventsXdr": applied.events},
        "ledger": applied.ledger,
    }


def _header(sequence: int, close_time: int) -> xdr.LedgerHeader:
    blank = xdr.Hash(bytes(32))
    basic = xdr.StellarValueExt(xdr.StellarValueType.STELLAR_VALUE_BASIC)
    return xdr.LedgerHeader(
        ledger_version=xdr.Uint32(PROTOCOL),
        previous_ledger_hash=blank,
        scp_value=xdr.StellarValue(blank, xdr.TimePoint(xdr.Uint64(close_time)), [], basic),
        tx_set_result_hash=blank,
        bucket_list_hash=blank,
        ledger_seq=xdr.Uint32(sequence),
        total_coins=xdr.Int64(0),
        fee_pool=xdr.Int64(0),
        inflation_seq=xdr.Uint32(0),
        id_pool=xdr.Uint64(0),
        base_fee=xdr.Uint32(MIN_BID),
        base_reserve=xdr.Uint32(BASE_RESERVE),
        max_tx_set_size=xdr.Uint32(1000),
        skip_list=[blank] * 4,
        ext=xdr.LedgerHeaderExt(0),
    )
