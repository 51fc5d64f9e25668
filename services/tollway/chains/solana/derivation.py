"""Addresses that programs derive, such as a wallet's token account."""

from functools import lru_cache
from typing import Final

from solders.pubkey import Pubkey

TOKEN: Final = Pubkey.from_string("TokenkegQfeZyiNwAJbNbGKPFXCWuBvf9Ss623VQ5DA")
ASSOCIATED_TOKEN: Final = Pubkey.from_string("ATokenGPvbdGVxr1b2hvZbsiqW5xWH25efTNsLJA8knL")


@lru_cache(maxsize=4096)
def derived(program: Pubkey, *seeds: bytes) -> Pubkey:
    return Pubkey.find_program_address(seeds, program)[0]


def token_account(wallet: Pubkey, mint: Pubkey) -> Pubkey:
    return derived(ASSOCIATED_TOKEN, bytes(wallet), bytes(TOKEN), bytes(mint))
