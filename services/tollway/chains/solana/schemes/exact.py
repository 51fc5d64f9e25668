"""The checks of x402's `exact` scheme that need no chain.

Our signature as fee payer covers the whole message, so the message may do nothing with our key
but charge it a bounded fee.
"""

import hashlib
import struct
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from typing import Any, Final

from msgspec import Struct
from solders.errors import BincodeError
from solders.message import Message, MessageV0, to_bytes_versioned
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import SanitizeError, VersionedTransaction

from tollway.chains.ports import FEE_PAYER_NOT_MANAGED, Refusal, Terms
from tollway.chains.solana import addresses
from tollway.chains.solana.addresses import Addresses, parse_address
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.solana.tokens import TRANSFER_CHECKED, TRANSFER_CHECKED_OPCODE
from tollway.chains.solana.transactions import MAX_BYTES
from tollway.messages.calls import Payment

INVALID: Final = "invalid_exact_svm_payload"
MAX_PRICE_MICRO_LAMPORTS: Final = 5_000_000
# Wallets guard a payment with Lighthouse: Phantom with up to four assertions.
MAX_GUARDS: Final = 4
# Limit, price, transfer and memo, and the guards.
MAX_INSTRUCTIONS: Final = 4 + MAX_GUARDS
# These only read. Lighthouse's other opcodes can spend a signer's lamports.
ASSERTING_OPCODES: Final = range(2, 16)

_LIMIT: Final = struct.Struct("<BI")
_PRICE: Final = struct.Struct("<BQ")


class _Instruction(Struct, frozen=True):
    program: Pubkey
    accounts: list[Pubkey]
    data: bytes

    def is_call(self, program: Pubkey, opcode: int, layout: struct.Struct) -> bool:
        return self.program == program and len(self.data) == layout.size and self.data[0] == opcode

    @property
    def is_guard(self) -> bool:
        asserts = bool(self.data) and self.data[0] in ASSERTING_OPCODES
        return self.program == addresses.LIGHTHOUSE and asserts


def _invalid(reason: str, detail: str) -> Refusal:
    return Refusal(f"{INVALID}_{reason}", detail)


def parse(
    payload: Mapping[str, Any], terms: Terms, network: SolanaNetwork, ours: Addresses
) -> Payment:
    fee_payer = _fee_payer(terms, network, ours)
    transaction = _decode(payload.get("transaction"))
    message = transaction.message
    keys = message.account_keys
    if keys[0] != fee_payer:
        detail = f"the transaction's fee payer is {keys[0]}, not {fee_payer}"
        raise Refusal("invalid_exact_svm_fee_payer_mismatch", detail)
    _check_signatures(transaction)

    instructions = [
        _Instruction(
            keys[each.program_id_index], [keys[index] for index in each.accounts], each.data
        )
        for each in message.instructions
    ]
    if not 3 <= len(instructions) <= MAX_INSTRUCTIONS:
        detail = f"expected 3 to {MAX_INSTRUCTIONS} instructions, got {len(instructions)}"
        raise _invalid("transaction_instructions_length", detail)
    _check_fee(instructions[0], instructions[1], network.max_pull_priority_lamports)
    transfer = _the_transfer(instructions, fee_payer)
    payer, pay_to = _check_transfer(transfer, terms, ours)
    if payer not in keys[1 : len(transaction.signatures)]:
        raise _invalid("signature_invalid", f"{payer} has not signed")
    _check_memo(instructions, terms.extra.get("memo"))

    # Whatever the buyer left in our signature's place is no part of the payment.
    unsigned = VersionedTransaction.populate(
        message, [Signature.default(), transaction.signatures[1]]
    )
    return Payment(
        network=network.id,
        identity=hashlib.sha256(to_bytes_versioned(message)).hexdigest(),
        payer=str(payer),
        pay_to=str(pay_to),
        amount=terms.amount,
        authorization=bytes(unsigned),
    )


def check_stored(payment: Payment, network: SolanaNetwork, ours: Addresses) -> None:
    """Parses it again, since a gas key signs all that the gateway stored. Raises `Refusal`."""
    payload = {"transaction": b64encode(payment.authorization).decode()}
    terms = Terms(
        asset=str(ours.usdc),
        pay_to=payment.pay_to,
        amount=payment.amount,
        max_timeout_seconds=0,
        extra={"feePayer": str(_decode(payload["transaction"]).message.account_keys[0])},
    )
    parse(payload, terms, network, ours)


def _address(value: object) -> Pubkey | None:
    try:
        return parse_address(value) if isinstance(value, str) else None
    except ValueError:
        return None


def _fee_payer(terms: Terms, network: SolanaNetwork, ours: Addresses) -> Pubkey:
    if not (named := terms.extra.get("feePayer")):
        raise _invalid("missing_fee_payer", "extra.feePayer must name the one in /supported")
    fee_payer = _address(named)
    # A key that has moved to `ownAddresses` still parses, so that a repeat finds its settlement.
    if fee_payer is None or not (fee_payer in ours.gas or str(fee_payer) in network.own_addresses):
        raise unknown_fee_payer()
    return fee_payer


def unknown_fee_payer() -> Refusal:
    return Refusal(FEE_PAYER_NOT_MANAGED, "extra.feePayer is not one of the signers in /supported")


