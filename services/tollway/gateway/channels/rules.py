"""Whether a channel's state allows what a seller asks. Pure. Each check raises `Refusal`."""

from typing import Final

from msgspec.structs import replace

from tollway.chains.channel_ports import reason
from tollway.chains.ports import Refusal
from tollway.saga.channels.calls import ChannelRefund, ClaimRow, refundable
from tollway.saga.channels.contract import ChannelConfig, ChannelState
from tollway.saga.channels.records import Channel

# A stock seller serves for five more minutes without asking us, and a claim then needs some more.
LAST_SALE_BEFORE_WITHDRAWAL_SECONDS: Final = 480
MAX_CALLS_WITHOUT_SALE: Final = 4


def to_report(newest: ChannelState, deep: ChannelState) -> ChannelState:
    """Sellers serve against this. Money counts as in at `answerDepth`, and as out at once."""
    return replace(newest, balance=min(newest.balance, deep.balance))


def for_seller(config: ChannelConfig, state: ChannelState, now: float, keep: int) -> ChannelState:
    """Returns the state without what the buyer is withdrawing, which stock sellers overlook.

    Its balance stays as high as `keep` while there is time to claim that much.
    """
    if not state.withdrawal_started:
        return state
    seconds_left = state.withdrawal_started + config.withdraw_delay - now
    keep = keep if seconds_left >= LAST_SALE_BEFORE_WITHDRAWAL_SECONDS else 0
    staying = max(state.claimed, state.balance - state.withdrawing, min(keep, state.balance))
    return replace(state, balance=staying)


def check_sale(row: ClaimRow, state: ChannelState, now: float, arriving: int = 0) -> None:
    """`arriving` is a deposit that is not in the state yet."""
    check_covered(row, state.balance + arriving)
    if row.total <= state.claimed:
        raise _below_claimed(state)
    if row.total > for_seller(row.config, state, now, row.total).balance + arriving:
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


def check_worth_gas(refund: ChannelRefund, channel: Channel) -> None:
    """A stock seller passes on every request for a part, and charges the buyer nothing for it."""
    has_sales = any(row.total > channel.state.claimed for row in refund.claim.rows)
    is_part = refund.amount < channel.state.unclaimed
    if is_part and not has_sales and channel.unbilled_calls >= MAX_CALLS_WITHOUT_SALE:
        detail = "too many parts were refunded since the last sale: ask for all that is left"
        raise Refusal(reason("refund_amount_invalid"), detail)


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
