"""Measures what each step costs on a network."""

from tollway.chains.families import family_of
from tollway.chains.ports import CostMeter
from tollway.saga.costs import StepCosts
from tollway.store import prices
from tollway.store.database import Database


async def measure(network: str, meter: CostMeter, database: Database | None) -> StepCosts:
    """Returns the costs in the smallest unit of the network's coin."""
    costs = await meter.costs()
    if database is None or family_of(network).quotes_whole_cost:
        return costs
    paid = await prices.lately_paid(database, network)
    paid["fast_mint"] = paid.get("mint", 0)
    return StepCosts(*(max(cost, paid.get(step, 0)) for step, cost in costs._asdict().items()))
