"""Many pulls in one call to Multicall3: its bytes, its gas, and how many fit. No I/O."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Final, TypeVar

from msgspec import Struct

from tollway.chains.evm import abi
from tollway.chains.evm.contracts import MULTICALL3
from tollway.chains.evm.node import Invocation

# That is 72,000 bytes, where Arbitrum takes 95,000, and under 13 million gas, where Avalanche's
# blocks hold 15. Past 50, a longer one saves about 1% more.
MAX_MEMBERS: Final = 150

# A node's estimate is a limit at which the last member runs out of gas, so none is asked for.
# The sum is tight, since a payer that gains code after the check can burn all of it.
_BASE_GAS: Final = 60_000
_MEMBER_GAS: Final = 60_000
# For the first transfer to a wallet that holds no USDC.
_RECIPIENT_GAS: Final = 22_000

_Item = TypeVar("_Item")


class Member(Struct, frozen=True, kw_only=True):
    """What a pull must tell to share a transaction."""

    payer: str
    recipient: str
    expires_at: int


def aggregate(calls: Sequence[Invocation]) -> Invocation:
    """One call that makes all these, and goes on when one fails."""
    # By hand, since a general encoder takes longer than all the rest of a pull.
    allow_failure, data_offset = 1, 3 * 32
    rows = [
        abi.words(call.to, allow_failure, data_offset, len(call.data))
        + call.data
        + bytes(-len(call.data) % 32)
        for call in calls
    ]
    offsets = accumulate(map(len, rows[:-1]), initial=32 * len(rows))
    signature = "aggregate3((address,bool,bytes)[])"
    return Invocation(MULTICALL3, abi.calldata(signature, 32, len(rows), *offsets, *rows))


def gas_for(members: Sequence[Member]) -> int:
    recipients = {member.recipient for member in members}
    return _BASE_GAS + _MEMBER_GAS * len(members) + _RECIPIENT_GAS * len(recipients)


def split(items: Sequence[_Item], most: int) -> list[Sequence[_Item]]:
    """The fewest groups of at most `most`, in order and of nearly equal size."""
    count = math.ceil(len(items) / min(most, MAX_MEMBERS))
    return [items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)]


def share_of(cost: int, place: int, members: int) -> int:
    """One member's part of a transaction's cost. The parts add up to the whole."""
    each, rest = divmod(cost, members)
    return each + (place < rest)
