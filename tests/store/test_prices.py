"""The history of coin prices, and the measured costs."""

import tomllib
from datetime import timedelta

import asyncpg
import pytest

from tests.store.rows import at, committer_of, merchant, payout, settlement
from tests.store.stores import SqlStore
from tollway.cli.init import DEFAULT_NETWORKS, configuration
from tollway.config.load import settings_from
from tollway.coordinator.pooler import Pooler
from tollway.devnet.chains import ARBITRUM, BASE, SOLANA, STELLAR
from tollway.operations.costs import measure
from tollway.saga.costs import StepCosts
from tollway.saga.records import Payout
from tollway.saga.rent import RentBalance
from tollway.saga.table import State
from tollway.store import prices, rents, sagas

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


async def test_neither_a_past_surge_nor_a_lone_dear_transaction_keeps_stellars_costs_up(empty):
    """The payments that such a fee refuses would never bring a cheaper transaction."""
    sql = "INSERT INTO gas_ledger VALUES (random(), $1, now() - $2::interval, $3, '', 9000)"
    for age, step in [(2 * HOUR, "pull")] * 5 + [(NO_TIME, "mint")]:
        await empty.execute(sql, STELLAR, age, step)

    assert await prices.lately_paid(empty, STELLAR) == {}


async def test_a_wallet_owes_the_openings_of_its_merchants_payouts_less_the_rents_they_paid(empty):
    store = SqlStore(empty)
    await store.save(merchant())
    await store.save(merchant(id="mer_2"))
    opened = [payout(1, rents=1), payout(2, rents=0), payout(3, rents=0)]
    no_debt = [payout(4), payout(5, rents=0, merchant_id="mer_2")]
    await sagas.insert(empty, Payout, [*opened, *no_debt, payout(6, State.VOIDED, rents=1)])
    sql = """INSERT INTO attempts (tx_hash, effect_key, network, service, number, signer,
                 replacement, body, signed_at, tend_at, ended_at, opened_for)
             VALUES ($1::text, $1 || ':mint', '', '', 1, '', false, '', $2, $2, $2, 'seller')"""
    for each in (*opened, *no_debt):
        await empty.execute(sql, each.id, at(each.sequence))

    assert await rents.balance(empty, merchant()) == RentBalance(2, at(5))
    assert await rents.balance(empty, merchant(wallet="another")) == RentBalance()


async def test_payments_on_two_networks_that_are_paid_out_together_pay_one_rent(empty):
    store, settings = SqlStore(empty), settings_from(tomllib.loads(configuration(DEFAULT_NETWORKS)))
    await store.save(merchant(network=SOLANA))
    quoted = {"payout_fee": 310, "rent": 300, "lacked_account": True}
    for number, network in enumerate((BASE, ARBITRUM)):
        await store.accept(settlement(number, network=network, **quoted))

    await Pooler(committer_of(store), settings).pay_immediate()

    rows = await empty.fetch("SELECT payout_fee, rents FROM payouts ORDER BY rents")
    assert list(map(tuple, rows)) == [(10, 0), (310, 1)]
