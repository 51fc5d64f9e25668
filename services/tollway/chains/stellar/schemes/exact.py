"""The checks of x402's `exact` scheme that need no chain.

A buyer signs only the auth entry, so that is all that is kept: the envelope is anyone's to rewrite.
"""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, Final, Self

from msgspec import Struct
from stellar_sdk import Address, StrKey, scval, xdr
from stellar_sdk.auth import build_authorization_preimage

from tollway.chains.ports import Offer, Refusal, Terms
from tollway.chains.stellar import addresses
from tollway.chains.stellar.keys import is_valid_signature
from tollway.chains.stellar.settings import StellarNetwork
from tollway.messages.calls import Payment

# A stock payload has 1,300; a passkey wallet's a few thousand.
MAX_PAYLOAD_CHARACTERS: Final = 32_768
# An account has at most this many signers.
MAX_SIGNATURES: Final = 20


def refuse(reason: str, detail: str) -> Refusal:
    return Refusal(f"invalid_exact_stellar_payload_{reason}", detail)


class Authorization(Struct, frozen=True, kw_only=True):
    """An auth entry that an address signs for itself."""

    entry: xdr.SorobanAuthorizationEntry
    signer: str
    nonce: int
    # The last ledger in which it works.
    expiration: int
    signature: xdr.SCVal

    @classmethod
    def of(cls, entry: xdr.SorobanAuthorizationEntry) -> Self | None:
        credentials = entry.credentials.address or entry.credentials.address_v2
        if credentials is None:
            return None
        return cls(
            entry=entry,
            signer=Address.from_xdr_sc_address(credentials.address).address,
            nonce=credentials.nonce.int64,
            expiration=credentials.signature_expiration_ledger.uint32,
            signature=credentials.signature,
        )

    @classmethod
    def behind(cls, payment: Payment) -> Self:
        found = cls.of(xdr.SorobanAuthorizationEntry.from_xdr_bytes(payment.authorization))
        if found is None:
            raise ValueError("the payment holds no signed auth entry")
        return found

    @property
    def is_signed(self) -> bool:
        empty = self.signature.vec is not None and not self.signature.vec.sc_vec
        return self.signature.type != xdr.SCValType.SCV_VOID and not empty

    def signed_hash(self, passphrase: str) -> bytes:
        preimage = build_authorization_preimage(self.entry, self.expiration, passphrase)
        return sha256(preimage.to_xdr_bytes()).digest()


def parse(network: StellarNetwork, payload: Mapping[str, Any], terms: Terms) -> Offer:
    text = payload.get("transaction")
    if not isinstance(text, str):
        raise refuse("malformed", "payload.transaction must be an envelope in base64")
    if len(text) > MAX_PAYLOAD_CHARACTERS:
        raise refuse("malformed", f"the transaction is over {MAX_PAYLOAD_CHARACTERS} characters")
    try:
        return _offer(network, xdr.TransactionEnvelope.from_xdr(text), terms)
    except Refusal:
        raise
    except Exception as error:  # The SDK has no one type for bytes that it cannot read.
        raise refuse("malformed", "the transaction is not valid XDR") from error


def _offer(network: StellarNetwork, envelope: xdr.TransactionEnvelope, terms: Terms) -> Offer:
    if envelope.v1 is None:
        raise refuse("malformed", "the envelope must be a plain version 1 transaction")
    transaction, ours = envelope.v1.tx, addresses.ours(network)
    operations = transaction.operations
    invoke = operations[0].body.invoke_host_function_op if len(operations) == 1 else None
    if invoke is None or (call := invoke.host_function.invoke_contract) is None:
        raise refuse("wrong_operation", "the transaction must hold one contract call")
    sources = (transaction.source_account, operations[0].source_account)
    if any(source and addresses.of_source(source) in ours for source in sources):
        raise refuse("unsafe_tx_or_op_source", "a source account is the facilitator's")

    payer, pay_to = _parties(network, call, terms)
    authorization = _sole_authorization(invoke.auth, payer, ours)
    if authorization.entry.root_invocation.function.contract_fn != call:
        raise refuse("simulation_failed", "the auth entry is for another call")
    if transaction.memo.type != xdr.MemoType.MEMO_NONE:
        raise refuse("simulation_failed", "a contract call cannot carry a memo")
    payment = Payment(
        network=network.id,
        identity=f"{payer}:{authorization.nonce}",
        payer=payer,
        pay_to=pay_to,
        amount=terms.amount,
        authorization=authorization.entry.to_xdr_bytes(),
    )
    # A contract judges its own signatures, and only the ledger knows an account's other signers.
    checked = addresses.is_account(payer) and payer in _signers(authorization, network.passphrase)
    return Offer(payment, signature_checked=checked)


