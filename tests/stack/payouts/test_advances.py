"""Sellers are paid while finality is held back, and a reversed pull costs the operator alone."""

import asyncio
import re
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest

from tests.stack.audit.operating import closed_books, differences, tollway
from tests.stack.custody.words import deposit
from tests.stack.faults.evm.test_reorganisations import cancel_authorization
from tests.stack.faults.mesh import Anvil
from tests.support.books import journaled
from tests.support.journaling import journaled_command
from tests.support.mainnet import QUICK_PROFILE, open_mainnet
from tests.support.world import BASE, QUICK, until
from tollway.cli.checks.advances import check_advances
from tollway.config.load import load_settings
from tollway.devnet import files

PRICE, LIMIT, TOP_UP = 100_000, 250_000, 1_000_000
SETTINGS = {
    "health": {"watchSeconds": 1},
    "networks": {BASE: {"advanceLimit": LIMIT, "resendSeconds": 1}},
}


@pytest.fixture
async def world(tmp_path):
    settings = files.merged(QUICK, SETTINGS)
    async with open_mainnet(tmp_path, QUICK_PROFILE, settings=settings, networks=(BASE,)) as world:
        world.base = Anvil(world.chains[BASE], world.proxies[BASE], Mock())
        miner = asyncio.create_task(world.base.keep_mining())
        yield world
        miner.cancel()


async def gauge_reaches(world, name, units):
    async def reached():
        async with world.http.get(f"{world.stack.ops['recorder-0']}/metrics") as response:
            found = re.search(rf"^{name}{{.*}} (\S+)$", await response.text(), re.MULTILINE)
        return found and round(float(found[1]) * 10**6) == units

    await until(reached, f"{name} to be {units}")


async def check_says(world):
    settings = load_settings(world.stack.config_file, {})
    [finding] = [each async for each in check_advances(settings, [settings.networks[BASE]])]
    return finding.detail


async def advanced(world):
    payment = await world.pay(await world.seller(BASE), BASE, PRICE)
    await until(payment.seller.balance, "the advance")
    assert (await payment.status())["advance"] == "outstanding"
    return payment


async def passed_over(world):
    payment = await world.pay(await world.seller(BASE), BASE, PRICE)
    query = "SELECT WHERE NOT EXISTS (SELECT FROM advance_candidates WHERE settlement_id = $1)"
    await until(lambda: world.sql(query, payment.id), "the decision on its advance")
    assert "payoutId" not in await payment.status()
    return payment


async def test_an_advance_whose_pull_is_reversed_is_the_operators_loss(world):
    base, chain, tag = world.base, world.chains[BASE], world.proxies[BASE].tag
    keys = {chain.local.address_of(key): key for key in chain.genesis.buyer_keys}
    # Until the operator assigns it, the deposit is a stranger's, and backs nothing.
    top_up = await deposit(world, BASE, chain.genesis.buyer_keys[-1], TOP_UP)
    await tag.hold()
    unbacked = await passed_over(world)
    assert "does not back the limit" in await check_says(world)
    assert (await tollway(world, "deposits", "assign", top_up["txHash"], "--operator"))[0] == 0

    kept = await advanced(world)
    await base.pass_blocks(1)
    height, funds = await base.height(), await asyncio.gather(*map(chain.balance, keys))
    gone = await advanced(world)
    too_many = await passed_over(world)
    await gauge_reaches(world, "tollway_advances_at_risk_usdc", 2 * PRICE)
    assert await differences(world) == []

    with base.dropping():
        async with base.halted():
            await base.reorganise(await base.height() - height)
            await cancel_authorization(base, keys[gone.payer], gone)
        await journaled(gone, "reorganised")
    await until(gone.seller.balance, "the signed advance to land again")
    await gauge_reaches(world, "tollway_advances_unfunded_usdc", PRICE)
    tag.release()
    await gauge_reaches(world, "tollway_advances_lost_usdc", PRICE)

    assert (await gone.reaches("PULL_REVERSED"))["advance"] == "lost"
    for payment in (unbacked, kept, too_many):
        await payment.reaches("settled")
    [books] = (await closed_books(world)).values()
    assert (await kept.status())["advance"] == "repaid"
    quote = await kept.quote()
    for payment in (unbacked, kept, gone, too_many):
        assert await payment.seller.balance() == quote
    assert gone.payer != too_many.payer
    assert await chain.balance(gone.payer) == dict(zip(keys, funds, strict=True))[gone.payer]
    assert await chain.balance(chain.genesis.treasury) == TOP_UP + 3 * PRICE - 4 * quote
    assert (books["went"]["owed"], books["went"]["operator"]) == ("0", str(TOP_UP - PRICE))

    _, ledger = await tollway(world, "ledger", "--json")
    assert ledger["networks"][BASE]["accounts"]["lost_advances"] == str(-PRICE)
    _, report = await tollway(world, "report", "--month", f"{datetime.now(UTC):%Y-%m}", "--json")
    assert report["networks"][0]["ownFunds"]["lostAdvances"] == str(PRICE)
    _, failed = await world.admin("GET", "/settlements?status=failed")
    assert [each["settlementId"] for each in failed["items"]] == [gone.id]

    await gauge_reaches(world, "tollway_advances_at_risk_usdc", PRICE)
    await journaled_command(world, "treasury write-off", "--network", BASE, "--amount", "all")
    await gauge_reaches(world, "tollway_advances_lost_usdc", 0)
    assert await differences(world) == []
