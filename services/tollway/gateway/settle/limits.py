"""The limits that all replicas share. One that is not set costs no query."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from math import ceil
from typing import Final, NamedTuple

from msgspec.structs import asdict

from tollway.cache import Recent
from tollway.chains.ports import Refusal
from tollway.clock import Clock
from tollway.config.limits import Allowance
from tollway.config.secrets import ConfigError
from tollway.config.settings import Settings
from tollway.loops import Batcher
from tollway.operations.errors import ApiError
from tollway.operations.parsing import named_network
from tollway.saga.records import Settlement
from tollway.store import limits, payers, sagas
from tollway.store.database import Database, Queryable
from tollway.store.limits import VOLUME_DECIMALS, Bucket
from tollway.store.payers import Covered

# For saying no early. The transaction that accepts a payment counts afresh.
USAGE_FRESH_SECONDS: Final = 0.5
GAS_WINDOW: Final = timedelta(hours=24)
# One payment takes a /verify and a /settle.
LEAST_BURST: Final = 2


class DailyVolume(NamedTuple):
    merchant_id: str
    day: datetime
    most: int


class InFlightCap(NamedTuple):
    source: str
    destination: str
    most: int


Cap = DailyVolume | InFlightCap


class Limiter:
    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self._limits = given = settings.limits
        self._database = database
        self._clock = clock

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
        self._accept_freely = Batcher[Covered, bool](lambda new: payers.accept(database, new))
        self._accept_capped = Batcher(self._accept_within_caps)
        self._used = Recent[Cap, int](lambda cap: _used(database, cap), USAGE_FRESH_SECONDS)
        self._gas_spent = Recent[str, dict[str, int]](
            lambda network: limits.failed_pull_gas(database, network, clock() - GAS_WINDOW),
            USAGE_FRESH_SECONDS,
        )

    async def meter(self, merchant_id: str, *, by_stranger: bool = False) -> None:
        """Counts one request. Strangers have their own bucket, and cannot empty this one."""
        allowance = self._allowance(merchant_id)
        if rate := allowance.requests_per_second:
            burst = allowance.request_burst or max(LEAST_BURST, ceil(rate))
            await self.take(Bucket(merchant_id + "/public" * by_stranger, rate, burst))

    async def take(self, bucket: Bucket) -> None:
        if not await self._take(bucket):
            wait = {"Retry-After": str(ceil(1 / bucket.per_second))}
            raise ApiError(429, "rate_limited", "too many requests; try again later", wait)

    async def check(self, settlement: Settlement) -> None:
        """Raises `Refusal`."""
        largest = self._allowance(settlement.merchant_id).largest_payment
        if largest is not None and settlement.amount > (most := _scaled(largest, settlement)):
            raise Refusal("amount_above_limit", f"this merchant takes at most {most} at once")
        if budget := self._gas_budgets.get(settlement.network):
            spent = await self._gas_spent(settlement.network)
            if spent.get(settlement.merchant_id, 0) >= budget:
                raise Refusal("gas_budget_spent", "too many pulls for this merchant have failed")
        for cap, share in self._shares(settlement).items():
            if await self._used(cap) + share > cap.most:
                raise _refusal(cap)

    async def accept(self, settlement: Settlement, ceiling: int | None = None) -> bool:
        """Whether this call made the row. Raises `Refusal` only if there is none.

        It makes none that would take the total accepted from its payer past `ceiling`.
        """
        if not self._shares(settlement):
            return await self._accept_freely(Covered(settlement, ceiling))
        if isinstance(verdict := await self._accept_capped(Covered(settlement, ceiling)), Refusal):
            raise verdict
        return verdict

    async def _accept_within_caps(self, covered: Sequence[Covered]) -> list[bool | Refusal]:
        batch = [settlement for settlement, _ in covered]
        shares = [self._shares(settlement) for settlement in batch]
        verdicts: list[bool | Refusal] = []
        async with self._database.transaction() as connection:
            await limits.lock(connection)
            known = await sagas.existing(connection, [settlement.id for settlement in batch])
            used = {cap: await _used(connection, cap) for cap in set[Cap]().union(*shares)}
            for settlement, its_shares in zip(batch, shares, strict=True):
                if settlement.id in known:
                    verdicts.append(False)
                elif full := [c for c, share in its_shares.items() if used[c] + share > c.most]:
                    verdicts.append(_refusal(full[0]))
                else:
                    used |= {cap: used[cap] + share for cap, share in its_shares.items()}
                    known.add(settlement.id)
                    verdicts.append(True)
            fitting = [place for place, verdict in enumerate(verdicts) if verdict is True]
            new = await payers.insert(connection, [covered[place] for place in fitting])
            # Its payer may be short, or it was accepted meanwhile for a merchant under no limit.
            for place in fitting:
                if batch[place].id not in new:
                    verdicts[place] = False
                    used |= {cap: used[cap] - share for cap, share in shares[place].items()}
            for cap, total in used.items():
                if isinstance(cap, DailyVolume):
                    await limits.set_volume(connection, cap.merchant_id, cap.day, total)
        return verdicts

    def _shares(self, settlement: Settlement) -> dict[Cap, int]:
        """How much the payment takes of each cap that counts it."""
        shares: dict[Cap, int] = {}
        if (volume := self._allowance(settlement.merchant_id).daily_volume) is not None:
            day = settlement.created_at.replace(hour=0, minute=0, second=0, microsecond=0)
            cap = DailyVolume(settlement.merchant_id, day, volume * 10 ** (VOLUME_DECIMALS - 6))
            shares[cap] = settlement.amount * 10 ** (VOLUME_DECIMALS - settlement.decimals)
        route = (settlement.network, settlement.seller_network)
        most = self._routes.get(route, self._limits.in_flight)
        if most is not None and not settlement.direct:
            shares[InFlightCap(*route, _scaled(most, settlement))] = settlement.amount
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


async def _used(source: Queryable, cap: Cap) -> int:
    if isinstance(cap, DailyVolume):
        return await limits.volume(source, cap.merchant_id, cap.day)
    return await limits.in_flight(source, cap.source, cap.destination)


def _refusal(cap: Cap) -> Refusal:
    if isinstance(cap, DailyVolume):
        return Refusal("daily_volume_exceeded", "it would pass this merchant's limit for the day")
    return Refusal("route_full", f"too much is on its way from {cap.source} to {cap.destination}")
