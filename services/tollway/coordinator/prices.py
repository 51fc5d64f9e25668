"""The prices at which the coordinator makes payouts."""

from tollway.config.pricing import PriceList
from tollway.config.settings import Settings
from tollway.coordinator.ports import SagaStore


async def price_list(store: SagaStore, settings: Settings, *, bridged: bool = True) -> PriceList:
    """Reads only what the settings make use of. Without `bridged`, it leaves Circle's terms out."""
    fast = bridged and any(network.fast_transfers for network in settings.networks.values())
    return PriceList(
        settings,
        rates=await store.bridge_rates() if fast else {},
        terms=await store.burn_terms() if bridged else {},
        costs=await store.step_costs() if settings.fees.follow_cost else {},
    )
