"""The settings, in the forms that the saga's pure functions take."""

from collections.abc import Mapping

from tollway.chains.ports import BurnTerms
from tollway.config.settings import Settings
from tollway.saga.engine import Rules
from tollway.saga.fees import MAX_AMOUNT, Tariff
from tollway.saga.pooling import PoolRoute

BridgeRates = Mapping[tuple[str, str], int]


def route_of(
    settings: Settings,
    source_id: str,
    destination_id: str,
    rates: BridgeRates,
    terms: BurnTerms | None = None,
) -> PoolRoute:
    """`terms` are the source network's, if they are known."""
    source, destination = settings.networks[source_id], settings.networks[destination_id]
    fees, bridged, units = settings.fees, source_id != destination_id, source.units_per_millionth
    pull, payout = fees.pull, fees.bridge if bridged else fees.transfer
    for route in fees.routes:
        if (route.source, route.destination) == (source_id, destination_id):
            pull = pull if route.pull is None else route.pull
            payout = payout if route.payout is None else route.payout
    if terms is None or not bridged:
        terms = BurnTerms(limit=MAX_AMOUNT)
    return PoolRoute(
        tariff=Tariff(
            platform_bps=fees.platform_bps,
            pull_fee=pull * units,
            payout_fee=payout * units,
            # Until Iris has named a price, transfers go standard.
            bridge_ppm=rates.get((source_id, destination_id), 0) if source.fast_transfers else 0,
            min_fee_parts=terms.min_fee_parts,
            decimals=source.decimals,
            seller_decimals=destination.decimals,
            bridged=bridged,
        ),
        seller_domain=destination.domain,
        limit=min(source.burn_limit * units, terms.limit) if bridged else MAX_AMOUNT,
    )


def rules_of(settings: Settings) -> Rules:
    return Rules(
        retries=settings.retries,
        silence_seconds=settings.sagas.silence_seconds,
        slow_retry_seconds=settings.sagas.slow_retry_seconds,
        unclaimed_grace_seconds=settings.sagas.unclaimed_grace_seconds,
    )
