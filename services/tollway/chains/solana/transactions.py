"""Turns instructions into signed bytes, at a bounded price."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Final

from msgspec import Struct
from solders.address_lookup_table_account import AddressLookupTableAccount
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.hash import Hash
from solders.instruction import Instruction
from solders.message import MessageV0, to_bytes_versioned
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from tollway.chains.ports import Signed
from tollway.chains.solana.addresses import MEMO
from tollway.chains.solana.keys import Key, address_of, sign_messages
from tollway.chains.solana.node import BLOCKHASH_BLOCKS
from tollway.chains.solana.settings import SolanaNetwork
from tollway.messages.calls import Payment

MAX_BYTES: Final = 1232
MAX_UNITS: Final = 1_400_000
# A mint has about this much room to spare.
MAX_MEMO_BYTES: Final = 100
# The note that holds the last block height at which a transaction can land.
LAST_HEIGHT: Final = "lastValidBlockHeight"


class UnsignedTransaction(Struct, frozen=True):
    """A transaction whose message is complete, with the keys of ours that must still sign it."""

    transaction: VersionedTransaction
    signers: Sequence[Key]
    last_height: int

    @property
    def message(self) -> bytes:
        return to_bytes_versioned(self.transaction.message)

    def with_signatures(self, ours: Mapping[Pubkey, Signature]) -> Signed:
        """Puts each of our signatures in its place. A buyer's stays where it is."""
        message = self.transaction.message
        required = message.account_keys[: message.header.num_required_signatures]
        if not {required[0]} <= ours.keys() <= set(required):
            raise ValueError("the keys that signed are not the transaction's signers")
        places = zip(required, self.transaction.signatures, strict=True)
        signatures = [ours.get(address, given) for address, given in places]
        return Signed(
            tx_hash=str(signatures[0]),
            raw=bytes(VersionedTransaction.populate(message, signatures)),
            signer=str(message.account_keys[0]),
            notes={LAST_HEIGHT: self.last_height},
        )


class TransactionPlan(Struct, frozen=True, kw_only=True):
    """A transaction of our own that still lacks its blockhash and price."""

    # The fee payer first.
    signers: Sequence[Key]
    instructions: Sequence[Instruction]
    tables: Sequence[AddressLookupTableAccount] = ()
    units: int = MAX_UNITS

    def compile(self, blockhash: Hash, last_height: int, price: int) -> UnsignedTransaction:
        budget = [set_compute_unit_limit(self.units), set_compute_unit_price(price)]
        payer, instructions = address_of(self.signers[0]), [*budget, *self.instructions]
        message = MessageV0.try_compile(payer, instructions, self.tables, blockhash)
        blank = VersionedTransaction.populate(message, [Signature.default()] * len(self.signers))
        return UnsignedTransaction(blank, self.signers, last_height)

    def unsigned(self) -> bytes:
        """The bytes to simulate. They are unsigned, so that a node cannot make them land."""
        return bytes(self.compile(Hash.default(), 0, 0).transaction)


async def sign_all(transactions: Sequence[UnsignedTransaction]) -> list[Signed]:
    """The signed transactions, in order. Each key is asked once."""
    requests = [(key, each.message) for each in transactions for key in each.signers]
    signatures = iter(await sign_messages(requests))
    return [
        each.with_signatures({address_of(key): next(signatures) for key in each.signers})
        for each in transactions
    ]


def memo(effect_key: str) -> Instruction:
    """A memo with the effect's key. Without it, equal transfers could be one transaction."""
    text = effect_key.encode()
    if len(text) > MAX_MEMO_BYTES:
        text = hashlib.sha256(text).hexdigest().encode()
    return Instruction(MEMO, text, [])


def unit_limit(simulated: int) -> int:
    """The compute limit to ask for: near the simulated use, since the fee is charged on it."""
    return min(MAX_UNITS, simulated * 6 // 5 + 3_000) if simulated else MAX_UNITS


def unit_price(recent: Sequence[int], network: SolanaNetwork) -> int:
    """A price that three in four recent blocks took, within the bounds. It cannot be raised."""
    going = sorted(recent)[len(recent) * 3 // 4] if recent else 0
    return min(max(going, network.min_price_micro_lamports), network.max_price_micro_lamports)


def last_height_of(payment: Payment) -> int:
    """The latest that a pull can expire, as its blockhash already existed when it was checked."""
    return payment.anchor + BLOCKHASH_BLOCKS


def unsigned_pull(payment: Payment, fee_payer: Key) -> UnsignedTransaction:
    """The buyer's transaction. It has one hash, however often the fee payer signs it."""
    transaction = VersionedTransaction.from_bytes(payment.authorization)
    return UnsignedTransaction(transaction, [fee_payer], last_height_of(payment))