def _parties(
    network: StellarNetwork, call: xdr.InvokeContractArgs, terms: Terms
) -> tuple[str, str]:
    contract = Address.from_xdr_sc_address(call.contract_address).address
    if {contract, terms.asset.strip().upper()} != {network.usdc}:
        raise refuse("wrong_asset", f"the asset must be USDC, {network.usdc}")
    if call.function_name.sc_symbol != b"transfer" or len(call.args) != 3:
        raise refuse("wrong_function_name", "the call must be transfer(from, to, amount)")
    payer, pay_to = map(addresses.of_value, call.args[:2])
    if payer is not None and addresses.base(payer) in addresses.ours(network):
        raise refuse("facilitator_is_payer", "the payer is one of the facilitator's accounts")
    if payer is None or payer[0] not in "GC":
        raise refuse("malformed", "the payer must be a G or C address")
    if pay_to is None or pay_to[0] not in "GMC" or pay_to != terms.pay_to.strip().upper():
        raise refuse("wrong_recipient", "the transfer does not go to payTo")
    amount = call.args[2]
    if amount.i128 is None or scval.from_int128(amount) != terms.amount or terms.amount <= 0:
        raise refuse("wrong_amount", f"the transfer must be of {terms.amount}, as a positive i128")
    return payer, pay_to


def _sole_authorization(
    entries: Sequence[xdr.SorobanAuthorizationEntry], payer: str, ours: frozenset[str]
) -> Authorization:
    if not entries:
        raise refuse("no_auth_entries", "the call holds no auth entry")
    found = [authorization for entry in entries if (authorization := Authorization.of(entry))]
    if len(found) < len(entries):
        raise refuse("unsupported_credential_type", "auth entries must have address credentials")
    if any(addresses.base(each.signer) in ours for each in found):
        raise refuse("facilitator_in_auth", "an auth entry names the facilitator")
    if any(entry.root_invocation.sub_invocations for entry in entries):
        raise refuse("has_subinvocations", "an auth entry allows more than the transfer")
    if not any(each.signer == payer and each.is_signed for each in found):
        raise refuse("missing_payer_signature", "the payer has not signed")
    if not all(each.is_signed for each in found):
        raise refuse("unexpected_pending_signatures", "an auth entry is not signed")
    if len(found) > 1:
        raise refuse("malformed", "the call must hold the payer's auth entry and no other")
    return found[0]


def _signers(authorization: Authorization, passphrase: str) -> set[str]:
    """The addresses that signed an account's auth entry. Refuses if any signature is wrong."""
    signatures = scval.to_native(authorization.signature)
    if not isinstance(signatures, list) or len(signatures) > MAX_SIGNATURES:
        raise refuse("simulation_failed", "the signature is not in an account's form")
    digest, signers = authorization.signed_hash(passphrase), set()
    for each in signatures:
        fields = each if isinstance(each, dict) else {}
        key, signature = fields.get("public_key", b""), fields.get("signature", b"")
        if not is_valid_signature(key, digest, signature):
            detail = "the signature is not of this auth entry on this network"
            raise refuse("simulation_failed", detail)
        signers.add(StrKey.encode_ed25519_public_key(key))
    return signers
