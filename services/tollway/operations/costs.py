"""Measures what each step costs on a network."""

from collections.abc import Mapping

from tollway.chains.ports import CostMeter
from tollway.saga.costs import StepCosts
from tollway.store import prices
from tollway.store.database import Queryable


async def measure(network: str, meter: CostMeter, source: Queryable) -> StepCosts:
    """Returns the costs in the smallest unit of the network's coin."""
    return at_least(await meter.costs(), await prices.lately_paid(source, network))


def at_least(costs: StepCosts, paid: Mapping[str, int]) -> StepCosts:
    """Raises each cost to what was paid for its step."""
    least = {**paid, "fast_mint": paid.get("mint", 0)}
    return StepCosts(*(max(cost, least.get(step, 0)) for step, cost in costs._asdict().items()))
