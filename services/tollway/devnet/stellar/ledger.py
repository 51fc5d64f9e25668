"""The chain itself: a queue of transactions, and the ledgers that apply them."""

from collections import deque
from collections.abc import Callable, Sequence
from copy import copy
from typing import Final, Self

from msgspec import Struct
from msgspec.structs import replace
from stellar_sdk import Keypair, Network, xdr

from tollway.chains.families import known_networks
from tollway.chains.stellar.events import contract_of
from tollway.chains.stellar.transactions import BUMP_FACTOR, MIN_BID
from tollway.devnet.stellar.admission import Code, Submission, rejection, signature_rejection
from tollway.devnet.stellar.cctp import Cctp
from tollway.devnet.stellar.host import Host
from tollway.devnet.stellar.operations import Operations, resource_fee
from tollway.devnet.stellar.store import Changes, StoredEntry
from tollway.devnet.stellar.usdc import Token

FIRST_LEDGER: Final = 1_000
RETENTION_LEDGERS: Final = 120_960
# A transaction that has waited this many ledgers is dropped from the queue.
QUEUE_LEDGERS: Final = 4
ROOT_FUNDS: Final = 10**17
# The entries of this many earlier ledgers are kept, to show what a lagging node would.
PAST_LEDGERS: Final = 6


class AppliedTransaction(Struct, frozen=True, kw_only=True):
    ledger: int
    order: int
    close_time: int
    succeeded: bool
    fee_bump: bool
    envelope: str
    result: str
    meta: str
    # One list per operation.
    events: list[list[str]]


class EmittedEvent(Struct, frozen=True, kw_only=True):
    # Ledger, transaction, operation, event.
    position: tuple[int, int, int, int]
    tx_hash: str
    contract: str
    topics: list[str]
    value: str


class State(Struct, kw_only=True):
    """The part of the chain that is saved at a stop: all but the queue."""

    latest: int
    # Of the ledgers that are still served, up to the latest.
    close_times: list[int]
    entries: dict[str, StoredEntry] = {}
    # A bumped transaction stands under both of its hashes.
    transactions: dict[str, AppliedTransaction] = {}
    events: list[EmittedEvent] = []

    @property
    def oldest(self) -> int:
        return self.latest - len(self.close_times) + 1


def root_key(passphrase: str) -> Keypair:
    """The first account's key. As on every Stellar network, its seed is the network's id."""
    return Keypair.from_raw_ed25519_seed(Network(passphrase).network_id())


class Ledger:
    def __init__(
        self,
        network: str,
        peers: Sequence[str],
        attesters: Sequence[str],
        now: Callable[[], float],
        state: State | None = None,
    ) -> None:
        table = known_networks()[network]
        self.passphrase: str = table["passphrase"]
        self.token = Token(table["usdcIssuer"], self.passphrase)
        self.cctp = Cctp(network, self.token, peers, attesters)
        self.operations = Operations(self.token, self.cctp)
        # What a place in a ledger costs. Above the minimum, it stands for congestion.
        self.going_bid = MIN_BID
        self.retention = RETENTION_LEDGERS
        self.state = state or State(latest=FIRST_LEDGER, close_times=[int(now())])
        self._now = now
        self._queue: dict[str, tuple[Submission, int]] = {}
        self._past: deque[dict[str, StoredEntry]] = deque(maxlen=PAST_LEDGERS)
        if state is None:
            # No one here has the real issuer's key, so the root account starts with the USDC too.
            root, changes = root_key(self.passphrase).public_key, self.changes()
            changes.create_account(root, ROOT_FUNDS, sub_entries=1)
            changes.create_trustline(root, self.token.asset, ROOT_FUNDS)
            changes.commit()

    def changes(self, ahead: int = 0) -> Changes:
        return Changes(self.state.entries, self.state.latest + ahead)

    def behind(self, ledgers: int) -> Self:
        """A copy of the chain from at most that many ledgers ago. It applies no transaction."""
        earlier, state = copy(self), self.state
        earlier._queue = {}
        if ledgers := min(ledgers, len(self._past), len(state.close_times) - 1):
            earlier.state = replace(
                state,
                latest=state.latest - ledgers,
                close_times=state.close_times[:-ledgers],
                entries=self._past[-ledgers],
            )
        return earlier

    def submit(self, submission: Submission) -> str | Code:
        """Queues a transaction. Returns the status of `sendTransaction`, or a rejection's code."""
        queued, _ = self._queue.get(submission.source, (None, 0))
        if queued and queued.hash == submission.hash:
            return "DUPLICATE"
        if queued and not (submission.bump and submission.sequence == queued.sequence):
            return "TRY_AGAIN_LATER"
        if queued and submission.bid < BUMP_FACTOR * queued.bid:
            return Code.txINSUFFICIENT_FEE
        code = rejection(submission, self.changes(ahead=1), self.state.close_times[-1])
        if code := code or signature_rejection(submission):
            return code
        self._queue[submission.source] = submission, self.state.latest
        return "PENDING"

    def close(self) -> None:
        state = self.state
        self._past.append(dict(state.entries))
        state.latest += 1
        state.close_times.append(max(int(self._now()), state.close_times[-1]))
        del state.close_times[: -self.retention]
        queue, self._queue, order = self._queue, {}, 0
        for source, (submission, since) in queue.items():
            if rejection(submission, self.changes(), state.close_times[-1]):
                continue
            if submission.bid >= self.going_bid:
                order += 1
                self._apply(submission, order)
            elif state.latest - since < QUEUE_LEDGERS:
                self._queue[source] = submission, since

    def _apply(self, submission: Submission, order: int) -> None:
        transaction, fee = submission.inner.tx, self._charge(submission)
        changes, succeeded, returned = self.changes(), True, None
        results, events = [], []
        for operation in transaction.operations:
            call = operation.body.invoke_host_function_op
            source = submission.source_of(operation)
            host = Host(changes, self.passphrase, source, call.auth if call else ())
            done, result, returned = self.operations.apply(
                host, operation.body, transaction.ext.soroban_data
            )
            succeeded &= done
            results.append(result)
            events.append(host.events)
        changed = changes.of_trustlines()
        if succeeded:
            changes.commit()
        else:
            events = []
        applied = AppliedTransaction(
            ledger=self.state.latest,
            order=order,
            close_time=self.state.close_times[-1],
            succeeded=succeeded,
            fee_bump=bool(submission.bump),
            envelope=submission.text,
            result=_result(submission, fee, succeeded, results).to_xdr(),
            meta=_meta(events, changed, returned).to_xdr(),
            events=[[event.to_xdr() for event in emitted] for emitted in events],
        )
        for name in (submission.hash, submission.inner_hash):
            self.state.transactions[name.hex()] = applied
        self.state.events += [
            EmittedEvent(
                position=(applied.ledger, order, operation_number, number),
                tx_hash=submission.hash.hex(),
                contract=contract_of(event),
                topics=[topic.to_xdr() for topic in body.topics],
                value=body.data.to_xdr(),
            )
            for operation_number, emitted in enumerate(events)
            for number, event in enumerate(emitted)
            if (body := event.body.v0)
        ]

    def _charge(self, submission: Submission) -> int:
        """Takes the fee and the sequence number, which even a failure spends. Returns the fee."""
        fee = self.going_bid * submission.operation_count
        if call := submission.inner.tx.operations[0].body.invoke_host_function_op:
            fee += min(submission.resource_fee, resource_fee(call.host_function.invoke_contract))
        changes = self.changes()
        if payer := changes.account(submission.fee_source):
            payer.balance.int64 -= fee
            changes.put_account(payer)
        if source := changes.account(submission.source):
            source.seq_num = submission.inner.tx.seq_num
            source.ext = _sequence_extension(source, self.state.latest, self.state.close_times[-1])
            changes.put_account(source)
        changes.commit()
        return fee


