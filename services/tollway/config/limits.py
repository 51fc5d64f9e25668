"""What merchants and callers may ask of the gateway."""

from typing import Annotated

from msgspec import Meta, field

from tollway.chains.network import Count, Seconds, Section, Units

Rate = Annotated[float, Meta(ge=0.001, le=10**9)]


# Amounts in `[limits]` are in millionths of a USDC. docs/access.md explains each.
class Allowance(Section, frozen=True, kw_only=True):
    """What one merchant may do. None is no limit."""

    requests_per_second: Rate | None = None
    # A second's worth, unless set.
    request_burst: Annotated[int, Meta(ge=1, le=10**9)] | None = None
    largest_payment: Units | None = None
    daily_volume: Units | None = None


class MerchantLimit(Allowance, frozen=True, kw_only=True):
    id: str


class RouteLimit(Section, frozen=True, kw_only=True):
    source: str = field(name="from")
    destination: str = field(name="to")
    in_flight: Units


class GasLimit(Section, frozen=True, kw_only=True):
    network: str
    # For each merchant in 24 hours, in the smallest unit of the chain's own coin.
    failed_pulls: Count


class Limits(Allowance, frozen=True, kw_only=True):
    merchants: tuple[MerchantLimit, ...] = ()
    # For each route that `routes` does not name.
    in_flight: Units | None = None
    routes: tuple[RouteLimit, ...] = ()
    gas: tuple[GasLimit, ...] = ()

    # Requests in hand, for each listener of each replica.
    max_requests: Annotated[int, Meta(ge=32)] = 4096
    # Payments that are accepted and not yet pulled, for each network.
    max_backlog: Count = 2000
    body_seconds: Seconds = 10
    header_seconds: Seconds = 10
    # For each listener of each replica. Unless set, it is well above `max_requests`.
    max_connections: Annotated[int, Meta(ge=64)] | None = None
    # Shares out `in_flight`, and paces a busy merchant while others use its network.
    fair_shares: bool = False
