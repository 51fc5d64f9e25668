"""A merchant's payout policy and its own prices, as the API and the command line write them."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict

from tollway.operations.errors import bad_request
from tollway.operations.json_body import Json
from tollway.operations.parsing import atomic_units
from tollway.saga.fees import MAX_AMOUNT
from tollway.saga.merchants import OwnPrices, PayoutPolicy

# In millionths of a USDC.
Fee = Annotated[str, Meta(pattern=r"^\s*[0-9]{1,12}\s*$")] | Annotated[int, Meta(ge=0, lt=10**12)]


class Policy(Json):
    """It needs `maxAgeSeconds`, and `threshold`, `maxFeeBps` or both. The first to be met pays."""

    # In millionths of a USDC.
    threshold: str | int | None = None
    max_age_seconds: Annotated[int, Meta(ge=1, le=366 * 86400)] | None = None
    # 100 pays once the payout costs under 1% of what it carries.
    max_fee_bps: Annotated[int, Meta(ge=1, le=10_000)] | None = None


class Prices(Json):
    """What is left out is as in the settings. A fee that is given is fixed."""

    platform_bps: Annotated[int, Meta(ge=0, le=5000)] | None = None
    margin_percent: Annotated[int, Meta(ge=0, le=1000)] | None = None
    pull: Fee | None = None
    transfer: Fee | None = None
    bridge: Fee | None = None
    rent: Fee | None = None


def policy_of(policy: Policy | None) -> PayoutPolicy | None:
    """Raises `ApiError`."""
    if policy is None:
        return None
    if policy.max_age_seconds is None:
        raise bad_request("payout.maxAgeSeconds: expected the longest that a payment may wait")
    if policy.threshold is None and policy.max_fee_bps is None:
        raise bad_request("payout: expected threshold, maxFeeBps or both")
    try:
        threshold = MAX_AMOUNT if policy.threshold is None else atomic_units(policy.threshold)
    except ValueError as error:
        raise bad_request(f"payout.threshold: {error}") from None
    return PayoutPolicy(
        threshold=threshold, max_age_seconds=policy.max_age_seconds, max_fee_bps=policy.max_fee_bps
    )


def policy_view(policy: PayoutPolicy | None) -> Policy | None:
    if policy is None:
        return None
    has_threshold = policy.threshold < MAX_AMOUNT or policy.max_fee_bps is None
    threshold = str(policy.threshold) if has_threshold else None
    return Policy(threshold, policy.max_age_seconds, policy.max_fee_bps)


def prices_of(prices: Prices | None) -> OwnPrices | None:
    given = {name: int(n) for name, n in asdict(prices or Prices()).items() if n is not None}
    return OwnPrices(**given) if given else None


def prices_view(own: OwnPrices | None) -> Prices | None:
    if own is None:
        return None
    fees = (own.pull, own.transfer, own.bridge, own.rent)
    amounts = (None if fee is None else str(fee) for fee in fees)
    return Prices(own.platform_bps, own.margin_percent, *amounts)
