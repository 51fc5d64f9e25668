"""What the steps of a payment cost the operator."""

from typing import NamedTuple

from tollway.saga.fees import MAX_AMOUNT


class StepCosts(NamedTuple):
    """One transaction of each kind on one network: in its coin's smallest unit, or in dollars."""

    pull: int
    transfer: int
    burn: int
    mint: int
    fast_mint: int
    # What a transfer or a mint costs more if it has to open the wallet's token account.
    rent: int = 0

    def in_dollars(self, coin_price: int, coin_decimals: int) -> "StepCosts":
        """The price and the result are in millionths of a dollar. It rounds up."""
        unit = 10**coin_decimals
        return StepCosts(*(min(-(-cost * coin_price // unit), MAX_AMOUNT) for cost in self))