def _decode(text: object) -> VersionedTransaction:
    def undecodable(detail: str) -> Refusal:
        return _invalid("transaction_could_not_be_decoded", detail)

    if not isinstance(text, str):
        raise undecodable("payload.transaction must be a string")
    try:
        raw = b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise undecodable("payload.transaction is not base64") from None
    if len(raw) > MAX_BYTES:
        raise undecodable(f"a transaction has at most {MAX_BYTES} bytes, not {len(raw)}")
    try:
        transaction = VersionedTransaction.from_bytes(raw)
        transaction.sanitize()
    except (ValueError, BincodeError, SanitizeError) as error:
        raise undecodable(f"the transaction is malformed: {error}") from None
    message = transaction.message
    if not isinstance(message, Message | MessageV0):
        raise undecodable("only legacy and version 0 transactions are taken")
    if bytes(transaction) != raw:
        raise undecodable("bytes follow the transaction")
    if isinstance(message, MessageV0) and message.address_table_lookups:
        raise undecodable("a payment may not use address lookup tables")
    if len(set(message.account_keys)) < len(message.account_keys):
        raise undecodable("the transaction lists an account twice")
    return transaction


def _check_signatures(transaction: VersionedTransaction) -> None:
    signatures, message = transaction.signatures, transaction.message
    if len(signatures) > 2:
        raise _invalid("excessive_signers", "only the fee payer and the buyer may sign")
    signed = to_bytes_versioned(message)
    if len(signatures) == 2 and not signatures[1].verify(message.account_keys[1], signed):
        raise _invalid("signature_invalid", "the buyer's signature does not match the message")


def _check_fee(first: _Instruction, second: _Instruction, max_priority_lamports: int) -> None:
    about_limit = "transaction_instructions_compute_limit_instruction"
    about_price = "transaction_instructions_compute_price_instruction"
    if not first.is_call(addresses.COMPUTE_BUDGET, 2, _LIMIT):
        raise _invalid(about_limit, "the first instruction must set the compute limit")
    if not second.is_call(addresses.COMPUTE_BUDGET, 3, _PRICE):
        raise _invalid(about_price, "the second instruction must set the compute price")
    limit, price = _LIMIT.unpack(first.data)[1], _PRICE.unpack(second.data)[1]
    if price > MAX_PRICE_MICRO_LAMPORTS:
        detail = f"the price is {price} micro-lamports, over {MAX_PRICE_MICRO_LAMPORTS}"
        raise _invalid(f"{about_price}_too_high", detail)
    if limit * price > max_priority_lamports * 10**6:
        detail = f"limit times price is over {max_priority_lamports} lamports"
        raise _invalid(f"{about_limit}_too_high", detail)


def _the_transfer(instructions: Sequence[_Instruction], fee_payer: Pubkey) -> _Instruction:
    """The one transfer, if nothing stands around it but guards and, after it, memos."""
    place = next(
        (index for index in range(2, len(instructions)) if not instructions[index].is_guard), 2
    )
    transfer = instructions[place]
    if (
        not transfer.is_call(addresses.TOKEN, TRANSFER_CHECKED_OPCODE, TRANSFER_CHECKED)
        or len(transfer.accounts) < 4
    ):
        raise _invalid("no_transfer_instruction", "expected TransferChecked after the price")

    def unknown(index: int) -> Refusal:
        # The protocol has no reason for a place past the sixth.
        ordinal = {3: "fourth", 4: "fifth"}.get(index, "sixth")
        detail = f"instruction {index + 1} is neither a memo nor a Lighthouse assertion"
        return _invalid(f"unknown_{ordinal}_instruction", detail)

    for index, each in enumerate(instructions):
        if index > place and each.program not in (addresses.MEMO, addresses.LIGHTHOUSE):
            raise unknown(index)
        if fee_payer in each.accounts and not each.is_guard:
            detail = f"instruction {index + 1} names the fee payer"
            raise _invalid("transaction_fee_payer_transferring_funds", detail)
        if each.program == addresses.LIGHTHOUSE and not each.is_guard:
            raise unknown(index)
    if sum(each.is_guard for each in instructions) > MAX_GUARDS:
        detail = f"expected at most {MAX_GUARDS} Lighthouse assertions"
        raise _invalid("transaction_instructions_length", detail)
    return transfer


def _check_transfer(transfer: _Instruction, terms: Terms, ours: Addresses) -> tuple[Pubkey, Pubkey]:
    """Checks the transfer against the terms, and returns the payer and the payee."""
    source, mint, destination, payer = transfer.accounts[:4]
    if ours.is_ours(payer):
        detail = "the transfer spends the facilitator's own funds"
        raise _invalid("transaction_fee_payer_transferring_funds", detail)
    if mint != ours.usdc or _address(terms.asset) != ours.usdc:
        raise _invalid("mint_mismatch", f"the asset and the transfer's mint must be {ours.usdc}")
    pay_to = _address(terms.pay_to)
    if pay_to is None or destination != ours.tokens_of(pay_to):
        raise _invalid("recipient_mismatch", "the destination is not the USDC account of payTo")
    if (amount := TRANSFER_CHECKED.unpack(transfer.data)[1]) != terms.amount:
        raise _invalid("amount_mismatch", f"the transfer is for {amount}, not {terms.amount}")
    # A refund goes to the signer, so the money must be the signer's own.
    if source != ours.tokens_of(payer):
        raise Refusal(INVALID, "the source is not the signer's own USDC account")
    if source == destination:
        raise Refusal(INVALID, "the buyer pays itself")
    return payer, pay_to


def _check_memo(instructions: Sequence[_Instruction], wanted: object) -> None:
    if wanted is None or wanted == "":
        return
    memos = [each.data for each in instructions if each.program == addresses.MEMO]
    if len(memos) != 1:
        raise _invalid("memo_count", f"extra.memo calls for one memo, not {len(memos)}")
    if not isinstance(wanted, str) or memos[0] != wanted.encode(errors="surrogatepass"):
        raise _invalid("memo_mismatch", "the memo is not extra.memo")