def _sequence_extension(
    account: xdr.AccountEntry, ledger: int, close_time: int
) -> xdr.AccountEntryExt:
    """The account's extension, with a record of when the sequence number was last set."""
    when = xdr.AccountEntryExtensionV3(
        xdr.ExtensionPoint(0), xdr.Uint32(ledger), xdr.TimePoint(xdr.Uint64(close_time))
    )
    none = xdr.Liabilities(xdr.Int64(0), xdr.Int64(0))
    first = account.ext.v1 or xdr.AccountEntryExtensionV1(none, xdr.AccountEntryExtensionV1Ext(0))
    second = first.ext.v2 or xdr.AccountEntryExtensionV2(
        xdr.Uint32(0), xdr.Uint32(0), [], xdr.AccountEntryExtensionV2Ext(0)
    )
    second.ext = xdr.AccountEntryExtensionV2Ext(3, when)
    first.ext = xdr.AccountEntryExtensionV1Ext(2, second)
    return xdr.AccountEntryExt(1, first)


def _result(
    submission: Submission, fee: int, succeeded: bool, results: list[xdr.OperationResult]
) -> xdr.TransactionResult:
    code = Code.txSUCCESS if succeeded else Code.txFAILED
    outcome = xdr.TransactionResultResult(code, results=results)
    if submission.bump:
        inner = xdr.InnerTransactionResult(
            xdr.Int64(0),
            xdr.InnerTransactionResultResult(code, results),
            xdr.InnerTransactionResultExt(0),
        )
        outcome = xdr.TransactionResultResult(
            Code.txFEE_BUMP_INNER_SUCCESS if succeeded else Code.txFEE_BUMP_INNER_FAILED,
            xdr.InnerTransactionResultPair(xdr.Hash(submission.inner_hash), inner),
        )
    return xdr.TransactionResult(xdr.Int64(fee), outcome, xdr.TransactionResultExt(0))


def _meta(
    events: list[list[xdr.ContractEvent]],
    changed: list[xdr.LedgerEntryChange],
    returned: xdr.SCVal | None,
) -> xdr.TransactionMeta:
    """A transaction's meta. It lists only changes of trustlines, all under the first operation."""
    plain, unchanged = xdr.ExtensionPoint(0), xdr.LedgerEntryChanges([])
    operations = [
        xdr.OperationMetaV2(plain, xdr.LedgerEntryChanges([] if number else changed), emitted)
        for number, emitted in enumerate(events)
    ]
    soroban = None
    if returned:
        soroban = xdr.SorobanTransactionMetaV2(xdr.SorobanTransactionMetaExt(0), returned)
    body = xdr.TransactionMetaV4(plain, unchanged, operations, unchanged, soroban, [], [])
    return xdr.TransactionMeta(4, v4=body)
