"""The limits on rates and amounts that all replicas share. One that is not set costs no query."""

from collections import Counter
from datetime import datetime, timedelta
from math import ceil
from typing import Final, NamedTuple

from msgspec.structs import asdict, replace

from tollway.cache import Recent
from tollway.chains.ports import Refusal
from tollway.clock import Clock
from tollway.config.limits import Allowance
from tollway.config.secrets import ConfigError
from tollway.config.settings import Settings
from tollway.gateway.web.shares import has_room
from tollway.loops import Batcher
from tollway.operations.errors import ApiError
from tollway.operations.parsing import named_network
from tollway.saga.records import Settlement
from tollway.store import limits
from tollway.store.database import Database, Queryable
from tollway.store.limits import VOLUME_DECIMALS, Bucket

# How old the usage may be in an early refusal. The transaction that stores a payment counts afresh.
USAGE_FRESH_SECONDS: Final = 0.5
GAS_WINDOW: Final = timedelta(hours=24)
# One payment takes a /verify and a /settle.
LEAST_BURST: Final = 2


class DailyVolume(NamedTuple):
    merchant_id: str
    day: datetime
    most: int

    async def used(self, source: Queryable) -> Counter[str]:
        return Counter({self.merchant_id: await limits.volume(source, self.merchant_id, self.day)})

    def admits(self, used: Counter[str], merchant_id: str, amount: int) -> bool:
        return used[merchant_id] + amount <= self.most

    def refusal(self) -> Refusal:
        return Refusal("daily_volume_exceeded", "it would pass this merchant's limit for the day")


class InFlightCap(NamedTuple):
    source: str
    destination: str
    most: int
    in_shares: bool = False

    async def used(self, source: Queryable) -> Counter[str]:
        return Counter(await limits.in_flight_by_merchant(source, self.source, self.destination))

    def admits(self, used: Counter[str], merchant_id: str, amount: int) -> bool:
        own = used[merchant_id] if self.in_shares else 0
        return has_room(own, used.total(), amount, self.most)

    def refusal(self) -> Refusal:
        detail = f"too much is on its way from {self.source} to {self.destination}"
        return Refusal("route_full", detail)


Cap = DailyVolume | InFlightCap


class Limiter:
    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self._limits = given = settings.limits
        self._database = database

        def network(name: str, where: str) -> str:
            if found := named_network(name, settings.networks):
                return found.id
            raise ConfigError(f"limits.{where}: expected a configured network, got {name!r}")

        self._allowances = {m.id.lower(): _merged(given, m) for m in given.merchants}
        self._routes = {
            (network(r.source, "routes"), network(r.destination, "routes")): r.in_flight
            for r in given.routes
        }
        self._gas_budgets = {network(g.network, "gas"): g.failed_pulls for g in given.gas}
        self._take = Batcher(self._take_all)
        self._used = Recent[Cap, Counter[str]](lambda cap: cap.used(database), USAGE_FRESH_SECONDS)
        self._gas_spent = Recent[str, dict[str, int]](
            lambda network: limits.failed_pull_gas(database, network, clock() - GAS_WINDOW),
            USAGE_FRESH_SECONDS,
        )

    async def meter(self, merchant_id: str, *, by_stranger: bool = False) -> None:
        """Counts a request against the merchant's rate. Keyless buyers have their own bucket."""
        allowance = self._allowance(merchant_id)
        if rate := allowance.requests_per_second:
            burst = allowance.request_burst or max(LEAST_BURST, ceil(rate))
            await self.take(Bucket(merchant_id + "/public" * by_stranger, rate, burst))

    async def take(self, bucket: Bucket) -> None:
        if not await self._take(bucket):
            wait = {"Retry-After": str(ceil(1 / bucket.per_second))}
            raise ApiError(429, "rate_limited", "too many requests; try again later", wait)

    async def check(self, settlement: Settlement, volume: int | None = None) -> None:
        """Raises `Refusal` if the payment would pass a limit. It reserves nothing.

        `volume` is how much must fit the caps, if not its amount.
        """
        largest = self._allowance(settlement.merchant_id).largest_payment
        if largest is not None and settlement.amount > (most := _scaled(largest, settlement)):
            raise Refusal("amount_above_limit", f"this merchant takes at most {most} at once")
        if budget := self._gas_budgets.get(settlement.network):
            spent = await self._gas_spent(settlement.network)
            if spent.get(settlement.merchant_id, 0) >= budget:
                raise Refusal("gas_budget_spent", "too many pulls for this merchant have failed")
        whole = settlement if volume is None else replace(settlement, amount=volume)
        for cap, share in self.shares(whole).items():
            if not cap.admits(await self._used(cap), settlement.merchant_id, share):
                raise cap.refusal()

    def shares(self, settlement: Settlement) -> dict[Cap, int]:
        """Returns how much the payment takes of each cap that applies to it."""
        shares: dict[Cap, int] = {}
        if (volume := self._allowance(settlement.merchant_id).daily_volume) is not None:
            day = settlement.created_at.replace(hour=0, minute=0, second=0, microsecond=0)
            cap = DailyVolume(settlement.merchant_id, day, volume * 10 ** (VOLUME_DECIMALS - 6))
            shares[cap] = settlement.amount * 10 ** (VOLUME_DECIMALS - settlement.decimals)
        route = (settlement.network, settlement.seller_network)
        most = self._routes.get(route, self._limits.in_flight)
        if most is not None and not settlement.direct:
            in_flight = InFlightCap(*route, _scaled(most, settlement), self._limits.fair_shares)
            shares[in_flight] = settlement.amount
        return shares

    def _allowance(self, merchant_id: str) -> Allowance:
        return self._allowances.get(merchant_id, self._limits)

    async def _take_all(self, buckets: list[Bucket]) -> list[bool]:
        left = await limits.take(self._database, Counter(buckets))
        granted = []
        for bucket in buckets:
            granted.append(left[bucket.name] > 0)
            left[bucket.name] -= 1
        return granted


def _merged(general: Allowance, own: Allowance) -> Allowance:
    given = asdict(general) | {k: v for k, v in asdict(own).items() if v is not None}
    return Allowance(**{name: given[name] for name in Allowance.__struct_fields__})


def _scaled(millionths: int, settlement: Settlement) -> int:
    return int(millionths * 10 ** (settlement.decimals - 6))
