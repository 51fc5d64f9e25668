"""The accounts in which Circle's two programs keep their settings, and what they start with."""

import struct
from collections.abc import Sequence
from typing import Final, NamedTuple, Self

from solders.pubkey import Pubkey
from solders.token.state import Mint, TokenAccount, TokenAccountState

from tollway.chains.families import known_networks
from tollway.chains.solana.addresses import TOKEN, derived, token_account
from tollway.chains.solana.cctp import tag
from tollway.devnet.addresses import as_32_bytes
from tollway.devnet.solana.bank import Bank

TRANSMITTER: Final = Pubkey.from_string("CCTPV2Sm4AdWt5296sk4P66VBZ7bEhcARwFaaS9YPbeC")
MESSENGER: Final = Pubkey.from_string("CCTPV2vPZJS2u2BBsUoscuikbYjnpFmbFsvVuJdgUMQe")
DOMAIN: Final = 5
FEE_RECIPIENT: Final = Pubkey(b"receives the fees of local CCTP.")
BURN_LIMIT: Final = 10_000_000 * 10**6
# On Solana a "mint" is a transfer out of Circle's custody account.
CUSTODY_USDC: Final = 1_000_000_000 * 10**6

# Paused, domain, version, signatures needed, number of attesters; after four roles.
_TRANSMITTER: Final = struct.Struct("<128x?IIII")
# Body version, bump, fee recipient, minimum fee; among four roles.
MESSENGER_STATE: Final = struct.Struct("<96xIB32s32xI")
# Paused, bump; after two roles.
MINTER_STATE: Final = struct.Struct("<64x?B")
# Domain, token messenger.
REMOTE_STATE: Final = struct.Struct("<I32s")
# Custody, mint, burn limit; then counters, which the model does not keep, and two bumps.
LOCAL_TOKEN_STATE: Final = struct.Struct("<32s32sQ50x")
# Domain, remote token, local token; then a bump.
PAIR_STATE: Final = struct.Struct("<I32s32sx")


class TransmitterState(NamedTuple):
    paused: bool
    domain: int
    version: int
    threshold: int
    attesters: Sequence[bytes]
    max_body_bytes: int = 8192

    @classmethod
    def decode(cls, data: bytes) -> Self:
        paused, domain, version, threshold, count = _TRANSMITTER.unpack_from(data)
        *attesters, max_body = struct.unpack_from(f"<{'32s' * count}Q", data, _TRANSMITTER.size)
        return cls(paused, domain, version, threshold, attesters, max_body)

    def encode(self) -> bytes:
        fixed = _TRANSMITTER.pack(*self[:4], len(self.attesters))
        return fixed + b"".join(self.attesters) + struct.pack("<Q", self.max_body_bytes)


def install(
    bank: Bank, usdc: Pubkey, authority: Pubkey, peers: Sequence[str], attesters: Sequence[str]
) -> None:
    """Puts USDC and CCTP at their real addresses."""

    def state(program: Pubkey, seeds: Sequence[bytes], kind: str, data: bytes) -> Pubkey:
        address = derived(program, *seeds)
        bank.create(address, program, tag(f"account:{kind}") + data)
        return address

    def tokens(address: Pubkey, owner: Pubkey, amount: int) -> None:
        account = TokenAccount(usdc, owner, amount, None, TokenAccountState.Initialized, None, 0)
        bank.create(address, TOKEN, bytes(account))

    signers = [as_32_bytes(attester) for attester in attesters]
    transmitter = TransmitterState(False, DOMAIN, 1, len(signers), signers).encode()
    state(TRANSMITTER, [b"message_transmitter"], "MessageTransmitter", transmitter)
    messenger = MESSENGER_STATE.pack(1, 254, bytes(FEE_RECIPIENT), 0)
    state(MESSENGER, [b"token_messenger"], "TokenMessenger", messenger)
    minter = state(MESSENGER, [b"token_minter"], "TokenMinter", MINTER_STATE.pack(False, 253))
    custody = derived(MESSENGER, b"custody", bytes(usdc))
    local = LOCAL_TOKEN_STATE.pack(bytes(custody), bytes(usdc), BURN_LIMIT)
    local_token = state(MESSENGER, [b"local_token", bytes(usdc)], "LocalToken", local)

    bank.create(usdc, TOKEN, bytes(Mint(authority, CUSTODY_USDC, 6, True, authority)))
    tokens(custody, minter, CUSTODY_USDC)
    tokens(token_account(FEE_RECIPIENT, usdc), FEE_RECIPIENT, 0)

    for peer in (known_networks()[name] for name in peers):
        domain, token = peer["domain"], as_32_bytes(peer["usdc"])
        remote = REMOTE_STATE.pack(domain, as_32_bytes(peer["tokenMessenger"]))
        pair = PAIR_STATE.pack(domain, token, bytes(local_token))
        seed = b"%d" % domain
        state(MESSENGER, [b"remote_token_messenger", seed], "RemoteTokenMessenger", remote)
        state(MESSENGER, [b"token_pair", seed, token], "TokenPair", pair)
