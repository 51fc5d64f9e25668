"""What Tollway sends to the channel contract, and how much of it is still to be done.

None of it takes money out of a treasury, and the contract lets none of it work twice.
"""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum, auto
from hashlib import sha256
from typing import Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tollway.messages.calls import Payment
from tollway.saga.channels.contract import ChannelConfig, ChannelState, Voucher

# As many as the stock sellers put into one claim.
MAX_ROWS: Final = 100
# What a call's effect key holds between its network and the call's id.
EFFECT_NAME: Final = "channel"


class ClaimRow(Struct, frozen=True, kw_only=True):
    channel_id: str
    config: ChannelConfig
    voucher: Voucher
    # All that the seller has charged on the channel, which can be less than the voucher allows.
    total: int


class Deposit(Struct, frozen=True, kw_only=True, tag="deposit"):
    channel_id: str
    payment: Payment


class Claim(Struct, frozen=True, kw_only=True, tag="claim"):
    # In a call, all have one authorizer.
    rows: tuple[ClaimRow, ...] = ()
    # From a seller that is its own authorizer. Then no row can be changed.
    signature: bytes | None = None


class ChannelRefund(Struct, frozen=True, kw_only=True, tag="refund"):
    """Claims what the seller has earned, and then gives the buyer back some of the rest."""

    channel_id: str
    config: ChannelConfig
    amount: int
    nonce: int
    signature: bytes | None = None
    claim: Claim = Claim()
    # What the seller asked for, before `amount` was cut to what the channel has left.
    asked: int = 0


class Sweep(Struct, frozen=True, kw_only=True, tag="sweep"):
    receiver: str
    # It is done once this much was ever swept to the receiver.
    until: int


Task = Deposit | Claim | ChannelRefund | Sweep


class CallStatus(StrEnum):
    SENDING = auto()
    # At `answerDepth`. It is followed until it is final, and sent again if it is reorganised away.
    INCLUDED = auto()
    FINAL = auto()
    FAILED = auto()


class ChannelCall(Struct, frozen=True, kw_only=True):
    """One task on its way to the chain. A field is a column."""

    id: str
    network: str
    # Whose authorizer signs for it. None for a sweep that no seller asked for.
    merchant_id: str | None
    task: Task
    channel_ids: tuple[str, ...]
    traceparent: str = ""
    created_at: datetime

    status: CallStatus = CallStatus.SENDING
    due_at: datetime | None
    failures: int = 0
    # Under which its last transaction was signed.
    effect_key: str = ""
    # None if someone else did the work.
    tx_hash: str | None = None
    # Of a block that shows it done.
    height: int = 0
    block_hash: str = ""
    reason: str = ""
    reason_code: str = ""
    # Which call to the gateway was told of a deposit's success.
    told: str | None = None


def new_call(
    network: str, merchant_id: str | None, task: Task, now: datetime, traceparent: str = ""
) -> ChannelCall:
    return ChannelCall(
        id=call_id(network, task),
        network=network,
        merchant_id=merchant_id,
        task=task,
        channel_ids=tuple(configs_of(task))
        if not isinstance(task, Deposit)
        else (task.channel_id,),
        traceparent=traceparent,
        created_at=now,
        due_at=now,
    )


def call_id(network: str, task: Task) -> str:
    """Returns an id that a repeat shares. No signature is part of it."""
    parts: tuple[object, ...]
    match task:
        case Deposit():
            parts = (task.payment.identity,)
        case Claim():
            parts = tuple(sorted((row.channel_id, row.total) for row in task.rows))
        case ChannelRefund():
            parts = (task.channel_id, task.nonce)
        case Sweep():
            parts = (task.receiver.lower(), task.until)
    return "cal_" + _digest((network, kind_of(task), *parts))


def effect_name(call: ChannelCall, work: Task) -> str:
    """Names one transaction for the call. Work that changes, or is asked anew, has another."""
    return f"{EFFECT_NAME}:{call.id}:{kind_of(work)}:{_digest((work, call.created_at))[:8]}"


def is_refund_key(effect_key: str) -> bool:
    return f":{EFFECT_NAME}:" in effect_key and ":refund:" in effect_key


def kind_of(task: Task) -> str:
    return str(task.__struct_config__.tag)


def configs_of(task: Task) -> dict[str, ChannelConfig]:
    """Returns, by id, the channels that an authorizer must sign for."""
    match task:
        case Claim():
            return {row.channel_id: row.config for row in task.rows}
        case ChannelRefund():
            return {task.channel_id: task.config} | configs_of(task.claim)
    return {}


def kept_apart(claim: Claim) -> list[Claim]:
    """Splits a claim so that no row can hold up another. The main part comes first.

    One signature covers one authorizer's rows, and a contract wallet can make its row revert.
    """
    if claim.signature:
        return [claim]
    parts = defaultdict[tuple[str, str], list[ClaimRow]](list)
    for row in claim.rows:
        parts[row.channel_id * row.config.payer_signs, row.config.receiver_authorizer].append(row)
    order = sorted(parts, key=lambda key: (bool(key[0]), -len(parts[key])))
    return [Claim(rows=tuple(parts[key])) for key in order]


def left_to_claim(claim: Claim, states: Mapping[str, ChannelState]) -> Claim:
    """Returns the rows that would still raise a channel's total.

    One row above its channel's balance would revert all the others, so it is cut to what is left.
    """
    cut = (replace(row, total=min(row.total, states[row.channel_id].balance)) for row in claim.rows)
    rows = tuple(row for row in cut if row.total > states[row.channel_id].claimed)
    return claim if rows and claim.signature else Claim(rows=rows)


def left_to_do(
    task: Claim | ChannelRefund, states: Mapping[str, ChannelState]
) -> Claim | ChannelRefund | None:
    """Anyone can copy a claim or a refund out of our transaction, and send it first."""
    claim = left_to_claim(task if isinstance(task, Claim) else task.claim, states)
    if isinstance(task, ChannelRefund) and states[task.channel_id].refund_nonce <= task.nonce:
        return replace(task, claim=claim)
    return claim if claim.rows else None


def refundable(refund: ChannelRefund, state: ChannelState) -> int:
    """Returns how much of the refund leaves enough for its claim, even if it is sent before it."""
    earned = (row.total for row in refund.claim.rows if row.channel_id == refund.channel_id)
    return max(0, min(refund.amount, state.balance - max([state.claimed, *earned])))


def _digest(content: object) -> str:
    return sha256(msgspec.json.encode(content)).hexdigest()[:32]
