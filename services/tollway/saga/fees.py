"""What a payment costs. Every amount is an integer in the units of the buyer's network."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Final

from msgspec import Struct

# A billion USDC at seven decimals. Sums of many such amounts still fit PostgreSQL's bigint.
MAX_AMOUNT: Final = 10**16
# Sums over networks are in the finest unit that USDC has anywhere.
SUM_DECIMALS: Final = 7
# CCTP states its minimum fee in parts of this.
MIN_FEE_SCALE: Final = 10_000_000


class Quote(Struct, frozen=True, kw_only=True):
    platform_fee: int
    pull_fee: int
    payout_fee: int
    bridge_fee: int
    # In the units of the seller's network. With a bridge fee, the least that can arrive.
    seller_receives: int

    @property
    def gas_allowance(self) -> int:
        return self.pull_fee + self.payout_fee + self.bridge_fee


class Tariff(Struct, frozen=True, kw_only=True):
    """The prices of one route."""

    platform_bps: int
    pull_fee: int
    payout_fee: int
    # It should follow cost, but the cost is stale and `payout_fee` is the fixed one.
    is_stale: bool = False
    # The most that Circle may take for a fast transfer, in parts per million. 0 for a standard one.
    bridge_ppm: int = 0
    # The least that any burn must offer Circle, in parts of `MIN_FEE_SCALE`.
    min_fee_parts: int = 0
    decimals: int = 6
    seller_decimals: int = 6
    bridged: bool

    @property
    def grain(self) -> int:
        """The smallest amount that the route can carry: CCTP has six decimals."""
        return int(10 ** (self.decimals - 6)) if self.bridged else 1

    def dust(self, amount: int) -> int:
        return amount % self.grain

    def bridge_fee(self, amount: int) -> int:
        grains = amount // self.grain
        return max(-(-grains * self.bridge_ppm // 1_000_000) * self.grain, self.min_fee(amount))

    def min_fee(self, amount: int) -> int:
        """As Circle's contracts round it: down, but never to nothing."""
        if not (self.min_fee_parts and (grains := amount // self.grain) > 0):
            return 0
        return max(1, grains * self.min_fee_parts // MIN_FEE_SCALE) * self.grain

    def top_up(self, amount: int, promised: int, most: int) -> int:
        """What to add to a burn, up to `most`, so that `promised` is left after the minimum fee."""
        extras = range(0, most + 1, self.grain)
        enough = bisect_left(extras, promised, key=lambda n: amount + n - self.min_fee(amount + n))
        return extras[min(enough, len(extras) - 1)]

    def fee_per_payment(self, amount: int) -> int:
        return amount * self.platform_bps // 10_000 + self.pull_fee

    def quote(self, amount: int) -> Quote:
        """Prices a payment with a payout of its own. The seller receives 0 if fees take it all."""
        platform_fee = amount * self.platform_bps // 10_000
        left = max(amount - platform_fee - self.pull_fee - self.payout_fee, 0)
        bridge_fee = self.bridge_fee(left)
        delivered = left - self.dust(left) - bridge_fee
        return Quote(
            platform_fee=platform_fee,
            pull_fee=self.pull_fee,
            payout_fee=self.payout_fee,
            bridge_fee=bridge_fee,
            seller_receives=rescale(delivered, self.decimals, self.seller_decimals),
        )

    def is_below_fees(self, amount: int, *, in_batch: bool) -> bool:
        if in_batch:
            return amount <= self.fee_per_payment(amount)
        return not self.quote(amount).seller_receives

    def cut_fee(self, amount: int) -> int:
        """The fee of a metered charge that is below the fees. The seller keeps half or more."""
        return min(self.fee_per_payment(amount), amount // 2)

    def minimum_amount(self) -> int:
        return bisect_left(range(MAX_AMOUNT), 1, key=lambda n: self.quote(n).seller_receives)

    def minimum_in_batch(self) -> int:
        return bisect_left(range(MAX_AMOUNT), 1, key=lambda n: n - self.fee_per_payment(n))

    def least_for(self, fee_bps: int) -> int:
        """The smallest batch whose payout and bridge fees are under this share of it, if any is."""
        circles = max(self.bridge_ppm * MIN_FEE_SCALE // 1_000_000, self.min_fee_parts)
        spare = fee_bps * MIN_FEE_SCALE // 10_000 - circles
        # Circle's fee may be rounded up.
        fixed = self.payout_fee + (self.grain if circles else 0)
        return min(fixed * MIN_FEE_SCALE // spare + 1, MAX_AMOUNT) if spare > 0 else MAX_AMOUNT


def rescale(amount: int, from_decimals: int, to_decimals: int) -> int:
    return int(amount * 10**to_decimals // 10**from_decimals)


def share(total: int, weights: Sequence[int]) -> list[int]:
    """Returns whole parts that add up to `total`, each within one unit of its weighted share."""
    whole = sum(weights)
    marks = [total * reached // whole if whole else 0 for reached in accumulate(weights, initial=0)]
    return [upper - lower for lower, upper in pairwise(marks)]
