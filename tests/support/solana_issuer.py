"""What USDC's issuer can do on a local Solana."""

from contextlib import asynccontextmanager

from solders.instruction import Instruction
from solders.pubkey import Pubkey

from tollway.chains.solana.addresses import TOKEN, token_account
from tollway.chains.solana.tokens import readonly, writable
from tollway.devnet.solana.faucet import FAUCET
from tollway.devnet.solana.local import by_faucet

FREEZE_ACCOUNT, THAW_ACCOUNT = b"\x0a", b"\x0b"


@asynccontextmanager
async def frozen_account(chain, wallet):
    """Inside, the issuer has frozen the wallet's USDC."""
    mint, wallet = map(Pubkey.from_string, (chain.network.usdc, wallet))
    authority = readonly(FAUCET.pubkey(), signer=True)
    accounts = [writable(token_account(wallet, mint)), readonly(mint), authority]
    await by_faucet(chain.rpc, [Instruction(TOKEN, FREEZE_ACCOUNT, accounts)])
    try:
        yield
    finally:
        await by_faucet(chain.rpc, [Instruction(TOKEN, THAW_ACCOUNT, accounts)])
