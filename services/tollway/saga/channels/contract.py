"""A channel as its contract knows it. Amounts are atomic units, and times are Unix seconds."""

from msgspec import Struct


class ChannelConfig(Struct, frozen=True, kw_only=True):
    """What never changes about a channel. Its id is a digest of this."""

    payer: str
    # Signs the vouchers. The zero address leaves that to the payer, which may be a contract.
    payer_authorizer: str
    receiver: str
    # Signs claims and refunds.
    receiver_authorizer: str
    token: str
    withdraw_delay: int
    salt: bytes

    @property
    def payer_signs(self) -> bool:
        """Then its vouchers are good only for as long as the payer, if a contract, says so."""
        return not self.payer_authorizer.strip("0x")


class Voucher(Struct, frozen=True):
    """The buyer's consent that all claims on its channel may add up to `ceiling`."""

    ceiling: int
    signature: bytes


class ChannelState(Struct, frozen=True, kw_only=True):
    # Deposits, less refunds and withdrawals. Claims do not lower it.
    balance: int = 0
    claimed: int = 0
    # What the buyer has asked to take back, and when. Both are 0 while it has not.
    withdrawing: int = 0
    withdrawal_started: int = 0
    refund_nonce: int = 0

    @property
    def unclaimed(self) -> int:
        return self.balance - self.claimed


class Reading(Struct, frozen=True, kw_only=True):
    """The states of some channels in one block, by id."""

    height: int
    time: int
    states: dict[str, ChannelState]
    block_hash: str = ""


class Receivable(Struct, frozen=True, kw_only=True):
    """All that was ever claimed for one receiver, and swept to it, as of one block."""

    height: int
    claimed: int
    swept: int
    block_hash: str = ""


class Claimed(Struct, frozen=True, kw_only=True):
    """One event: a channel's claims went from `start` up to `total`."""

    channel_id: str
    start: int
    total: int
    tx_hash: str
    height: int


class Search(Struct, frozen=True):
    """The claims that a node shows in a run of final blocks, which ends at `last_height`."""

    events: list[Claimed]
    last_height: int
