"""A model of Circle's MessageTransmitterV2: it sends, attests, receives and reclaims messages."""

import struct
from typing import Final

from coincurve import PublicKey
from coincurve.utils import GROUP_ORDER_INT
from eth_hash.auto import keccak
from solders.instruction import Instruction
from solders.pubkey import Pubkey

from tollway.chains.solana.addresses import SYSTEM
from tollway.chains.solana.cctp import sized, tag
from tollway.chains.solana.tokens import readonly
from tollway.devnet.solana.anchor import AnchorContext
from tollway.devnet.solana.bank import Frame, ProgramModel
from tollway.devnet.solana.cctp_state import MESSENGER, TransmitterState

RECLAIM_AFTER_SECONDS: Final = 5 * 86400
# Estimates: the real programs' use of compute units has not been measured.
RECEIVE_UNITS: Final = 150_000
SIGNATURE_UNITS: Final = 30_000
SEND_UNITS: Final = 20_000
# Where the message starts in an event account.
MESSAGE_AT: Final = 52

ERRORS: Final = {
    "ProgramPaused": 6001,
    "MessageBodyLimitExceeded": 6013,
    "InvalidDestinationCaller": 6014,
    "InvalidDestinationDomain": 6018,
    "InvalidMessageVersion": 6019,
    "InvalidRecipientProgram": 6021,
    "MalformedMessage": 6025,
    "InvalidSignatureOrderOrDupe": 6026,
    "InvalidAttesterSignature": 6027,
    "InvalidAttestationLength": 6028,
    "InvalidSignatureRecoveryId": 6029,
    "InvalidSignatureSValue": 6030,
    "InvalidDestinationMessage": 6032,
    "EventAccountWindowNotExpired": 6033,
    "DestinationDomainIsLocalDomain": 6034,
}

# Version, source, destination, nonce, sender, recipient, caller, finality asked for and reached.
_HEADER: Final = struct.Struct(">III32s32s32s32sII")


def program(frame: Frame, *, receiver: ProgramModel) -> None:
    selector = frame.instruction.data[:8]
    if selector == tag("global:receive_message"):
        _receive(frame, receiver)
    elif selector == tag("global:reclaim_event_account"):
        _reclaim(frame)
    else:
        AnchorContext(frame, ERRORS, "Unknown", "").fail("InstructionFallbackNotFound")


def _state(call: AnchorContext) -> TransmitterState:
    state = TransmitterState.decode(call.state("message_transmitter", "MessageTransmitter"))
    call.require(not state.paused, "ProgramPaused")
    return state


def send(frame: Frame) -> None:
    """Writes a burn's message to its event account. Only the token messenger calls this."""
    call = AnchorContext(
        frame,
        ERRORS,
        "SendMessage",
        "event_rent_payer:sw sender_authority_pda:s message_transmitter:w "
        "message_sent_event_data:sw sender_program system_program",
    )
    frame.spend(SEND_UNITS)
    domain, recipient, caller, finality = call.take("<I32s32sI")
    body = call.take_bytes()
    call.init("message_sent_event_data", "event_rent_payer", MESSAGE_AT + _HEADER.size + len(body))
    state = _state(call)
    call.require(domain != state.domain, "DestinationDomainIsLocalDomain")
    call.require(len(body) <= state.max_body_bytes, "MessageBodyLimitExceeded")
    sender = bytes(call["sender_program"])
    header = _HEADER.pack(
        state.version, state.domain, domain, bytes(32), sender, recipient, caller, finality, 0
    )
    created = struct.pack("<32sq", bytes(call["event_rent_payer"]), call.bank.clock.unix_timestamp)
    call.store("message_sent_event_data", "MessageSent", created + sized(header + body))


