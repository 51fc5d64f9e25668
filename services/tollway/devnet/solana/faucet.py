"""The key that hands out local SOL and USDC. It is no secret, and worth nothing elsewhere."""

import hashlib
from typing import Final

from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from spl.token import instructions
from spl.token.models import MintToParams

from tollway.chains.solana.addresses import TOKEN, token_account

# It is USDC's mint and freeze authority too.
FAUCET: Final = Keypair.from_seed(hashlib.sha256(b"tollway devnet faucet").digest())
SOL: Final = 10**9
FAUCET_LAMPORTS: Final = 500_000_000 * SOL


def mint_to(mint: Pubkey, wallet: Pubkey, amount: int) -> Instruction:
    account, faucet = token_account(wallet, mint), FAUCET.pubkey()
    return instructions.mint_to(
        MintToParams(
            program_id=TOKEN, mint=mint, dest=account, mint_authority=faucet, amount=amount
        )
    )
