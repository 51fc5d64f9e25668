"""The settings, in the forms that the saga's pure functions take."""

from collections.abc import Mapping
from typing import Final, NamedTuple

from msgspec import Struct

from tollway.chains.families import family_of
from tollway.chains.ports import BurnTerms
from tollway.config.fees import Fees
from tollway.config.settings import Settings
from tollway.saga.costs import StepCosts
from tollway.saga.early import EarlyRules
from tollway.saga.engine import Rules
from tollway.saga.fees import MAX_AMOUNT, Tariff
from tollway.saga.merchants import Merchant, OwnPrices
from tollway.saga.pooling import PoolRoute

BridgeRates = Mapping[tuple[str, str], int]

_USUAL: Final = OwnPrices()


class RouteCosts(NamedTuple):
    """In millionths of a dollar. None where a cost is not known."""

    pull: int | None
    payout: int | None
    rent: int | None


class PriceList(Struct, frozen=True):
    """All that a route's price depends on, at one moment."""

    settings: Settings
    rates: BridgeRates = {}
    # By network, where they are known.
    terms: Mapping[str, BurnTerms] = {}
    # By network, where they are fresh.
    costs: Mapping[str, StepCosts] = {}

    def route(
        self,
        source_id: str,
        destination_id: str,
        merchant: Merchant | None = None,
        pull_percent: int = 100,
    ) -> PoolRoute:
        """Returns the route at the merchant's prices, or at those for anyone.

        `pull_percent` is from `Network.pull_cost_percent`.
        """
        networks, fees = self.settings.networks, self.settings.fees
        source, destination = networks[source_id], networks[destination_id]
        bridged, units = source_id != destination_id, source.units_per_millionth
        own = (merchant and merchant.prices) or _USUAL
        margin = fees.margin_percent if own.margin_percent is None else own.margin_percent

        def fee(agreed: int | None, cost: int | None, fixed: int) -> int:
            if agreed is not None:
                return agreed * units
            if cost is None or not fees.follow_cost:
                return fixed * units
            return min(max(-(-cost * (100 + margin) // 100), fees.floor), fees.ceiling) * units

        cost = self.costs_of(source_id, destination_id)
        pull, payout = _fixed_fees(fees, source_id, destination_id)
        terms = (bridged and self.terms.get(source_id)) or BurnTerms(limit=MAX_AMOUNT)
        own_payout = own.bridge if bridged else own.transfer
        has_rent = family_of(destination_id).opens_accounts
        return PoolRoute(
            tariff=Tariff(
                platform_bps=fees.platform_bps if own.platform_bps is None else own.platform_bps,
                pull_fee=fee(own.pull, cost.pull and -(-cost.pull * pull_percent // 100), pull),
                payout_fee=fee(own_payout, cost.payout, payout),
                is_stale=fees.follow_cost and cost.payout is None and own_payout is None,
                bridge_ppm=self._bridge_ppm(source_id, destination_id),
                min_fee_parts=terms.min_fee_parts,
                decimals=source.decimals,
                seller_decimals=destination.decimals,
                bridged=bridged,
            ),
            seller_domain=destination.domain,
            limit=min(source.burn_limit * units, terms.limit) if bridged else MAX_AMOUNT,
            rent=fee(own.rent, cost.rent, fees.rent) if has_rent else 0,
        )

    def most_payout_fee(self, source_id: str, merchant: Merchant) -> int:
        """The most that a batch can have paid at another time. 0 if its fee does not move."""
        fees, route = self.settings.fees, self.route(source_id, merchant.network, merchant)
        if not (fees.follow_cost or route.rent):
            return 0
        units = self.settings.networks[source_id].units_per_millionth
        return max(route.tariff.payout_fee, fees.follow_cost * fees.ceiling * units) + route.rent

    def costs_of(self, source_id: str, destination_id: str) -> RouteCosts:
        source, destination = self.costs.get(source_id), self.costs.get(destination_id)
        payout = None
        if source and source_id == destination_id:
            payout = source.transfer
        elif source and destination:
            is_fast = self._bridge_ppm(source_id, destination_id) > 0
            payout = source.burn + (destination.fast_mint if is_fast else destination.mint)
        pull, rent = source.pull if source else None, destination.rent if destination else None
        return RouteCosts(pull, payout, rent)

    def _bridge_ppm(self, source_id: str, destination_id: str) -> int:
        # Until Iris has named a price, transfers go standard.
        is_fast = self.settings.networks[source_id].fast_transfers
        return self.rates.get((source_id, destination_id), 0) if is_fast else 0


def _fixed_fees(fees: Fees, source_id: str, destination_id: str) -> tuple[int, int]:
    pull, payout = fees.pull, fees.transfer if source_id == destination_id else fees.bridge
    for route in fees.routes:
        if (route.source, route.destination) == (source_id, destination_id):
            pull = pull if route.pull is None else route.pull
            payout = payout if route.payout is None else route.payout
    return pull, payout


def route_of(
    settings: Settings,
    source_id: str,
    destination_id: str,
    rates: BridgeRates,
    terms: BurnTerms | None = None,
) -> PoolRoute:
    """Returns the route at the fixed fees. `terms` are the source network's, if they are known."""
    known = {source_id: terms} if terms else {}
    return PriceList(settings, rates, known).route(source_id, destination_id)


def rules_of(settings: Settings) -> Rules:
    return Rules(
        retries=settings.retries,
        silence_seconds=settings.sagas.silence_seconds,
        slow_retry_seconds=settings.sagas.slow_retry_seconds,
        unclaimed_grace_seconds=settings.sagas.unclaimed_grace_seconds,
        advancing=frozenset(id for id, each in settings.networks.items() if each.advance_limit),
        early=EarlyRules(
            is_on=settings.sagas.early_delivery,
            attestation_seconds={
                (id, fast): network.attestation_seconds(fast=fast)
                for id, network in settings.networks.items()
                for fast in (True, False)
            },
        ),
    )