def _receive(frame: Frame, receiver: ProgramModel) -> None:
    call = AnchorContext(
        frame,
        ERRORS,
        "ReceiveMessage",
        "payer:sw caller:s authority_pda message_transmitter used_nonce:w receiver "
        "system_program event_authority program",
    )
    frame.spend(RECEIVE_UNITS)
    message, attestation = call.take_bytes(), call.take_bytes()
    call.require(len(message) >= _HEADER.size, "MalformedMessage")
    _, source, destination, nonce, sender, recipient, caller, _, finality = _HEADER.unpack_from(
        message
    )
    call.is_program("system_program", SYSTEM)
    call.seeds("used_nonce", b"used_nonce", nonce)
    call.init("used_nonce", "payer", 9)
    authority_seeds = [b"message_transmitter_authority", bytes(call["receiver"])]
    call.seeds("authority_pda", *authority_seeds)
    call.require(call["receiver"] == MESSENGER, "ConstraintRaw", "receiver")

    state = _state(call)
    _check_attestation(call, state, message, attestation)
    call.require(destination == state.domain, "InvalidDestinationDomain")
    call.require(caller in (bytes(32), bytes(call["caller"])), "InvalidDestinationCaller")
    call.store("used_nonce", "UsedNonce", b"\x01")
    call.require(recipient == bytes(call["receiver"]), "InvalidRecipientProgram")

    handler = "finalized" if finality >= 2000 else "unfinalized"
    body = sized(message[_HEADER.size :])
    bump = Pubkey.find_program_address(authority_seeds, call.program)[1]
    data = tag(f"global:handle_receive_{handler}_message")
    data += struct.pack("<I32sI", source, sender, finality) + body + bytes([bump])
    accounts = [readonly(call["authority_pda"], signer=True), *call.remaining]
    frame.invoke(
        Instruction(call["receiver"], data, accounts), signed_by=call["authority_pda"], to=receiver
    )
    fields = struct.pack("<32sI32s32sI", bytes(call["caller"]), source, nonce, sender, finality)
    call.emit("MessageReceived", fields + body)


def _reclaim(frame: Frame) -> None:
    call = AnchorContext(
        frame,
        ERRORS,
        "ReclaimEventAccount",
        "payee:sw message_transmitter:w message_sent_event_data:w",
    )
    attestation, attested = call.take_bytes(), call.take_bytes()
    event = call.state("message_sent_event_data", "MessageSent")
    rent_payer, created_at = struct.unpack_from("<32sq", event)
    call.require(rent_payer == bytes(call["payee"]), "ConstraintRaw", "message_sent_event_data")
    state = _state(call)
    due = call.bank.clock.unix_timestamp >= created_at + RECLAIM_AFTER_SECONDS
    call.require(due, "EventAccountWindowNotExpired")

    def source_fields(message: bytes) -> tuple[bytes, bytes, int]:
        return message[:12], message[44:144], len(message)

    same = source_fields(event[MESSAGE_AT - 8 :]) == source_fields(attested)
    call.require(same, "InvalidDestinationMessage")
    _check_attestation(call, state, attested, attestation)
    call.bank.credit(call["payee"], call.owned("message_sent_event_data", call.program).lamports)
    call.bank.put(call["message_sent_event_data"], None)


def _check_attestation(
    call: AnchorContext, state: TransmitterState, message: bytes, attestation: bytes
) -> None:
    call.require(int.from_bytes(message[:4]) == state.version, "InvalidMessageVersion")
    call.require(len(attestation) == 65 * state.threshold, "InvalidAttestationLength")
    digest, previous = keccak(message), bytes(32)
    for r, s, v in struct.iter_unpack("32s32sB", attestation):
        call.frame.spend(SIGNATURE_UNITS)
        call.require(27 <= v <= 30, "InvalidSignatureRecoveryId")
        call.require(int.from_bytes(s) <= GROUP_ORDER_INT // 2, "InvalidSignatureSValue")
        try:
            key = PublicKey.from_signature_and_message(r + s + bytes([v - 27]), digest, hasher=None)
        except ValueError:
            call.fail("InvalidAttesterSignature")
        attester = bytes(12) + keccak(key.format(compressed=False)[1:])[12:]
        call.require(attester > previous, "InvalidSignatureOrderOrDupe")
        call.require(attester in state.attesters, "InvalidAttesterSignature")
        previous = attester
