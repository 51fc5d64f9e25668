"""The history of coin prices, and the measured costs."""

from datetime import timedelta

import asyncpg
import pytest

from tests.store.stores import SqlStore
from tollway.operations.costs import measure
from tollway.saga.costs import StepCosts
from tollway.store import prices

HOUR, NO_TIME = timedelta(hours=1), timedelta()
COSTS = StepCosts(pull=100, transfer=100, burn=200, mint=300, fast_mint=300)


@pytest.fixture
async def empty(database):
    return (await SqlStore.emptied(database)).database


async def test_the_history_gets_a_row_for_a_change_and_no_more_than_one_a_pause(empty):
    for price, pause in [(5, HOUR), (5, NO_TIME), (6, HOUR), (7, NO_TIME), (5, NO_TIME)]:
        await prices.note_coin_price(empty, "a", price, pause)
    await prices.note_coin_price(empty, "b", 5, HOUR)

    rows = await empty.fetch("SELECT network, price FROM coin_prices ORDER BY at")
    assert list(map(tuple, rows)) == [("a", 5), ("a", 7), ("a", 5), ("b", 5)]
    with pytest.raises(asyncpg.RaiseError):
        await empty.execute("UPDATE coin_prices SET price = 1")


async def test_a_stale_cost_is_not_given(empty):
    await prices.save_costs(empty, "a", COSTS._replace(pull=1), NO_TIME)
    await prices.save_costs(empty, "a", COSTS, HOUR)
    await prices.save_costs(empty, "b", COSTS, NO_TIME)

    assert await prices.fresh_costs(empty) == {"a": COSTS}


async def test_stellars_costs_rise_to_what_its_last_transactions_all_paid(empty):
    class Meter:
        async def costs(self):
            return COSTS

    # Oldest first. One dear pull, as of a smart wallet, raises nothing.
    paid = {"mint": [1, 900, 910, 920, 930, 940], "pull": [100, 5000], "burn": [50]}
    sql = "INSERT INTO gas_ledger VALUES (random(), $1, clock_timestamp(), $2, '', $3)"
    for network in ("stellar:testnet", "eip155:1"):
        for step, costs in paid.items():
            for cost in costs:
                await empty.execute(sql, network, step, cost)

    learned = COSTS._replace(mint=900, fast_mint=900)
    assert await measure("stellar:testnet", Meter(), empty) == learned
    assert await measure("eip155:1", Meter(), empty) == COSTS
