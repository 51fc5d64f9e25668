"""The Token program's accounts and instructions, and whether a wallet can be paid."""

import struct
from typing import Final, Self

from msgspec import Struct
from solders.account import Account
from solders.instruction import AccountMeta, Instruction
from solders.pubkey import Pubkey
from spl.token.instructions import create_idempotent_associated_token_account, transfer_checked
from spl.token.models import TransferCheckedParams

from tollway.chains.ports import Refusal
from tollway.chains.solana.addresses import TOKEN, TOKEN_2022, token_account

DECIMALS: Final = 6
# Opcode, amount, decimals. Each payment is read with this, which is faster than with `spl.token`.
TRANSFER_CHECKED: Final = struct.Struct("<BQB")
TRANSFER_CHECKED_OPCODE: Final = 12

# Mint, owner, amount, (delegate), state, (the rest).
_ACCOUNT: Final = struct.Struct("<32s32sQ36xB56x")
_FROZEN: Final = 2
_MINT: Final = struct.Struct("<44xB37x")


class TokenAccountInfo(Struct, frozen=True):
    """The state of a token account."""

    mint: Pubkey
    owner: Pubkey
    amount: int
    frozen: bool

    @classmethod
    def of(cls, account: Account | None) -> Self | None:
        """The token account's state, or None if the account is of any other kind."""
        if account is None or account.owner != TOKEN or len(account.data) != _ACCOUNT.size:
            return None
        mint, owner, amount, state = _ACCOUNT.unpack(account.data)
        return cls(Pubkey(mint), Pubkey(owner), amount, state == _FROZEN)


def mint_decimals(account: Account | None) -> int | None:
    if account is None or account.owner != TOKEN or len(account.data) != _MINT.size:
        return None
    return int(_MINT.unpack(account.data)[0])


def receiving(
    wallet: Pubkey, account: Account | None, tokens: Account | None
) -> TokenAccountInfo | None:
    """The wallet's USDC account, or None if it must be opened. Refuses one that cannot be paid."""
    # The chain would give these a token account too, from which no one could ever spend.
    if account is not None and (account.executable or account.owner in (TOKEN, TOKEN_2022)):
        kind = "a program" if account.executable else "a token account or a mint"
        raise Refusal("recipient_not_a_wallet", f"{wallet} is {kind}, not a wallet")
    info = TokenAccountInfo.of(tokens)
    if info is not None and info.frozen:
        raise Refusal("recipient_frozen", f"the USDC account of {wallet} is frozen", can_heal=True)
    if info is not None and info.owner != wallet:
        detail = f"the USDC account of {wallet} was handed over to {info.owner}"
        raise Refusal("recipient_account_reassigned", detail, can_heal=True)
    return info


def writable(address: Pubkey, *, signer: bool = False) -> AccountMeta:
    return AccountMeta(address, is_signer=signer, is_writable=True)


def readonly(address: Pubkey, *, signer: bool = False) -> AccountMeta:
    return AccountMeta(address, is_signer=signer, is_writable=False)


def transfer(mint: Pubkey, owner: Pubkey, recipient: Pubkey, amount: int) -> Instruction:
    """A transfer of USDC between the token accounts of two wallets."""
    params = TransferCheckedParams(
        program_id=TOKEN,
        source=token_account(owner, mint),
        mint=mint,
        dest=token_account(recipient, mint),
        owner=owner,
        amount=amount,
        decimals=DECIMALS,
    )
    return transfer_checked(params)


def open_account(mint: Pubkey, payer: Pubkey, wallet: Pubkey) -> Instruction:
    """Opens the wallet's token account. It succeeds too if the account exists by then."""
    return create_idempotent_associated_token_account(payer, wallet, mint)
