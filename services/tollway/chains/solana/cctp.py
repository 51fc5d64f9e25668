"""The instructions, accounts and events of Circle's CCTP V2 programs."""

import hashlib
import struct
from collections.abc import Iterator
from typing import Final

from solders.account import Account
from solders.instruction import Instruction
from solders.pubkey import Pubkey

from tollway.chains.cctp import Message, finality_threshold
from tollway.chains.solana.addresses import SYSTEM, TOKEN, Addresses, derived
from tollway.chains.solana.receipts import Receipt
from tollway.chains.solana.tokens import readonly, writable
from tollway.messages.calls import Burn


def tag(name: str) -> bytes:
    """The 8 bytes that Anchor puts before the instruction, account or event of this name."""
    return hashlib.sha256(name.encode()).digest()[:8]


# An event is an inner instruction that a program sends to itself, and no one else can.
EVENT: Final = bytes.fromhex("e445a52e51cb9a1d")
_BURNED: Final = EVENT + tag("event:DepositForBurn")
_MINTED: Final = EVENT + tag("event:MintAndWithdraw")
_RECEIVE: Final = tag("global:receive_message")

_BURN_ARGUMENTS: Final = struct.Struct("<QI32s32sQI")
_BURNED_FIELDS: Final = struct.Struct("<32sQ32s32sI32s32sQI4x")
_MINTED_FIELDS: Final = struct.Struct("<32sQ32s")


def sized(data: bytes) -> bytes:
    return struct.pack("<I", len(data)) + data


def fee_recipient(token_messenger: Account) -> Pubkey:
    return Pubkey(token_messenger.data[109:141])


def local_domain(message_transmitter: Account) -> int:
    return int.from_bytes(message_transmitter.data[137:141], "little")


def min_fee(token_messenger: Account) -> int:
    """The least `max_fee` of a burn, in parts of its amount per ten million."""
    return int.from_bytes(token_messenger.data[173:177], "little")


def burn_limit(local_token: Account) -> int:
    return int.from_bytes(local_token.data[72:80], "little")


def is_paused(message_transmitter: Account, token_minter: Account) -> bool:
    return any(message_transmitter.data[136:137] + token_minter.data[72:73])


