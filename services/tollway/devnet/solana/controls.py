"""What Circle's roles can set on its two programs, for rehearsals and tests."""

import struct
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct
from solders.account import Account
from solders.pubkey import Pubkey

from tollway.chains.solana.addresses import derived
from tollway.chains.solana.cctp import tag
from tollway.devnet.solana.bank import Bank
from tollway.devnet.solana.cctp_state import MESSENGER, TRANSMITTER
from tollway.devnet.solana.messenger import MIN_FEE_SCALE


class Controls(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """What is left out stays as it is."""

    transmitter_paused: bool | None = None
    minter_paused: bool | None = None
    burn_limit: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    min_fee: Annotated[int, Meta(ge=0, lt=MIN_FEE_SCALE)] | None = None
    # By wallet: whether it is on the denylist.
    denylisted: dict[str, bool] = {}

    def accounts(self, bank: Bank, usdc: Pubkey) -> Iterator[tuple[Pubkey, Account | None]]:
        """The accounts that change, as they are afterwards."""
        # Each field's account, offset and layout.
        for address, offset, layout, value in (
            (derived(TRANSMITTER, b"message_transmitter"), 136, "?", self.transmitter_paused),
            (derived(MESSENGER, b"token_minter"), 72, "?", self.minter_paused),
            (derived(MESSENGER, b"token_messenger"), 173, "<I", self.min_fee),
            (derived(MESSENGER, b"local_token", bytes(usdc)), 72, "<Q", self.burn_limit),
        ):
            if value is not None and (old := bank.get(address)):
                struct.pack_into(layout, data := bytearray(old.data), offset, value)
                yield address, Account(old.lamports, bytes(data), old.owner)
        for text, is_listed in self.denylisted.items():
            wallet = bytes(Pubkey.from_string(text))
            listing = tag("account:DenylistedAccount") + wallet
            entry = Account(bank.rent(len(listing)), listing, MESSENGER)
            yield derived(MESSENGER, b"denylist_account", wallet), entry if is_listed else None
