"""Addresses: the well-known ones, the configured ones, and those that people type."""

from typing import Final, Self

import msgspec
from solders.pubkey import Pubkey

from tollway.chains.ports import Misconfigured
from tollway.chains.solana.derivation import ASSOCIATED_TOKEN as ASSOCIATED_TOKEN
from tollway.chains.solana.derivation import TOKEN as TOKEN
from tollway.chains.solana.derivation import derived as derived
from tollway.chains.solana.derivation import token_account as token_account
from tollway.chains.solana.settings import SolanaNetwork

SYSTEM: Final = Pubkey.default()
TOKEN_2022: Final = Pubkey.from_string("TokenzQdBNbLqP5VEhdkAS6EPFLC1PHnBqCXEpPxuEb")
COMPUTE_BUDGET: Final = Pubkey.from_string("ComputeBudget111111111111111111111111111111")
LOOKUP_TABLES: Final = Pubkey.from_string("AddressLookupTab1e1111111111111111111111111")
MEMO: Final = Pubkey.from_string("MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr")
LIGHTHOUSE: Final = Pubkey.from_string("L2TExMFKdjpN9kozasaurPirfHy9P8sbXoAN1qA3S95")
CLOCK: Final = Pubkey.from_string("SysvarC1ock11111111111111111111111111111111")
INCINERATOR: Final = Pubkey.from_string("1nc1nerator11111111111111111111111111111111")

NEVER_WALLETS: Final = frozenset(
    {SYSTEM, TOKEN, TOKEN_2022, ASSOCIATED_TOKEN, COMPUTE_BUDGET, MEMO, LIGHTHOUSE, INCINERATOR}
)


def parse_address(text: str) -> Pubkey:
    try:
        return Pubkey.from_string(text.strip())
    except ValueError:
        raise ValueError("a Solana address is 32 bytes in base58") from None


class Addresses(msgspec.Struct, frozen=True, kw_only=True):
    """The addresses in a network's settings, parsed."""

    usdc: Pubkey
    messenger: Pubkey
    transmitter: Pubkey
    treasury: Pubkey
    gas: tuple[Pubkey, ...]
    lookup_table: Pubkey | None
    other_treasuries: tuple[Pubkey, ...] = ()

    @classmethod
    def of(cls, network: SolanaNetwork) -> Self:
        def setting(name: str, text: str) -> Pubkey:
            try:
                return parse_address(text)
            except ValueError as error:
                raise Misconfigured(f"{name} of {network.id}: {error}") from None

        table = network.lookup_table
        addresses = cls(
            usdc=setting("usdc", network.usdc),
            messenger=setting("tokenMessenger", network.token_messenger),
            transmitter=setting("messageTransmitter", network.message_transmitter),
            treasury=setting("treasury", network.treasury),
            gas=tuple(setting("gasAddresses", text) for text in network.gas_addresses),
            lookup_table=setting("lookupTable", table) if table else None,
            other_treasuries=tuple(
                setting("otherTreasuries", other.address) for other in network.other_treasuries
            ),
        )
        if set(addresses.treasuries) & set(addresses.gas):
            raise Misconfigured(f"the treasury of {network.id} must not be a gas address too")
        return addresses

    @property
    def treasuries(self) -> tuple[Pubkey, ...]:
        return (self.treasury, *self.other_treasuries)

    @property
    def treasury_tokens(self) -> Pubkey:
        return self.tokens_of(self.treasury)

    def tokens_of(self, wallet: Pubkey) -> Pubkey:
        return token_account(wallet, self.usdc)

    def is_ours(self, address: Pubkey) -> bool:
        return address in self.treasuries or address in self.gas
