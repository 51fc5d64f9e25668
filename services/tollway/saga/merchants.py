"""A merchant, as far as money is concerned."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from tollway.messages.calls import MintTarget
from tollway.saga.fees import MAX_AMOUNT


class PayoutPolicy(Struct, frozen=True, kw_only=True):
    """Pool payments until this much is owed or the oldest is this old."""

    # In millionths of a USDC.
    threshold: Annotated[int, Meta(ge=1, le=MAX_AMOUNT)]
    max_age_seconds: Annotated[int, Meta(ge=1, le=366 * 86400)]


class Merchant(Struct, frozen=True, kw_only=True):
    id: str
    name: str = ""
    wallet: str
    network: str
    target: MintTarget
    # None pays each settlement at once.
    policy: PayoutPolicy | None = None
    # Pay out, rather than refund, a payment whose success no one claimed.
    pay_unclaimed: bool = False
    # Its facilitator URL works without a key, for SDKs that cannot send one.
    keyless: bool = False
    # New payments are refused. Accepted ones are still paid.
    suspended: bool = False
    # What was accepted before this time is due whatever the policy.
    pay_now_at: datetime | None = None
    created_at: datetime
