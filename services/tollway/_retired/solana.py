from typing import Any

from base58 import BITCOIN_ALPHABET, b58decode, b58encode
from solders.hash import Hash
from solders.keypair import Keypair

from tollway.chains.ports import Keys, Signed
from tollway.chains.rpc import JsonRpc
from tollway.chains.solana import keys as solana_keys
from tollway.chains.solana import lookup_table
from tollway.chains.solana.addresses import Addresses
from tollway.chains.solana.event_seed import EventSeed
from tollway.chains.solana.node import BLOCKHASH_BLOCKS, SEARCHED_SLOTS, Node, Tip
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.solana.transactions import TransactionPlan, UnsignedTransaction, unsigned_pull
from tollway.messages.calls import Payment

MAX_JUMPS = 12
ALPHABET = BITCOIN_ALPHABET.decode()


def decode(text: str) -> bytes:
    return b58decode(text)


def encode(data: bytes) -> str:
    return b58encode(data).decode()


def _keypair(key: object) -> Any:
    return key._keypair if isinstance(key, solana_keys.MemorySigner) else key


class Keyring(solana_keys.Signers):
    """Hands out keypairs in the place of signers."""

    def __init__(self, keys: Keys, ours: Addresses) -> None:
        super().__init__(keys, ours)
        self.gas = {address: _keypair(signer) for address, signer in self.gas.items()}
        self._treasury = _keypair(self._treasury)


def event_key(treasury: Keypair, network: str, effect_key: str) -> Keypair:
    return solana_keys._event_keypair(EventSeed.of_secret(treasury.secret()), network, effect_key)


def _sign(unsigned: UnsignedTransaction) -> Signed:
    keypairs = map(_keypair, unsigned.signers)
    return unsigned.with_signatures(
        {k.pubkey(): k.sign_message(unsigned.message) for k in keypairs}
    )


def sign_plan(self: TransactionPlan, blockhash: Hash, last_height: int, price: int) -> Signed:
    return _sign(self.compile(blockhash, last_height, price))


def countersign(payment: Payment, fee_payer: Keypair) -> Signed:
    return _sign(unsigned_pull(payment, fee_payer))


async def set_up(network: SolanaNetwork, rpc: JsonRpc, gas_key: str) -> str:
    return await lookup_table.create(network, rpc, Keys(gas=(gas_key,)))


async def holds(self: Node, heights: range, tip: Tip) -> bool:
    """Whether the node lists each of these blocks."""
    slot, height = tip.absolute_slot, tip.block_height
    for _ in range(MAX_JUMPS):
        # Slots are skipped and heights are not, so a jump can fall short.
        slot = max(0, slot - (height - heights.start) - BLOCKHASH_BLOCKS)
        slots = await self.slots(slot, slot + SEARCHED_SLOTS)
        if not slots:
            return False
        if (height := await self.height_at(slots[0])) <= heights.start:
            place = heights[-1] - height
            return place < len(slots) and await self.height_at(slots[place]) == heights[-1]
    return False
