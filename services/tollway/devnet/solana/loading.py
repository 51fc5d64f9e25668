"""Resolves a transaction's accounts and works out its fee, as a validator does before it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from solders.account import Account
from solders.address_lookup_table_account import AddressLookupTable
from solders.instruction import AccountMeta, Instruction
from solders.message import MessageV0, MessageV1, VersionedMessage
from solders.pubkey import Pubkey
from solders.transaction import VersionedTransaction

from tollway.chains.solana.addresses import COMPUTE_BUDGET, LOOKUP_TABLES

SIGNATURE_LAMPORTS: Final = 5000
DEFAULT_UNITS: Final = 200_000
MAX_UNITS: Final = 1_400_000
MAX_ACCOUNTS: Final = 64


class TransactionDropped(Exception):
    """The transaction cannot enter a block. `err` is as a node writes it."""

    def __init__(self, err: Any) -> None:
        super().__init__(err)
        self.err = err


@dataclass(frozen=True)
class LoadedTransaction:
    transaction: VersionedTransaction
    # The message's own, then those from tables: the writable ones first.
    keys: list[Pubkey]
    writable: list[Pubkey]
    instructions: list[Instruction]
    unit_limit: int
    unit_price: int
    fee: int


def load(
    transaction: VersionedTransaction, account: Callable[[Pubkey], Account | None], slot: int
) -> LoadedTransaction:
    message, header = transaction.message, transaction.message.header
    own, signers = message.account_keys, header.num_required_signatures
    more_writable, more_readonly = _look_up(message, account, slot)
    keys = own + more_writable + more_readonly
    if len(set(keys)) < len(keys):
        raise TransactionDropped("AccountLoadedTwice")
    if len(keys) > MAX_ACCOUNTS:
        raise TransactionDropped("TooManyAccountLocks")
    programs = {own[each.program_id_index] for each in message.instructions}
    own_writable = own[: signers - header.num_readonly_signed_accounts]
    own_writable += own[signers : len(own) - header.num_readonly_unsigned_accounts]
    writable = [key for key in own_writable + more_writable if key not in programs]
    metas = [AccountMeta(key, index < signers, key in writable) for index, key in enumerate(keys)]
    instructions = [
        Instruction(own[each.program_id_index], each.data, [metas[i] for i in each.accounts])
        for each in message.instructions
    ]
    limit, price, priority = _budget(message)
    fee = signers * SIGNATURE_LAMPORTS + priority
    return LoadedTransaction(transaction, keys, writable, instructions, limit, price, fee)


def fee_of(message: VersionedMessage) -> int:
    return message.header.num_required_signatures * SIGNATURE_LAMPORTS + _budget(message)[2]


def _look_up(
    message: VersionedMessage, account: Callable[[Pubkey], Account | None], slot: int
) -> tuple[list[Pubkey], list[Pubkey]]:
    writable: list[Pubkey] = []
    readonly: list[Pubkey] = []
    for lookup in message.address_table_lookups if isinstance(message, MessageV0) else ():
        if (stored := account(lookup.account_key)) is None:
            raise TransactionDropped("AddressLookupTableNotFound")
        if stored.owner != LOOKUP_TABLES:
            raise TransactionDropped("InvalidAddressLookupTableOwner")
        table = AddressLookupTable.deserialize(stored.data)
        addresses = table.addresses
        if table.meta.last_extended_slot == slot:  # New entries serve from the next slot on.
            addresses = addresses[: table.meta.last_extended_slot_start_index]
        try:
            writable += [addresses[index] for index in lookup.writable_indexes]
            readonly += [addresses[index] for index in lookup.readonly_indexes]
        except IndexError:
            raise TransactionDropped("InvalidAddressLookupTableIndex") from None
    return writable, readonly


def _budget(message: VersionedMessage) -> tuple[int, int, int]:
    """Compute limit, price per unit in micro-lamports, and priority fee."""
    if isinstance(message, MessageV1):
        limit, priority = message.config.compute_unit_limit or 0, message.config.priority_fee or 0
        return min(limit, MAX_UNITS), priority * 10**6 // max(limit, 1), priority
    settings: dict[bytes, int] = {}
    for index, each in enumerate(message.instructions):
        if message.account_keys[each.program_id_index] == COMPUTE_BUDGET:
            if each.data[:1] in settings:
                raise TransactionDropped({"DuplicateInstruction": index})
            settings[each.data[:1]] = int.from_bytes(each.data[1:9], "little")
    default = DEFAULT_UNITS * (len(message.instructions) - len(settings))
    limit, price = min(settings.get(b"\x02", default), MAX_UNITS), settings.get(b"\x03", 0)
    return limit, price, -(-limit * price // 10**6)
