"""Measures what each step costs on a network."""

from collections.abc import Mapping
from statistics import median_low
from typing import Final

from tollway.chains.ports import CostMeter
from tollway.saga.costs import StepCosts
from tollway.store import prices
from tollway.store.database import Queryable

# A cost that has risen or fallen more than this many times is measured again.
JUMP: Final = 2


async def measure(network: str, meter: CostMeter, source: Queryable) -> StepCosts:
    """Returns the costs in the smallest unit of the network's coin."""
    return at_least(await meter.costs(), await prices.lately_paid(source, network))


async def measure_surely(
    network: str, meter: CostMeter, source: Queryable, last: StepCosts | None
) -> StepCosts:
    """As `measure`, but a jump from the last costs takes the median of three measurements.

    One absurd reply from one backend would otherwise be charged to sellers.
    """
    first = await measure(network, meter, source)
    if last and all(a <= b * JUMP and b <= a * JUMP for a, b in zip(first, last, strict=True)):
        return first
    more = [await measure(network, meter, source) for _ in range(2)]
    return StepCosts(*map(median_low, zip(first, *more, strict=True)))


def at_least(costs: StepCosts, paid: Mapping[str, int]) -> StepCosts:
    """Raises each cost to what was paid for its step."""
    least = {**paid, "fast_mint": paid.get("mint", 0)}
    return StepCosts(*(max(cost, least.get(step, 0)) for step, cost in costs._asdict().items()))
