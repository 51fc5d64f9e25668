"""Whether the ledger, the journal and the chains agree. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Final

from msgspec import Struct
from msgspec.structs import asdict

from tollway.chains.network import Network
from tollway.messages.calls import Proof
from tollway.messages.steps import Step, effect_key
from tollway.operations.audit.report import Books, Difference, DifferenceKind
from tollway.saga import postings
from tollway.saga.postings import IN_TREASURY, Account, Posting
from tollway.saga.records import CHANNEL_CLAIM, Payout, Purpose, Saga, Settlement
from tollway.store.audits import (
    AuditedBooks,
    Evidence,
    LedgerRow,
    StoredProof,
    UnauditedRow,
    VerifiedPosting,
)
from tollway.store.rosters import TreasuryRow, listed_as

_CAME: Final = {
    "opening": [Account.OPENING],
    "pulled": [Account.BUYERS],
    "unattributed": [Account.STRANGERS],
}
_WENT: Final = {
    "delivered": [Account.DELIVERED],
    "refunded": [Account.REFUNDED],
    "fees": [Account.FEES, Account.BRIDGE_FEES],
    "owed": [Account.OWED],
    "inFlight": [Account.IN_FLIGHT],
    "operator": [
        Account.OPERATOR,
        Account.UNATTRIBUTED,
        Account.WITHDRAWN,
        Account.STOLEN,
        Account.LOST_ADVANCES,
    ],
}


class ExpectedEffect(Struct, frozen=True):
    """A pull, transfer, burn, mint or refund that a saga records as final."""

    saga: Saga
    step: Step
    network: str
    tx_hash: str
    amount: int
    # The change in the treasury's balance. At zero the treasury's history cannot show it.
    moved: int

    @property
    def key(self) -> str:
        return effect_key(self.saga.id, self.step)


class ChainView(Struct, frozen=True, kw_only=True):
    """What this run knows of the chains."""

    networks: Mapping[str, Network]
    # By network that could be read: its node must show every effect proven before this time.
    reaches: Mapping[str, datetime]
    # By effect key: what the chain answered when asked for the proof.
    answers: Mapping[str, Proof | None]


class Verdict(Struct, kw_only=True):
    differences: list[Difference] = []
    pending: bool = False
    passed: list[VerifiedPosting] = []
    proofs: dict[str, StoredProof] = {}


def expected_effects(saga: Saga) -> Iterator[ExpectedEffect]:
    network, amount = saga.network, saga.amount
    if isinstance(saga, Settlement):
        if saga.pulled_at and saga.pull_tx:
            moved = 0 if saga.direct or saga.protocol == CHANNEL_CLAIM else amount
            yield ExpectedEffect(saga, Step.PULL, network, saga.pull_tx, amount, moved)
        if saga.refund_tx:
            yield ExpectedEffect(saga, Step.REFUND, network, saga.refund_tx, amount, -amount)
        return
    if saga.departure:
        step = Step.BURN if saga.bridged else Step.TRANSFER
        yield ExpectedEffect(saga, step, network, saga.departure.tx_hash, amount, -amount)
    if arrival := saga.arrival:
        yield ExpectedEffect(
            saga, Step.MINT, saga.seller_network, arrival.tx_hash, arrival.amount, 0
        )


def judge(reference: str, evidence: Evidence, view: ChainView) -> Verdict:
    if reference in evidence.unreadable:
        return Verdict(pending=True)
    rows = evidence.rows.get(reference, {})
    if saga := evidence.sagas.get(reference):
        return _judge_saga(saga, rows, evidence, view)

    expected: list[Posting] = []
    stray, network = evidence.strays.get(reference), view.networks.get(reference.split("/")[0])
    if network and stray:
        expected = postings.stray_postings(stray, network.decimals)
    elif network:
        expected = [
            posting
            for treasury in (*evidence.treasuries.values(), *evidence.later_treasuries)
            for posting in treasury.opening_postings(network.decimals)
            if posting.reference == reference
        ]
    if differences := list(_compare(reference, expected, rows, may_lag=False)):
        return Verdict(differences=differences)
    event_id = stray.event_id if stray else None
    return Verdict(
        passed=[VerifiedPosting(rows[posting.kind], posting, event_id) for posting in expected]
    )


def _judge_saga(
    saga: Saga, rows: Mapping[str, LedgerRow], evidence: Evidence, view: ChainView
) -> Verdict:
    def unproven(network: str, detail: str) -> Difference:
        return Difference(DifferenceKind.EFFECT_UNPROVEN, network, saga.id, detail)

    expected = postings.postings_of(saga)
    may_lag = saga.id in evidence.queued or saga.step is Step.RECORD
    verdict = Verdict(
        differences=list(_compare(saga.id, expected, rows, may_lag=may_lag)),
        pending=any(posting.kind not in rows for posting in expected),
    )
    proofs: dict[str, StoredProof] = {}
    events: dict[tuple[str | None, int], str] = {}
    for effect in expected_effects(saga):
        proven = evidence.proofs.get(effect.key)
        confirmed = _confirm(effect, proven, view)
        if isinstance(confirmed, str):
            detail = f"its {effect.step} of {effect.amount} in {effect.tx_hash}: {confirmed}"
            verdict.differences.append(unproven(effect.network, detail))
        elif confirmed and proven:
            proofs[effect.key] = proven
            if effect.moved:
                ids = proven.movements or {effect.moved: proven.proof.event_id}
                events |= {(effect.tx_hash, change): id for change, id in ids.items()}
        else:
            verdict.pending = True

    for step in Step:
        key = effect_key(saga.id, step)
        if key in evidence.proofs and all(effect.key != key for effect in expected_effects(saga)):
            # The coordinator has yet to hear of it, unless the saga has gone another way.
            if step is not saga.step and saga.due_at is None:
                detail = f"its {step} is proven in {evidence.proofs[key].proof.tx_hash}, "
                detail += f"and it is {saga.state} without it"
                verdict.differences.append(unproven(saga.network, detail))
            verdict.pending = True

    if not (verdict.differences or verdict.pending):
        verdict.proofs = proofs
        verdict.passed = [
            VerifiedPosting(rows[p.kind], p, events.get((p.tx_hash, postings.treasury_change(p))))
            for p in expected
        ]
    return verdict


def _confirm(effect: ExpectedEffect, proven: StoredProof | None, view: ChainView) -> bool | str:
    """Returns True if the chain confirms the effect, False if it is too soon, or else the fault."""
    reach = view.reaches.get(effect.network)
    if proven is None:
        # The audit stores a lost proof of a pull or mint itself, if the chain gives one.
        asking = effect.moved >= 0 and view.answers.get(effect.key, True)
        return False if asking else "the journal has no proof of it"
    if (proven.proof.tx_hash, proven.proof.amount) != (effect.tx_hash, effect.amount):
        return f"the journal's proof is of {proven.proof.amount} in {proven.proof.tx_hash}"
    if proven.audited:
        return True
    is_move = isinstance(effect.saga, Payout) and effect.saga.purpose is Purpose.MOVE
    # A move is confirmed by two histories, which are read one after the other.
    if effect.moved and proven.moved is not None and (not is_move or len(proven.movements) > 1):
        return proven.moved == effect.moved or f"the treasury moved by {proven.moved}"
    if answer := view.answers.get(effect.key):
        return answer == proven.proof or f"the chain shows {answer.amount} in {answer.event_id}"
    unasked = not effect.moved and effect.key not in view.answers
    if reach is None or unasked or proven.proven_at >= reach:
        return False
    return "the chain does not show it"


def _compare(
    reference: str, expected: Sequence[Posting], rows: Mapping[str, LedgerRow], *, may_lag: bool
) -> Iterator[Difference]:
    def difference(kind: DifferenceKind, network: str, detail: str) -> Difference:
        return Difference(kind, network, reference, detail, in_ledger=True)

    for posting in expected:
        if (row := rows.get(posting.kind)) is None:
            if not may_lag:
                detail = f"the ledger lacks its {posting.kind} of {posting.amount}"
                yield difference(DifferenceKind.POSTING_MISSING, posting.network, detail)
        elif wrong := [
            f"{name} is {row.fields[name]}, not {value}"
            for name, value in asdict(posting).items()
            if row.fields[name] != value
        ]:
            detail = f"row {row.id}, its {posting.kind}: {'; '.join(wrong)}"
            yield difference(DifferenceKind.POSTING_ALTERED, posting.network, detail)
    for kind in sorted(rows.keys() - {posting.kind for posting in expected}):
        fields = rows[kind].fields
        detail = f"row {fields['id']}, a {kind} of {fields['amount']}, has no cause in the journal"
        yield difference(DifferenceKind.POSTING_UNEXPECTED, str(fields["network"]), detail)


def tampering(suspect: UnauditedRow) -> Difference:
    """Returns the difference for a row that changed or vanished after an audit passed it."""
    kind = DifferenceKind.POSTING_ALTERED if suspect.present else DifferenceKind.POSTING_MISSING
    what = "has changed" if suspect.present else "was deleted"
    detail = f"row {suspect.id}, its {suspect.kind}, {what} since an audit passed it"
    return Difference(kind, suspect.network, suspect.reference, detail, True)


def close_books(network: Network, audited: AuditedBooks) -> tuple[Books | None, list[Difference]]:
    def difference(kind: DifferenceKind, detail: str) -> Difference:
        return Difference(kind, network.id, network.treasury, detail)

    def total(*accounts: Account) -> int:
        return sum(audited.balances.get(account, 0) for account in accounts)

    if audited.treasury is None:
        return None, [
            difference(DifferenceKind.TREASURY_UNOPENED, "no burner has read its opening balance")
        ]
    came = {term: -total(*accounts) for term, accounts in _CAME.items()}
    went = {term: total(*accounts) for term, accounts in _WENT.items()}
    treasuries = [audited.treasury, *audited.later_treasuries]
    opening = sum(treasury.opening_balance for treasury in treasuries)
    held, by_history = total(*IN_TREASURY), opening + sum(each.moved for each in treasuries)

    differences = [found for each in treasuries for found in _faults_of(network, each)]
    lost = (treasury for treasury in treasuries if treasury.is_given_up)
    given_up = sum(each.balance + audited.unswept.get(each.address.lower(), 0) for each in lost)
    unowed = total(Account.OPERATOR, Account.UNATTRIBUTED, Account.FEES, Account.LOST_ADVANCES)
    if (own := unowed - given_up) < 0:
        detail = f"{-own} of what merchants are owed was spent by the operator: pay it back in"
        differences.append(difference(DifferenceKind.TREASURY_SHORT, detail))
    unbooked = audited.unbooked + opening - came["opening"]
    if sum(came.values()) != sum(went.values()) or held + unbooked != by_history:
        detail = f"{sum(came.values())} came and {sum(went.values())} went; the ledger holds {held}"
        detail += f" and {unbooked} is unbooked, but the movements make {by_history}"
        differences.append(difference(DifferenceKind.BOOKS_OPEN, detail))
    books = Books(
        decimals=network.decimals,
        came={term: str(amount) for term, amount in came.items()},
        went={term: str(amount) for term, amount in went.items()},
        held=str(held),
        unbooked=str(unbooked),
        unswept=str(total(Account.IN_CHANNELS)),
        balance=str(sum(treasury.balance for treasury in treasuries)),
        treasuries={
            listed_as(network, each.address) or each.address: str(each.balance)
            for each in treasuries
        },
    )
    return books, differences


def _faults_of(network: Network, treasury: TreasuryRow) -> Iterator[Difference]:
    """Yields what is wrong with one treasury by itself, unless the settings have dropped it."""
    if (address := listed_as(network, treasury.address)) is None:
        return
    if treasury.unknown:
        detail = f"the journal lacks {len(treasury.unknown)} of its transactions, first "
        detail += f"{treasury.unknown[0]}: run `tollway treasury status`"
        yield Difference(DifferenceKind.TREASURY_HALTED, network.id, address, detail)
    if surplus := treasury.surplus:
        kind = DifferenceKind.TREASURY_OVER if surplus > 0 else DifferenceKind.TREASURY_SHORT
        detail = f"it holds {treasury.balance}, its opening balance and movements make "
        detail += f"{treasury.balance - surplus}: {surplus:+}"
        yield Difference(kind, network.id, address, detail)
