"""Channels and their final claims as they are stored. A field is a column."""

from datetime import UTC, datetime

from msgspec import Struct

from tollway.messages.calls import Payment
from tollway.saga.channels.calls import ClaimRow
from tollway.saga.channels.contract import ChannelConfig, ChannelState, Voucher


class Sighting(Struct, frozen=True, kw_only=True):
    """The sum of a channel's claims in one block."""

    total: int
    height: int
    time: int
    # How far the search for their events has come, where one pass could not finish it.
    searched: int = 0


class Channel(Struct, frozen=True, kw_only=True):
    id: str
    network: str
    merchant_id: str
    config: ChannelConfig
    # Its receiver is the merchant's own wallet, and not a treasury.
    direct: bool
    created_at: datetime
    # Of the seller's last claim. The settlement that it becomes continues that trace.
    traceparent: str = ""

    # The best voucher that we have seen, and how much of it the seller has charged, if less.
    voucher: Voucher | None = None
    charged: int = 0
    # The deposits and refunds that we have sent since its last claim.
    unbilled_calls: int = 0

    # The chain's newest state, as last read.
    state: ChannelState = ChannelState()
    read_at: datetime | None = None
    # Where that was last seen to change, until that block is final. Then 0.
    changed_height: int = 0
    # The longer since this, the less often it is read.
    active_at: datetime
    due_at: datetime

    # Its claims up to this total are settlements, or were made before it was known here.
    credited: int = 0
    # Where a search for claims beyond `credited` starts.
    anchor: int = 0
    # No such claim is as old as this Unix time.
    credited_until: int = 0
    # The first sight of claims beyond `credited`. Their events are read once its block is final.
    awaited: Sighting | None = None

    @property
    def best_row(self) -> ClaimRow | None:
        if self.voucher is None:
            return None
        config, voucher = self.config, self.voucher
        return ClaimRow(channel_id=self.id, config=config, voucher=voucher, total=self.charged)


class FinalClaim(Struct, frozen=True, kw_only=True):
    """A claim in a final block. The coordinator makes its settlement."""

    settlement_id: str
    channel_id: str
    payment: Payment
    tx_hash: str


class Withdrawal(Struct, frozen=True, kw_only=True):
    """A buyer has begun to take its money back. What is not claimed by `ends_at` is lost."""

    amount: int
    started_at: datetime
    ends_at: datetime


def withdrawal_of(config: ChannelConfig, state: ChannelState) -> Withdrawal | None:
    if not (started := state.withdrawal_started):
        return None
    return Withdrawal(
        amount=state.withdrawing,
        started_at=datetime.fromtimestamp(started, UTC),
        ends_at=datetime.fromtimestamp(started + config.withdraw_delay, UTC),
    )
