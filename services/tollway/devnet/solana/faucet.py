"""The key that hands out local SOL and USDC. It is no secret, and worth nothing elsewhere."""

import hashlib
import struct
from typing import Final

from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from tollway.chains.solana.addresses import TOKEN, token_account
from tollway.chains.solana.tokens import readonly, writable

# It is USDC's mint and freeze authority too.
FAUCET: Final = Keypair.from_seed(hashlib.sha256(b"tollway devnet faucet").digest())
SOL: Final = 10**9
FAUCET_LAMPORTS: Final = 500_000_000 * SOL

_MINT_TO: Final = 7


def mint_to(mint: Pubkey, wallet: Pubkey, amount: int) -> Instruction:
    accounts = [
        writable(mint),
        writable(token_account(wallet, mint)),
        readonly(FAUCET.pubkey(), signer=True),
    ]
    return Instruction(TOKEN, struct.pack("<BQ", _MINT_TO, amount), accounts)
