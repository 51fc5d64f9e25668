"""A merchant, as far as money is concerned."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from tollway.messages.calls import MintTarget
from tollway.saga.fees import MAX_AMOUNT, Tariff


class PayoutPolicy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Pool payments until this much is owed, the payout is cheap enough, or the oldest this old."""

    # In millionths of a USDC. `MAX_AMOUNT` for none, since the release needs one.
    threshold: Annotated[int, Meta(ge=1, le=MAX_AMOUNT)]
    max_age_seconds: Annotated[int, Meta(ge=1, le=366 * 86400)]
    max_fee_bps: Annotated[int, Meta(ge=1, le=10_000)] | None = None

    def due_at(self, tariff: Tariff | None) -> int:
        """How many millionths of a USDC make a pool due. `MAX_AMOUNT` if no amount does."""
        # A fixed fee that stands in may be far below the cost, and would make every pool due.
        if self.max_fee_bps is None or tariff is None or tariff.is_stale:
            return self.threshold
        if (least := tariff.least_for(self.max_fee_bps)) == MAX_AMOUNT:
            return self.threshold
        return min(self.threshold, -(-least // int(10 ** (tariff.decimals - 6))))


class OwnPrices(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Each takes the place of the setting of its name. Fees are in millionths of a USDC."""

    platform_bps: int | None = None
    margin_percent: int | None = None
    pull: int | None = None
    transfer: int | None = None
    bridge: int | None = None
    rent: int | None = None


class Merchant(Struct, frozen=True, kw_only=True):
    id: str
    name: str = ""
    wallet: str
    network: str
    target: MintTarget
    # None pays each settlement at once.
    policy: PayoutPolicy | None = None
    prices: OwnPrices | None = None
    # Pay out, rather than refund, a payment whose success no one claimed.
    pay_unclaimed: bool = False
    # Its facilitator URL works without a key, for SDKs that cannot send one.
    keyless: bool = False
    # New payments are refused. Accepted ones are still paid.
    suspended: bool = False
    # What was accepted before this time is due whatever the policy.
    pay_now_at: datetime | None = None
    created_at: datetime

    @property
    def display_name(self) -> str:
        return self.name or self.id
