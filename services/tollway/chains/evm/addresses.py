"""EVM addresses. Tollway always spells them with the EIP-55 checksum, so `==` compares them."""

import re
from functools import lru_cache
from typing import Final, Self

from coincurve import PublicKey
from msgspec import Struct

from tollway.chains.evm.hashing import keccak
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.ports import Misconfigured

ZERO: Final = "0x" + "00" * 20
# Precompiles and the customary burn addresses lie below this, and no one has their keys.
FIRST_ORDINARY: Final = 2**16

_ADDRESS: Final = re.compile(r"0[xX]([0-9a-fA-F]{40})")


def address(text: str) -> str:
    if not (match := _ADDRESS.fullmatch(text.strip())):
        raise ValueError("expected an EVM address: 0x and 40 hex digits")
    return from_bytes(bytes.fromhex(match[1]))


@lru_cache(maxsize=4096)
def from_bytes(data: bytes) -> str:
    """The address in the last 20 bytes."""
    digits = data[-20:].hex()
    marks = keccak(digits.encode()).hex()
    return "0x" + "".join(d.upper() if m > "7" else d for d, m in zip(digits, marks, strict=False))


def to_bytes(account: str) -> bytes:
    return bytes.fromhex(account[2:])


@lru_cache(maxsize=4096)
def padded(account: str) -> bytes:
    return bytes(12) + to_bytes(account)


def of_public_key(key: PublicKey) -> str:
    return from_bytes(keccak(key.format(compressed=False)[1:]))


# A payment's signature comes twice: to `/verify`, and then to `/settle`.
@lru_cache(maxsize=8192)
def recover(digest: bytes, r_s_parity: bytes) -> str | None:
    try:
        return of_public_key(PublicKey.from_signature_and_message(r_s_parity, digest, hasher=None))
    except ValueError:
        return None


class Accounts(Struct, frozen=True, kw_only=True):
    """The addresses in a network's settings, validated and checksummed."""

    usdc: str
    messenger: str
    transmitter: str
    treasury: str
    gas: tuple[str, ...]
    factories: tuple[str, ...]
    # Our addresses on other networks, in lower case. Those networks' settings validate them.
    elsewhere: frozenset[str] = frozenset()
    other_treasuries: tuple[str, ...] = ()

    @classmethod
    def of(cls, network: EvmNetwork) -> Self:
        def checked(setting: str, text: str) -> str:
            try:
                return address(text)
            except ValueError as error:
                raise Misconfigured(f"{network.id}: {setting}: {error}") from None

        accounts = cls(
            usdc=checked("usdc", network.usdc),
            messenger=checked("tokenMessenger", network.token_messenger),
            transmitter=checked("messageTransmitter", network.message_transmitter),
            treasury=checked("treasury", network.treasury),
            gas=tuple(checked("gasAddresses", text) for text in network.gas_addresses),
            factories=tuple(checked("walletFactories", text) for text in network.wallet_factories),
            elsewhere=frozenset(text.strip().lower() for text in network.own_addresses),
            other_treasuries=tuple(
                checked("otherTreasuries", other.address) for other in network.other_treasuries
            ),
        )
        if set(accounts.treasuries) & set(accounts.gas):
            raise Misconfigured(f"{network.id}: gasAddresses: the treasury cannot be a gas key")
        return accounts

    @property
    def treasuries(self) -> tuple[str, ...]:
        return (self.treasury, *self.other_treasuries)

    def is_ours(self, account: str) -> bool:
        return account in self.treasuries or account in self.gas

    def wallet(self, text: str) -> str:
        wallet, digits = address(text), text.strip()[2:]
        if digits not in (wallet[2:], digits.lower(), digits.upper()):
            raise ValueError("the address fails its checksum, so a digit may be mistyped")
        if int(wallet, 16) < FIRST_ORDINARY:
            raise ValueError("no one holds the key of this address")
        if wallet in (self.usdc, self.messenger, self.transmitter):
            raise ValueError("this is the address of USDC or CCTP, where a payout would be lost")
        if self.is_ours(wallet) or wallet.lower() in self.elsewhere:
            raise ValueError("this is one of Tollway's own accounts")
        return wallet
