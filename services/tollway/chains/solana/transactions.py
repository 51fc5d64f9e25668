"""Turns instructions into signed bytes, at a bounded price."""

import hashlib
from collections.abc import Sequence
from typing import Final

from msgspec import Struct
from solders.address_lookup_table_account import AddressLookupTableAccount
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.hash import Hash
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.message import MessageV0, to_bytes_versioned
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from tollway.chains.ports import Signed
from tollway.chains.solana.addresses import MEMO
from tollway.chains.solana.node import BLOCKHASH_BLOCKS
from tollway.chains.solana.settings import SolanaNetwork
from tollway.messages.calls import Payment

MAX_BYTES: Final = 1232
MAX_UNITS: Final = 1_400_000
# A mint has about this much room to spare.
MAX_MEMO_BYTES: Final = 100
# The note that holds the last block height at which a transaction can land.
LAST_HEIGHT: Final = "lastValidBlockHeight"


class Plan(Struct, frozen=True, kw_only=True):
    """A transaction of our own, short of blockhash and price."""

    # The fee payer first.
    signers: Sequence[Keypair]
    instructions: Sequence[Instruction]
    tables: Sequence[AddressLookupTableAccount] = ()
    units: int = MAX_UNITS

    def _message(self, blockhash: Hash, price: int) -> MessageV0:
        budget = [set_compute_unit_limit(self.units), set_compute_unit_price(price)]
        payer = self.signers[0].pubkey()
        return MessageV0.try_compile(payer, [*budget, *self.instructions], self.tables, blockhash)

    def unsigned(self) -> bytes:
        """For simulation. A node never sees a signature that the journal does not hold."""
        blanks = [Signature.default()] * len(self.signers)
        return bytes(VersionedTransaction.populate(self._message(Hash.default(), 0), blanks))

    def sign(self, blockhash: Hash, last_height: int, price: int) -> Signed:
        transaction = VersionedTransaction(self._message(blockhash, price), self.signers)
        return _signed(transaction, last_height)


def memo(effect_key: str) -> Instruction:
    """Keeps equal transfers apart: under one blockhash they would be one transaction."""
    text = effect_key.encode()
    if len(text) > MAX_MEMO_BYTES:
        text = hashlib.sha256(text).hexdigest().encode()
    return Instruction(MEMO, text, [])


def unit_limit(simulated: int) -> int:
    """The fee is charged on the limit, so it stays near what the simulation used."""
    return min(MAX_UNITS, simulated * 6 // 5 + 3_000) if simulated else MAX_UNITS


def unit_price(recent: Sequence[int], network: SolanaNetwork) -> int:
    """Enough for three recent blocks in four, since a bid cannot be raised later."""
    going = sorted(recent)[len(recent) * 3 // 4] if recent else 0
    return min(max(going, network.min_price_micro_lamports), network.max_price_micro_lamports)


def last_height_of(payment: Payment) -> int:
    """Its blockhash was known at the height of its check, so it lasts no longer than this."""
    return payment.anchor + BLOCKHASH_BLOCKS


def countersign(payment: Payment, fee_payer: Keypair) -> Signed:
    """Always gives the same bytes, so a pull has one hash however often it is signed."""
    transaction = VersionedTransaction.from_bytes(payment.authorization)
    ours = fee_payer.sign_message(to_bytes_versioned(transaction.message))
    complete = VersionedTransaction.populate(
        transaction.message, [ours, *transaction.signatures[1:]]
    )
    return _signed(complete, last_height_of(payment))


def _signed(transaction: VersionedTransaction, last_height: int) -> Signed:
    return Signed(
        tx_hash=str(transaction.signatures[0]),
        raw=bytes(transaction),
        signer=str(transaction.message.account_keys[0]),
        notes={LAST_HEIGHT: last_height},
    )
