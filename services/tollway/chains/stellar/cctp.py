"""CCTP V2 on Stellar: the arguments of its calls, and what its events say."""

from collections.abc import Iterator, Sequence
from typing import Any

from stellar_sdk import scval, xdr

from tollway.chains.cctp import Message, finality_threshold, forwarded_target
from tollway.chains.ports import Refusal
from tollway.chains.stellar import addresses
from tollway.chains.stellar.events import ANY, Event, event_filter, pattern
from tollway.chains.stellar.settings import StellarNetwork
from tollway.messages.calls import Burn, Mint


def burn_call(network: StellarNetwork, burn: Burn) -> tuple[str, list[xdr.SCVal]]:
    """The name and the arguments of the token messenger's function that makes this burn."""
    arguments = [
        scval.to_address(network.treasury),
        scval.to_int128(burn.amount),
        scval.to_uint32(burn.destination_domain),
        scval.to_bytes(burn.target.recipient),
        scval.to_address(network.usdc),
        scval.to_bytes(burn.target.caller),
        scval.to_int128(burn.max_fee),
        scval.to_uint32(finality_threshold(burn)),
    ]
    if burn.target.hook:
        return "deposit_for_burn_with_hook", [*arguments, scval.to_bytes(burn.target.hook)]
    return "deposit_for_burn", arguments


def message_of(network: StellarNetwork, mint: Mint) -> Message:
    """The mint's decoded message. Raises `Refusal` unless it is addressed to the mint's wallet."""
    try:
        message = Message.decode(mint.message)
    except ValueError as error:
        raise Refusal("invalid_message", str(error)) from error
    target = forwarded_target(addresses.forwarder(network), mint.wallet)
    if (message.mint_recipient, message.hook) != (target.recipient, target.hook):
        raise Refusal("wrong_recipient", f"the message is not addressed to {mint.wallet}")
    return message


def sent_messages(network: StellarNetwork, events: Sequence[Event]) -> Iterator[tuple[int, bytes]]:
    """Each CCTP message that the events show as sent, after the position of its event."""
    for position, event in enumerate(events):
        if event.is_a(network.message_transmitter, "message_sent"):
            yield position, event.data["message"]


def receipt_position(network: StellarNetwork, events: Sequence[Event], nonce: bytes) -> int | None:
    for position, event in enumerate(events):
        if event.is_a(network.message_transmitter, "message_received") and event.topics[2] == nonce:
            return position
    return None


def receipt_filter(network: StellarNetwork, nonce: bytes) -> dict[str, Any]:
    topics = pattern(scval.to_symbol("message_received"), ANY, scval.to_bytes(nonce), ANY)
    return event_filter(network.message_transmitter, topics)
