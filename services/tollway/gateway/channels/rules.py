"""Whether a channel's state allows what a seller asks. Pure. Each check raises `Refusal`."""

from typing import Final

from msgspec.structs import replace

from tollway.chains.channel_ports import reason
from tollway.chains.ports import Refusal
from tollway.saga.channels.calls import ChannelRefund, ClaimRow, refundable
from tollway.saga.channels.contract import ChannelState

# A stock seller serves for five more minutes without asking us, and a claim then needs some more.
LAST_SALE_BEFORE_WITHDRAWAL_SECONDS: Final = 480


def to_report(newest: ChannelState, deep: ChannelState) -> ChannelState:
    """Sellers serve against this. Money counts as in at `answerDepth`, and as out at once."""
    return replace(newest, balance=min(newest.balance, deep.balance))


def check_sale(row: ClaimRow, state: ChannelState, now: float, arriving: int = 0) -> None:
    """`arriving` is a deposit that is not in the state yet. `now` is the chain's time."""
    check_covered(row, state.balance + arriving)
    if row.total <= state.claimed:
        raise _below_claimed(state)
    left = state.balance + arriving - state.withdrawing
    seconds_left = state.withdrawal_started + row.config.withdraw_delay - now
    if row.total > left and seconds_left < LAST_SALE_BEFORE_WITHDRAWAL_SECONDS:
        detail = f"the buyer is about to withdraw {state.withdrawing} of {state.balance}"
        raise Refusal(reason("cumulative_exceeds_balance"), detail)


def check_refund_voucher(row: ClaimRow, state: ChannelState) -> None:
    check_covered(row, state.balance)
    if row.total < state.claimed:
        raise _below_claimed(state)


def fitted(refund: ChannelRefund, state: ChannelState) -> ChannelRefund:
    """Returns the refund, cut to what the seller has not earned if it is ours to sign."""
    if refund.nonce != state.refund_nonce:
        detail = f"refundNonce: the channel's is {state.refund_nonce}"
        raise Refusal(reason("refund_payload"), detail)
    if not (amount := refundable(refund, state)):
        raise Refusal(reason("refund_no_balance"), "all that the channel holds is claimed")
    return refund if refund.signature else replace(refund, amount=amount, asked=refund.amount)


def repeats(refund: ChannelRefund, first: ChannelRefund) -> bool:
    """Whether a refund under the same nonce asks for the same. The first may have been cut."""
    totals = [[row.total for row in each.claim.rows] for each in (refund, first)]
    return totals[0] == totals[1] and refund.amount in (first.amount, first.asked)


def not_found(channel_id: str) -> Refusal:
    return Refusal(reason("channel_not_found"), f"the channel {channel_id} holds nothing")


def check_covered(row: ClaimRow, balance: int) -> None:
    if not balance:
        raise not_found(row.channel_id)
    if row.total > balance:
        detail = f"the voucher is for {row.total}, and the channel holds {balance}"
        raise Refusal(reason("cumulative_exceeds_balance"), detail)


def _below_claimed(state: ChannelState) -> Refusal:
    return Refusal(reason("cumulative_below_claimed"), f"{state.claimed} is claimed already")
