"""One burn, in the shape in which Iris tells of it."""

from typing import Any, Final

from solders.pubkey import Pubkey

from tollway.chains.cctp import Message
from tollway.devnet.iris.attestations import Burn

SOLANA_DOMAIN: Final = 5
STELLAR_DOMAIN: Final = 27
HEADER_BYTES: Final = 148


def describe(burn: Burn) -> dict[str, Any]:
    return {
        "attestation": _hex(burn.attestation) if burn.attestation else "PENDING",
        "message": _hex(burn.message) if burn.message else None,
        "eventNonce": _hex(burn.nonce),
        "cctpVersion": 2,
        "status": "complete" if burn.message else "pending_confirmations",
        "decodedMessage": _decoded(burn.message) if burn.message else None,
        "delayReason": burn.delay_reason,
    }


def _decoded(raw: bytes) -> dict[str, Any]:
    message = Message.decode(raw)
    source, destination = message.source_domain, message.destination_domain
    return {
        "sourceDomain": str(source),
        "destinationDomain": str(destination),
        "nonce": _hex(message.nonce),
        "sender": _address(source, message.sender),
        "recipient": _address(destination, message.recipient),
        "destinationCaller": (
            None if destination == STELLAR_DOMAIN else _hex(message.destination_caller)
        ),
        "minFinalityThreshold": str(message.min_finality_threshold),
        "finalityThresholdExecuted": str(message.finality_threshold_executed),
        "messageBody": _hex(raw[HEADER_BYTES:]),
        "decodedMessageBody": {
            "burnToken": _address(source, message.burn_token),
            "mintRecipient": _address(destination, message.mint_recipient),
            "amount": str(message.amount),
            "messageSender": _address(source, message.message_sender),
            "maxFee": str(message.max_fee),
            "feeExecuted": str(message.fee_executed),
            "expirationBlock": str(message.expiration_block),
            "hookData": _hex(message.hook) if message.hook else None,
        },
    }


def _address(domain: int, word: bytes) -> str | None:
    if domain == STELLAR_DOMAIN:
        return None  # Thirty-two bytes do not say whether they are an account or a contract.
    return str(Pubkey(word)) if domain == SOLANA_DOMAIN else _hex(word[12:])


def _hex(data: bytes) -> str:
    return "0x" + data.hex()
