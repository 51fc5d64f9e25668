"""Envelopes: building, pricing and hashing them."""

from hashlib import sha256
from typing import Final

import stellar_sdk as sdk
from msgspec import Struct
from stellar_sdk import FeeBumpTransactionEnvelope, TimeBounds, TransactionEnvelope, xdr

MIN_BID: Final = 100
# A queued transaction gives way only to a bid this many times its own.
BUMP_FACTOR: Final = 10
BASE_RESERVE: Final = 5_000_000

_VERSION_0: Final = xdr.EnvelopeType.ENVELOPE_TYPE_TX_V0.to_xdr_bytes()
_FEE_BUMP: Final = xdr.EnvelopeType.ENVELOPE_TYPE_TX_FEE_BUMP.to_xdr_bytes()
_MUXED: Final = xdr.CryptoKeyType.KEY_TYPE_MUXED_ED25519.to_xdr_bytes()


class Invocation(Struct, frozen=True, kw_only=True):
    """One contract call, with what authorizes it."""

    call: xdr.InvokeContractArgs
    auth: tuple[xdr.SorobanAuthorizationEntry, ...] = ()
    # The operation's own source, which must then sign the envelope too.
    source: str | None = None

    @property
    def host_function(self) -> xdr.HostFunction:
        kind = xdr.HostFunctionType.HOST_FUNCTION_TYPE_INVOKE_CONTRACT
        return xdr.HostFunction(kind, invoke_contract=self.call)


def build(
    invocation: Invocation,
    passphrase: str,
    *,
    source: str,
    sequence: int = 0,
    bid: int = MIN_BID,
    resources: xdr.SorobanTransactionData | None = None,
    bounds: TimeBounds | None = None,
) -> TransactionEnvelope:
    operation = sdk.InvokeHostFunction(invocation.host_function, invocation.auth, invocation.source)
    transaction = sdk.Transaction(
        source,
        sequence,
        bid + (resources.resource_fee.int64 if resources else 0),
        [operation],
        preconditions=sdk.Preconditions(time_bounds=bounds),
        soroban_data=resources,
    )
    return TransactionEnvelope(transaction, passphrase)


def build_fee_bump(raw: bytes, passphrase: str, payer: str, bid: int) -> FeeBumpTransactionEnvelope:
    """An unsigned fee bump of a signed transaction, or of the one inside an earlier bump."""
    signed = without_fee_bump(xdr.TransactionEnvelope.from_xdr_bytes(raw))
    inner = TransactionEnvelope.from_xdr_object(signed, passphrase)
    return sdk.TransactionBuilder.build_fee_bump_transaction(payer, bid, inner, passphrase)


def without_fee_bump(envelope: xdr.TransactionEnvelope) -> xdr.TransactionEnvelope:
    return xdr.TransactionEnvelope(xdr.EnvelopeType.ENVELOPE_TYPE_TX, v1=inner_of(envelope))


def inner_of(envelope: xdr.TransactionEnvelope) -> xdr.TransactionV1Envelope | None:
    return envelope.fee_bump.tx.inner_tx.v1 if envelope.fee_bump else envelope.v1


def has_muxed_source(envelope: xdr.TransactionEnvelope, operation: int) -> bool:
    """Whether that operation acts for an M address: its own source, or else its transaction's."""
    signed = inner_of(envelope)
    # The source of a version 0 transaction is a bare key, but its operations' need not be.
    if (any_version := signed or envelope.v0) is None:
        raise ValueError("an envelope with no transaction")
    source = any_version.tx.operations[operation].source_account
    source = source or (signed.tx.source_account if signed else None)
    return source is not None and source.med25519 is not None


def inner_hash(raw: bytes, passphrase: str) -> str | None:
    """The hash of the transaction inside a fee bump. None for any other envelope."""
    if not raw.startswith(_FEE_BUMP):
        return None
    return hash_of(without_fee_bump(xdr.TransactionEnvelope.from_xdr_bytes(raw)), passphrase).hex()


def source_and_sequence(raw: bytes) -> tuple[bytes, int]:
    """An envelope's source key and sequence number, read without decoding what a stranger wrote."""

    def after_account(start: int) -> int:
        return start + (44 if raw.startswith(_MUXED, start) else 36)

    if raw.startswith(_FEE_BUMP):
        # Past the payer, the fee and the inner envelope's type.
        end = after_account(after_account(4) + 12)
    else:
        # In version 0 the envelope's type stands where a key's type would.
        end = after_account(0 if raw.startswith(_VERSION_0) else 4)
    return raw[end - 32 : end], int.from_bytes(raw[end + 4 : end + 12], signed=True)


def hash_of(envelope: xdr.TransactionEnvelope, passphrase: str) -> bytes:
    signed = envelope.fee_bump or envelope.v1
    if signed is None:
        raise ValueError("a version 0 envelope")
    network_id = sdk.Network(passphrase).network_id()
    return sha256(network_id + envelope.type.to_xdr_bytes() + signed.tx.to_xdr_bytes()).digest()


def reserve(sub_entries: int) -> int:
    """The stroops that an account with this many sub-entries must keep."""
    return (2 + sub_entries) * BASE_RESERVE


def spendable(account: xdr.AccountEntry) -> int:
    """The stroops that are neither reserve nor on offer in the exchange."""
    first = account.ext.v1
    second = first.ext.v2 if first else None
    sponsorships = second.num_sponsoring.uint32 - second.num_sponsored.uint32 if second else 0
    on_offer = first.liabilities.selling.int64 if first else 0
    kept = reserve(account.num_sub_entries.uint32 + sponsorships) + on_offer
    return max(0, account.balance.int64 - kept)


def describe(result: xdr.TransactionResult) -> str:
    bumped = result.result.inner_result_pair
    outcome = bumped.result.result if bumped else result.result
    for operation in outcome.results or ():
        if operation.tr and operation.tr.invoke_host_function_result:
            return operation.tr.invoke_host_function_result.code.name
    return outcome.code.name
