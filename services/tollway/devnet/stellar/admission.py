"""What a validator checks before it takes a transaction, and again before it applies it."""

from collections.abc import Sequence
from typing import Final, Self

from msgspec import Struct
from stellar_sdk import StrKey, xdr

from tollway.chains.stellar import addresses
from tollway.chains.stellar.keys import is_valid_signature
from tollway.chains.stellar.transactions import MIN_BID, hash_of, inner_of, without_fee_bump
from tollway.devnet.stellar.operations import spendable
from tollway.devnet.stellar.store import Changes

MAX_TRANSACTION_BYTES: Final = 132_096

Code = xdr.TransactionResultCode


class Submission(Struct, frozen=True, kw_only=True):
    text: str
    hash: bytes
    inner_hash: bytes
    inner: xdr.TransactionV1Envelope
    bump: xdr.FeeBumpTransactionEnvelope | None
    source: str

    @classmethod
    def decode(cls, text: str, passphrase: str) -> Self:
        envelope = xdr.TransactionEnvelope.from_xdr(text)
        if (inner := inner_of(envelope)) is None:
            raise ValueError("a version 0 envelope")
        inner_hash = hash_of(without_fee_bump(envelope), passphrase)
        return cls(
            text=text,
            hash=hash_of(envelope, passphrase) if envelope.fee_bump else inner_hash,
            inner_hash=inner_hash,
            inner=inner,
            bump=envelope.fee_bump,
            source=addresses.of_source(inner.tx.source_account),
        )

    @property
    def sequence(self) -> int:
        return self.inner.tx.seq_num.sequence_number.int64

    @property
    def fee_source(self) -> str:
        return addresses.of_source(self.bump.tx.fee_source) if self.bump else self.source

    @property
    def fee(self) -> int:
        return self.bump.tx.fee.int64 if self.bump else self.inner.tx.fee.uint32

    @property
    def resource_fee(self) -> int:
        resources = self.inner.tx.ext.soroban_data
        return resources.resource_fee.int64 if resources else 0

    @property
    def operation_count(self) -> int:
        return len(self.inner.tx.operations) + bool(self.bump)

    @property
    def bid(self) -> int:
        return (self.fee - self.resource_fee) // max(self.operation_count, 1)

    def source_of(self, operation: xdr.Operation) -> str:
        own = operation.source_account
        return addresses.of_source(own) if own else self.source


def rejection(submission: Submission, state: Changes, close_time: int) -> Code | None:
    """The code that rejects the transaction now, or None. Signatures are checked apart, once."""
    transaction = submission.inner.tx
    calls = [op for op in transaction.operations if op.body.invoke_host_function_op]
    if not transaction.operations:
        return Code.txMISSING_OPERATION
    if bool(calls) != bool(transaction.ext.soroban_data) or (calls and transaction.operations[1:]):
        return Code.txMALFORMED
    if calls and (
        transaction.memo.type != xdr.MemoType.MEMO_NONE
        or not 0 <= submission.resource_fee <= submission.fee
        or len(submission.text) * 3 // 4 > MAX_TRANSACTION_BYTES
    ):
        return Code.txSOROBAN_INVALID
    if untimely := _untimely(transaction.cond, state.ledger, close_time):
        return untimely
    if submission.bid < MIN_BID:
        return Code.txINSUFFICIENT_FEE
    source, payer = state.account(submission.source), state.account(submission.fee_source)
    if source is None or payer is None:
        return Code.txNO_ACCOUNT
    if submission.sequence != source.seq_num.sequence_number.int64 + 1:
        return Code.txBAD_SEQ
    return Code.txINSUFFICIENT_BALANCE if spendable(payer) < submission.fee else None


def _untimely(conditions: xdr.Preconditions, ledger: int, close_time: int) -> Code | None:
    more = conditions.v2
    if more and (more.min_seq_num or more.extra_signers or more.min_seq_age.duration.uint64):
        return Code.txNOT_SUPPORTED
    if times := more.time_bounds if more else conditions.time_bounds:
        if close_time < times.min_time.time_point.uint64:
            return Code.txTOO_EARLY
        if 0 < times.max_time.time_point.uint64 < close_time:
            return Code.txTOO_LATE
    if more and (ledgers := more.ledger_bounds):
        if ledger < ledgers.min_ledger.uint32:
            return Code.txTOO_EARLY
        if 0 < ledgers.max_ledger.uint32 <= ledger:
            return Code.txTOO_LATE
    return None


def signature_rejection(submission: Submission) -> Code | None:
    signers = {submission.source, *map(submission.source_of, submission.inner.tx.operations)}
    if submission.bump and (
        code := _unsigned(submission.hash, {submission.fee_source}, submission.bump.signatures)
    ):
        return code
    return _unsigned(submission.inner_hash, signers, submission.inner.signatures)


def _unsigned(
    digest: bytes, signers: set[str], signatures: Sequence[xdr.DecoratedSignature]
) -> Code | None:
    for key in map(StrKey.decode_ed25519_public_key, signers):
        hinted = (s.signature.signature for s in signatures if s.hint.signature_hint == key[-4:])
        if not any(is_valid_signature(key, digest, signature) for signature in hinted):
            return Code.txBAD_AUTH
    return Code.txBAD_AUTH_EXTRA if len(signatures) > len(signers) else None
