"""The `[fees]` and `[prices]` sections. docs/prices.md explains them."""

from collections.abc import Mapping
from typing import Annotated, Final

from msgspec import Meta, field

from tollway.chains.families import known_networks
from tollway.chains.network import Network, Seconds, SecretRef, Section, Units

MILLIONTHS: Final = 1_000_000

Dollars = Annotated[float, Meta(ge=0.000001, le=10**9)]
# Up to a million USDC.
Allowance = Annotated[int, Meta(ge=0, le=10**12)]


class RouteFee(Section, frozen=True, kw_only=True):
    source: str = field(name="from")
    destination: str = field(name="to")
    pull: Units | None = None
    payout: Units | None = None


class Fees(Section, frozen=True, kw_only=True):
    """Allowances for gas are in millionths of a USDC."""

    platform_bps: Annotated[int, Meta(ge=0, le=5000)] = 0
    pull: Units = 500
    transfer: Units = 300
    bridge: Units = 2000
    # For opening a merchant's token account. At 0 the operator bears it.
    rent: Allowance = 0
    routes: tuple[RouteFee, ...] = ()
    # On, a channel's claim pays for its own gas, its sweep's and its deposits', in the measure of
    # `pull`. Off, it pays `pull` once.
    channel_gas: bool = False

    # On, the allowances above hold only while a cost is stale.
    follow_cost: bool = False
    margin_percent: Annotated[int, Meta(ge=0, le=1000)] = 25
    # Bounds on each fee that follows cost.
    floor: Allowance = 0
    ceiling: Allowance = 5_000_000
    measure_seconds: Seconds = 15
    stale_seconds: Seconds = 300

    def __post_init__(self) -> None:
        if self.floor > self.ceiling:
            raise ValueError("ceiling must be at least floor")
        if self.stale_seconds < 2 * self.measure_seconds:
            raise ValueError("staleSeconds must be at least twice measureSeconds")


class Prices(Section, frozen=True, kw_only=True):
    # By a network's `coin`. With a feed, what its answers are checked against.
    dollars: dict[str, Dollars] = field(default_factory=dict)
    # The root of an API with CoinGecko's /simple/price.
    feed_url: str | None = None
    feed_token: SecretRef | None = None
    feed_header: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+$")] = "x-cg-demo-api-key"
    feed_seconds: Seconds = 600
    feed_stale_seconds: Seconds = 3600
    # An answer that is more than this many times above or below `dollars` is not believed.
    feed_tolerance: Annotated[float, Meta(gt=1, le=10**6)] = 5

    def __post_init__(self) -> None:
        if self.feed_token and not self.feed_url:
            raise ValueError("feedToken: expected a feedUrl to send it to")
        if self.feed_stale_seconds < 2 * self.feed_seconds:
            raise ValueError("feedStaleSeconds must be at least twice feedSeconds")
        if len(self.stated) < len(self.dollars):
            raise ValueError("dollars: a coin is given twice")

    @property
    def stated(self) -> dict[str, int]:
        """By coin, in millionths of a dollar."""
        return {coin.strip().lower(): round(n * MILLIONTHS) for coin, n in self.dollars.items()}


def check_coins(fees: Fees, prices: Prices, networks: Mapping[str, Network]) -> None:
    """Raises `ValueError` for the price of an unknown coin, or for one that is missing."""
    known = {table["coin"] for table in known_networks().values()}
    known |= {network.coin for network in networks.values() if network.coin}
    for coin in prices.stated.keys() - known:
        raise ValueError(
            f"prices.dollars: expected one of {', '.join(sorted(known))}; got {coin!r}"
        )
    if not (fees.follow_cost or prices.feed_url):
        return
    for id, network in networks.items():
        if network.coin is None:
            raise ValueError(f'networks."{id}".coin: expected its name in prices.dollars')
        if network.coin not in prices.stated:
            why = ", to check the feed against" if prices.feed_url else ", since fees follow cost"
            raise ValueError(f"prices.dollars: expected a price for {network.coin}{why}")
