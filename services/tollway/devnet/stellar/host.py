"""What Soroban's host does for a contract: arguments, authorization, events and errors."""

import secrets
from collections.abc import Sequence
from typing import Any, Final

from stellar_sdk import Address, Keypair, StrKey, scval, xdr
from stellar_sdk.exceptions import BadSignatureError

from tollway.chains.stellar import addresses, entries
from tollway.chains.stellar.calls import sole_invocation
from tollway.chains.stellar.schemes.exact import Authorization
from tollway.devnet.stellar.store import Changes

# The public network's bounds on an entry's life, in ledgers.
MAX_TTL: Final = 3_110_400
MIN_TEMPORARY_TTL: Final = 17_280

Credentials = xdr.SorobanCredentialsType


class HostError(Exception):
    def __init__(self, kind: str, code: str | int) -> None:
        super().__init__(f"HostError: Error({kind}, {f'#{code}' if kind == 'Contract' else code})")
        self.code = code


def require(condition: object, contract_error: int) -> None:
    if not condition:
        raise HostError("Contract", contract_error)


def arguments(values: Sequence[xdr.SCVal], kinds: str) -> list[Any]:
    """A call's arguments as Python values of the named kinds. Only a `recipient` may be muxed."""
    if len(values) != len(kinds.split()):
        raise HostError("WasmVm", "UnexpectedSize")
    return [_argument(value, kind) for value, kind in zip(values, kinds.split(), strict=True)]


def _argument(value: xdr.SCVal, kind: str) -> Any:
    match kind:
        case "address" | "recipient":
            address = addresses.of_value(value)
            if address and address[0] in ("GC" if kind == "address" else "GCM"):
                return address
        case "bytes32":
            if value.bytes and len(value.bytes.sc_bytes) == 32:
                return value.bytes.sc_bytes
        case _ if value.type.name == f"SCV_{kind.upper()}":
            return scval.to_native(value)
    raise HostError("Value", "UnexpectedType")


def event(contract: str | None, topics: Sequence[xdr.SCVal], data: xdr.SCVal) -> xdr.ContractEvent:
    """A contract's event or, without a contract, a diagnostic event of the host."""
    kinds = xdr.ContractEventType
    return xdr.ContractEvent(
        xdr.ExtensionPoint(0),
        xdr.ContractID(xdr.Hash(StrKey.decode_contract(contract))) if contract else None,
        kinds.CONTRACT if contract else kinds.DIAGNOSTIC,
        xdr.ContractEventBody(0, xdr.ContractEventV0(list(topics), data)),
    )


def unsigned_credentials(kind: Credentials, address: str, nonce: int) -> xdr.SorobanCredentials:
    blank = xdr.SorobanAddressCredentials(
        Address(address).to_xdr_sc_address(), xdr.Int64(nonce), xdr.Uint32(0), scval.to_void()
    )
    if kind == Credentials.SOROBAN_CREDENTIALS_ADDRESS:
        return xdr.SorobanCredentials(kind, address=blank)
    return xdr.SorobanCredentials(kind, address_v2=blank)


class Host:
    """Runs one operation. With `record`, it makes up the auth entries that the call needs."""

    def __init__(
        self,
        changes: Changes,
        passphrase: str,
        source: str,
        auth: Sequence[xdr.SorobanAuthorizationEntry] = (),
        record: xdr.SorobanCredentialsType | None = None,
    ) -> None:
        self.changes = changes
        self.source = source
        self.events: list[xdr.ContractEvent] = []
        self.recorded: list[xdr.SorobanAuthorizationEntry] = []
        self._passphrase = passphrase
        self._auth = auth
        self._record = record

    def emit(self, contract: str, name: str, topics: Sequence[xdr.SCVal], data: xdr.SCVal) -> None:
        self.events.append(event(contract, [scval.to_symbol(name), *topics], data))

    def require_auth(self, address: str, call: xdr.InvokeContractArgs) -> None:
        if self._record is not None:
            credentials = self._unsigned(address, self._record)
            self.recorded.append(xdr.SorobanAuthorizationEntry(credentials, sole_invocation(call)))
            return
        for entry in self._auth:
            if entry.root_invocation.function.contract_fn != call:
                continue
            if entry.credentials.type == Credentials.SOROBAN_CREDENTIALS_SOURCE_ACCOUNT:
                if address == self.source:
                    return
            elif (signed := Authorization.of(entry)) and signed.signer == address:
                self._authenticate(signed)
                self._spend_nonce(address, signed.nonce, signed.expiration)
                return
        raise HostError("Auth", "InvalidAction")

    def _unsigned(self, address: str, kind: xdr.SorobanCredentialsType) -> xdr.SorobanCredentials:
        if address == self.source:
            return xdr.SorobanCredentials(Credentials.SOROBAN_CREDENTIALS_SOURCE_ACCOUNT)
        if addresses.is_account(address):
            self.changes.account(address)  # The footprint needs it for checking the signature.
        nonce = secrets.randbits(63)
        self._spend_nonce(address, nonce, self.changes.ledger)
        return unsigned_credentials(kind, address, nonce)

    def _authenticate(self, signed: Authorization) -> None:
        """Raises `HostError` unless the entry is unexpired and signed by its account's own key."""
        if not 0 <= signed.expiration - self.changes.ledger < MAX_TTL:
            raise HostError("Auth", "InvalidInput")
        if not addresses.is_account(signed.signer) or not self.changes.account(signed.signer):
            raise HostError("Auth", "InvalidAction")
        key = Keypair.from_public_key(signed.signer)
        try:
            [signature] = scval.from_vec(signed.signature)
            fields = scval.from_struct(signature)
            key.verify(signed.signed_hash(self._passphrase), scval.from_bytes(fields["signature"]))
            if scval.from_bytes(fields["public_key"]) != key.raw_public_key():
                raise HostError("Auth", "InvalidAction")
        except (BadSignatureError, KeyError, ValueError) as error:
            raise HostError("Auth", "InvalidAction") from error

    def _spend_nonce(self, address: str, nonce: int, expiration: int) -> None:
        key = entries.used_nonce(address, nonce)
        if self.changes.get(key):
            raise HostError("Auth", "ExistingValue")
        until = max(expiration, self.changes.ledger + MIN_TEMPORARY_TTL - 1)
        self.changes.put_value(key, scval.to_void(), until)