class Cctp:
    def __init__(self, addresses: Addresses) -> None:
        self._ours = addresses
        self._usdc = addresses.usdc
        self._messenger = messenger = addresses.messenger
        self._transmitter = transmitter = addresses.transmitter
        self.transmitter_state = derived(transmitter, b"message_transmitter")
        self.messenger_state = derived(messenger, b"token_messenger")
        self._receiver_authority = derived(
            transmitter, b"message_transmitter_authority", bytes(messenger)
        )
        self._transmitter_events = derived(transmitter, b"__event_authority")
        self._messenger_events = derived(messenger, b"__event_authority")
        self.minter_state = derived(messenger, b"token_minter")
        self.local_token = derived(messenger, b"local_token", bytes(self._usdc))
        self.denylist_entry = derived(messenger, b"denylist_account", bytes(addresses.treasury))
        self._custody = derived(messenger, b"custody", bytes(self._usdc))

    def used_nonce(self, message: Message) -> Pubkey:
        return derived(self._transmitter, b"used_nonce", message.nonce)

    def made(self, account: Account | None) -> bool:
        """Whether CCTP made this nonce or event account. Anyone can send its address lamports."""
        return account is not None and account.owner == self._transmitter

    def remote_messenger(self, domain: int) -> Pubkey:
        return derived(self._messenger, b"remote_token_messenger", b"%d" % domain)

    def burn(self, burn: Burn, rent_payer: Pubkey, event: Pubkey) -> Instruction:
        owner, target = self._ours.treasury, burn.target
        arguments = _BURN_ARGUMENTS.pack(
            burn.amount,
            burn.destination_domain,
            target.recipient,
            target.caller,
            burn.max_fee,
            finality_threshold(burn),
        )
        if target.hook:
            data = tag("global:deposit_for_burn_with_hook") + arguments + sized(target.hook)
        else:
            data = tag("global:deposit_for_burn") + arguments
        accounts = [
            readonly(owner, signer=True),
            writable(rent_payer, signer=True),
            readonly(derived(self._messenger, b"sender_authority")),
            writable(self._ours.treasury_tokens),
            readonly(self.denylist_entry),
            writable(self.transmitter_state),
            readonly(self.messenger_state),
            readonly(self.remote_messenger(burn.destination_domain)),
            readonly(self.minter_state),
            writable(self.local_token),
            writable(self._usdc),
            writable(event, signer=True),
            *map(readonly, (self._transmitter, self._messenger, TOKEN, SYSTEM)),
            *map(readonly, (self._messenger_events, self._messenger)),
        ]
        return Instruction(self._messenger, data, accounts)

    def mint(self, raw: bytes, attestation: bytes, payer: Pubkey, fees_to: Pubkey) -> Instruction:
        message = Message.decode(raw)
        domain = message.source_domain
        accounts = [
            writable(payer, signer=True),
            readonly(payer, signer=True),
            readonly(self._receiver_authority),
            readonly(self.transmitter_state),
            writable(self.used_nonce(message)),
            *map(readonly, (self._messenger, SYSTEM, self._transmitter_events, self._transmitter)),
            readonly(self.messenger_state),
            readonly(self.remote_messenger(domain)),
            readonly(self.minter_state),
            writable(self.local_token),
            readonly(derived(self._messenger, b"token_pair", b"%d" % domain, message.burn_token)),
            writable(self._ours.tokens_of(fees_to)),
            writable(Pubkey(message.mint_recipient)),
            writable(self._custody),
            *map(readonly, (TOKEN, self._messenger_events, self._messenger)),
        ]
        return Instruction(self._transmitter, _RECEIVE + sized(raw) + sized(attestation), accounts)

    def common_to_mints(self, fees_to: Pubkey) -> list[Pubkey]:
        """The accounts that every mint names, whichever chain it comes from."""
        return [
            self._receiver_authority,
            self.transmitter_state,
            self._transmitter_events,
            self._messenger,
            self.messenger_state,
            self._messenger_events,
            self.minter_state,
            self.local_token,
            self._custody,
            self._ours.tokens_of(fees_to),
            self._usdc,
            SYSTEM,
            TOKEN,
        ]

    def reclaim(self, payee: Pubkey, event: Pubkey, arguments: bytes) -> Instruction:
        """Closes an event account. `arguments` are the attestation and message, each `sized`."""
        accounts = [writable(payee, signer=True), writable(self.transmitter_state), writable(event)]
        data = tag("global:reclaim_event_account") + arguments
        return Instruction(self._transmitter, data, accounts)

    def sent(self, receipt: Receipt, domain: int) -> Iterator[Message]:
        """The messages of the treasury's burns, rebuilt from events, which outlive the accounts."""
        for _, data in receipt.calls(self._messenger):
            if not data.startswith(_BURNED):
                continue
            token, amount, owner, recipient, destination, messenger, caller, max_fee, finality = (
                _BURNED_FIELDS.unpack_from(data, len(_BURNED))
            )
            if (token, owner) == (bytes(self._usdc), bytes(self._ours.treasury)):
                yield Message(
                    source_domain=domain,
                    destination_domain=destination,
                    sender=bytes(self._messenger),
                    recipient=messenger,
                    destination_caller=caller,
                    min_finality_threshold=finality,
                    burn_token=token,
                    mint_recipient=recipient,
                    amount=amount,
                    message_sender=owner,
                    max_fee=max_fee,
                    hook=data[len(_BURNED) + _BURNED_FIELDS.size :],
                )

    def minted(self, receipt: Receipt, message: Message) -> int | None:
        """The amount minted for this message, or None. One transaction may deliver several."""
        nonce_at = len(_RECEIVE) + 4 + 12
        receiving = None
        for program, data in receipt.calls(self._transmitter, self._messenger):
            if program == self._transmitter and data.startswith(_RECEIVE):
                receiving = data[nonce_at : nonce_at + 32]
            elif program == self._messenger and data.startswith(_MINTED):
                recipient, amount, token = _MINTED_FIELDS.unpack_from(data, len(_MINTED))
                expected = (message.nonce, message.mint_recipient, bytes(self._usdc))
                if (receiving, recipient, token) == expected:
                    return int(amount)
        return None
