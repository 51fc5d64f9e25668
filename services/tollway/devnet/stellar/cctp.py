"""Circle's CCTP V2 contracts: their arguments, checks, error numbers and events."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Final

from coincurve import PublicKey
from eth_hash.auto import keccak
from msgspec import Struct
from stellar_sdk import StrKey, scval, xdr

from tollway.chains.cctp import Message
from tollway.chains.families import known_networks
from tollway.chains.stellar import addresses, entries
from tollway.devnet.addresses import as_32_bytes
from tollway.devnet.stellar.controls import Controls
from tollway.devnet.stellar.host import Host, HostError, arguments, require
from tollway.devnet.stellar.store import Changes
from tollway.devnet.stellar.usdc import Token

# USDC has seven decimals here, and six in a message.
SCALE: Final = 10
BURN_LIMIT: Final = 10**14
MIN_FEE_SCALE: Final = 10**7
SIGNATURE_BYTES: Final = 65
LOWEST_FINALITY: Final = 500
FEE_RECIPIENT: Final = StrKey.encode_contract(b"CCTP fee recipient".ljust(32))

_BURN: Final = "address i128 u32 bytes32 address bytes32 i128 u32"


class Error(IntEnum):
    PAUSED = 1000
    ATTESTATION_LENGTH = 6000
    SIGNATURE_ORDER = 6001
    NOT_AN_ATTESTER = 6002
    SIGNATURE_RECOVERY = 6003
    RECOVERY_ID = 6013
    DENYLISTED = 6100
    TOO_SMALL_FOR_A_FEE = 6202
    TOKEN_NOT_SUPPORTED = 6302
    NO_BURN_LIMIT = 6303
    BURN_LIMIT = 6304
    REMOTE_MESSENGER = 6403
    MESSAGE_FORMAT = 6904
    DESTINATION_DOMAIN = 6905
    DESTINATION_CALLER = 6906
    MESSAGE_VERSION = 6907
    NONCE_USED = 6908
    ZERO_AMOUNT = 7102
    ZERO_RECIPIENT = 7103
    MAX_FEE_NOT_BELOW_AMOUNT = 7104
    MAX_FEE_TOO_LOW = 7105
    UNKNOWN_DOMAIN = 7106
    EMPTY_HOOK = 7107
    BODY_VERSION = 7112
    FEE_NOT_BELOW_AMOUNT = 7113
    FEE_ABOVE_MAX = 7114
    MINT_TOKEN = 7115
    FINALITY = 7116
    EXPIRED = 7117
    AMOUNT_TOO_SMALL = 7118
    NEGATIVE_MAX_FEE = 7124
    HOOK_TOO_SHORT = 7300
    FORWARDER_NOT_MINT_RECIPIENT = 7301
    FORWARDER_RECIPIENT = 7302
    FORWARDER_MESSAGE_FORMAT = 7303
    FORWARDER_MESSAGE_VERSION = 7304
    FORWARDER_BODY_VERSION = 7306
    FORWARD_RECIPIENT = 7307
    FORWARDER_TOKEN = 7312
    HOOK_VERSION = 7313


class RemoteDomain(Struct, frozen=True):
    messenger: bytes
    usdc: bytes


def hook_recipient(hook: bytes) -> str:
    require(len(hook) >= 32, Error.HOOK_TOO_SHORT)
    require(not any(hook[24:28]), Error.HOOK_VERSION)
    end = 32 + int.from_bytes(hook[28:32])
    require(len(hook) >= end, Error.HOOK_TOO_SHORT)
    text = hook[32:end].decode("latin-1")
    try:
        if addresses.canonical(text) == text:
            return text
    except ValueError:
        pass
    raise HostError("Value", "InvalidInput")


def _decode(raw: bytes, error: Error) -> Message:
    try:
        return Message.decode(raw)
    except ValueError as cause:
        raise HostError("Contract", error) from cause


class Cctp:
    """The token messenger, the message transmitter and the forwarder of one network."""

    def __init__(
        self, network: str, token: Token, peers: Sequence[str], attesters: Sequence[str]
    ) -> None:
        table = known_networks()
        self.messenger: str = table[network]["tokenMessenger"]
        self.transmitter: str = table[network]["messageTransmitter"]
        self.forwarder: str = table[network]["forwarder"]
        self.attesters = {bytes.fromhex(attester.removeprefix("0x")) for attester in attesters}
        self._domain: int = table[network]["domain"]
        self._token = token
        self._remotes = {
            peer["domain"]: RemoteDomain(
                as_32_bytes(peer["tokenMessenger"]), as_32_bytes(peer["usdc"])
            )
            for peer in map(table.__getitem__, peers)
        }

    def invoke(self, host: Host, contract: str, call: xdr.InvokeContractArgs) -> xdr.SCVal:
        controls = self.controls(host.changes)
        match contract, call.function_name.sc_symbol:
            case self.messenger, b"deposit_for_burn":
                self._burn(host, call, hook=b"")
            case self.messenger, b"deposit_for_burn_with_hook":
                hook = arguments(call.args, f"{_BURN} bytes")[-1]
                require(hook, Error.EMPTY_HOOK)
                self._burn(host, call, hook)
            case self.messenger | self.transmitter | self.forwarder, b"paused":
                arguments(call.args, "")
                return scval.to_bool(controls.is_paused(contract))
            case self.messenger, b"is_denylisted":
                return scval.to_bool(controls.is_denylisted(*arguments(call.args, "address")))
            case self.messenger, b"get_max_burn_amount_per_message":
                is_usdc = arguments(call.args, "address") == [self._token.id]
                limit = controls.burn_limit(BURN_LIMIT)
                return scval.to_int128(limit) if is_usdc else scval.to_void()
            case self.messenger, b"get_min_fee":
                is_usdc = arguments(call.args, "address") == [self._token.id]
                return scval.to_int128(controls.min_fee() if is_usdc else 0)
            case self.messenger, b"get_remote_token_messenger":
                remote = self._remotes.get(*arguments(call.args, "u32"))
                return scval.to_bytes(remote.messenger) if remote else scval.to_void()
            case self.transmitter, b"is_nonce_used":
                [nonce] = arguments(call.args, "bytes32")
                return scval.to_bool(host.changes.get(self.nonce_key(nonce)) is not None)
            case self.transmitter, b"receive_message":
                caller, message, attestation = arguments(call.args, "address bytes bytes")
                host.require_auth(caller, call)
                self._receive(host, caller, message, attestation)
                return scval.to_bool(True)
            case self.forwarder, b"mint_and_forward":
                self._mint_and_forward(host, *arguments(call.args, "bytes bytes"))
            case self.forwarder, b"get_token_messenger_minter":
                return scval.to_address(self.messenger)
            case self.forwarder, b"get_message_transmitter":
                return scval.to_address(self.transmitter)
            case self.messenger | self.transmitter | self.forwarder, _:
                raise HostError("WasmVm", "MissingValue")
            case _:
                raise HostError("Storage", "MissingValue")
        return scval.to_void()

    def controls(self, changes: Changes) -> Controls:
        return Controls(changes, self.messenger, self._token.id)

    def _require_running(self, host: Host, contract: str) -> None:
        require(not self.controls(host.changes).is_paused(contract), Error.PAUSED)

    def nonce_key(self, nonce: bytes) -> xdr.LedgerKey:
        key = scval.to_enum("UsedNonce", scval.to_bytes(nonce))
        return entries.contract_data(self.transmitter, key)

    def _burn(self, host: Host, call: xdr.InvokeContractArgs, hook: bytes) -> None:
        values = arguments(call.args[:-1] if hook else call.args, _BURN)
        caller, amount, domain, recipient, token, destination_caller, max_fee, finality = values
        controls = self.controls(host.changes)
        self._require_running(host, self.messenger)
        host.require_auth(caller, call)
        require(not controls.is_denylisted(caller), Error.DENYLISTED)
        require(amount > 0, Error.ZERO_AMOUNT)
        require(any(recipient), Error.ZERO_RECIPIENT)
        require(max_fee >= 0, Error.NEGATIVE_MAX_FEE)
        require(token == self._token.id, Error.TOKEN_NOT_SUPPORTED)
        amount, max_fee = amount // SCALE, max_fee // SCALE
        require(amount > 0, Error.AMOUNT_TOO_SMALL)
        require(max_fee < amount, Error.MAX_FEE_NOT_BELOW_AMOUNT)
        if parts := controls.min_fee():
            require(amount > 1, Error.TOO_SMALL_FOR_A_FEE)
            require(max_fee >= max(1, amount * parts // MIN_FEE_SCALE), Error.MAX_FEE_TOO_LOW)
        require(domain in self._remotes, Error.UNKNOWN_DOMAIN)
        limit = controls.burn_limit(BURN_LIMIT)
        require(limit > 0, Error.NO_BURN_LIMIT)
        require(amount * SCALE <= limit, Error.BURN_LIMIT)
        self._token.transfer_from(host, self.messenger, caller, self.messenger, amount * SCALE)
        self._token.burn(host, self.messenger, amount * SCALE)
        self._require_running(host, self.transmitter)
        message = Message(
            source_domain=self._domain,
            destination_domain=domain,
            sender=as_32_bytes(self.messenger),
            recipient=self._remotes[domain].messenger,
            destination_caller=destination_caller,
            min_finality_threshold=finality,
            burn_token=as_32_bytes(token),
            mint_recipient=recipient,
            amount=amount,
            message_sender=as_32_bytes(caller),
            max_fee=max_fee,
            hook=hook,
        )
        sent = scval.to_struct({"message": scval.to_bytes(message.encode())})
        host.emit(self.transmitter, "message_sent", [], sent)
        topics = [scval.to_address(token), scval.to_address(caller), scval.to_uint32(finality)]
        deposit = {
            "amount": scval.to_int128(amount),
            "destination_caller": scval.to_bytes(destination_caller),
            "destination_domain": scval.to_uint32(domain),
            "destination_token_messenger": scval.to_bytes(message.recipient),
            "hook_data": scval.to_bytes(hook),
            "max_fee": scval.to_int128(max_fee),
            "mint_recipient": scval.to_bytes(recipient),
        }
        host.emit(self.messenger, "deposit_for_burn", topics, scval.to_struct(deposit))

    def _mint_and_forward(self, host: Host, raw: bytes, attestation: bytes) -> None:
        self._require_running(host, self.forwarder)
        message = _decode(raw, Error.FORWARDER_MESSAGE_FORMAT)
        require(message.version == 1, Error.FORWARDER_MESSAGE_VERSION)
        require(message.body_version == 1, Error.FORWARDER_BODY_VERSION)
        require(message.recipient == as_32_bytes(self.messenger), Error.FORWARDER_RECIPIENT)
        require(
            message.mint_recipient == as_32_bytes(self.forwarder),
            Error.FORWARDER_NOT_MINT_RECIPIENT,
        )
        recipient = hook_recipient(message.hook)
        remote = self._remotes.get(message.source_domain)
        require(remote and remote.usdc == message.burn_token, Error.FORWARDER_TOKEN)
        require(recipient not in (self._token.id, self.forwarder), Error.FORWARD_RECIPIENT)
        amount = self._receive(host, self.forwarder, raw, attestation)
        self._token.transfer(host, self.forwarder, recipient, amount)
        forwarded = {
            "amount": scval.to_int128(amount),
            "forward_recipient": scval.to_address(recipient),
            "token": scval.to_address(self._token.id),
        }
        host.emit(self.forwarder, "mint_and_forward", [], scval.to_struct(forwarded))

    def _receive(self, host: Host, caller: str, raw: bytes, attestation: bytes) -> int:
        self._require_running(host, self.transmitter)
        self._check_attestation(raw, attestation)
        message = _decode(raw, Error.MESSAGE_FORMAT)
        require(message.destination_domain == self._domain, Error.DESTINATION_DOMAIN)
        require(
            message.destination_caller in (bytes(32), as_32_bytes(caller)), Error.DESTINATION_CALLER
        )
        require(message.version == 1, Error.MESSAGE_VERSION)
        key = self.nonce_key(message.nonce)
        require(any(message.nonce) and not host.changes.get(key), Error.NONCE_USED)
        host.changes.put_value(key, scval.to_bool(True))
        if message.recipient != as_32_bytes(self.messenger):
            raise HostError("Storage", "MissingValue")
        minted = self._mint(host, message)
        finality = scval.to_uint32(message.finality_threshold_executed)
        received = {
            "message_body": scval.to_bytes(raw[148:]),
            "sender": scval.to_bytes(message.sender),
            "source_domain": scval.to_uint32(message.source_domain),
        }
        topics = [scval.to_address(caller), scval.to_bytes(message.nonce), finality]
        host.emit(self.transmitter, "message_received", topics, scval.to_struct(received))
        return minted

    def _mint(self, host: Host, message: Message) -> int:
        self._require_running(host, self.messenger)
        remote, fee = self._remotes.get(message.source_domain), message.fee_executed
        require(remote and remote.messenger == message.sender, Error.REMOTE_MESSENGER)
        require(message.finality_threshold_executed >= LOWEST_FINALITY, Error.FINALITY)
        require(message.body_version == 1, Error.BODY_VERSION)
        require(not 0 < message.expiration_block <= host.changes.ledger, Error.EXPIRED)
        require(remote and remote.usdc == message.burn_token, Error.MINT_TOKEN)
        require(fee == 0 or fee < message.amount, Error.FEE_NOT_BELOW_AMOUNT)
        require(fee <= message.max_fee, Error.FEE_ABOVE_MAX)
        # Always a contract, even if the bytes are an account's key.
        recipient, net = StrKey.encode_contract(message.mint_recipient), message.amount - fee
        self._token.mint(host, recipient, net * SCALE)
        if fee:
            self._token.mint(host, FEE_RECIPIENT, fee * SCALE)
        amounts = {"amount": scval.to_int128(net), "fee_collected": scval.to_int128(fee)}
        topics = [scval.to_address(recipient), scval.to_address(self._token.id)]
        host.emit(self.messenger, "mint_and_withdraw", topics, scval.to_struct(amounts))
        return net * SCALE

    def _check_attestation(self, message: bytes, attestation: bytes) -> None:
        require(len(attestation) == SIGNATURE_BYTES * len(self.attesters), Error.ATTESTATION_LENGTH)
        digest, previous = keccak(message), bytes(20)
        for start in range(0, len(attestation), SIGNATURE_BYTES):
            signature, parity = attestation[start : start + 64], attestation[start + 64] - 27
            require(parity in (0, 1), Error.RECOVERY_ID)
            try:
                key = PublicKey.from_signature_and_message(
                    signature + bytes([parity]), digest, hasher=None
                )
            except ValueError as error:
                raise HostError("Contract", Error.SIGNATURE_RECOVERY) from error
            signer = keccak(key.format(compressed=False)[1:])[12:]
            require(signer > previous, Error.SIGNATURE_ORDER)
            require(signer in self.attesters, Error.NOT_AN_ATTESTER)
            previous = signer
