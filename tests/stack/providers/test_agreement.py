"""Two providers of one chain, of which one lags or has diverged. Judged by the wallets."""

import pytest

from tests.support import evm_rules
from tests.support.books import effect_key, fill_treasuries
from tests.support.rpc_proxy import result, rpc_proxy
from tests.support.world import BASE, QUICK, open_world, until

SERVICES = ("gateway", "coordinator", "puller", "burner", "recorder")
BALANCE_OF = "0x70a08231"


@pytest.fixture(scope="module")
async def agreeing(tmp_path_factory):
    async with rpc_proxy(None) as first, rpc_proxy(None) as second:

        def settings(config):
            [first.upstream] = [second.upstream] = config["networks"][BASE]["rpcUrls"]
            urls = [first.url, second.url]
            table = {"rpcUrls": urls, "requireAgreement": True, "agreementSeconds": 2}
            return QUICK | {"networks": {BASE: table}}

        folder = tmp_path_factory.mktemp("agreeing")
        async with open_world(
            folder, networks=[BASE], services=SERVICES, settings=settings
        ) as world:
            yield world, first, second


async def disagreements(world, process):
    async with world.http.get(f"{world.stack.ops[process]}/metrics") as response:
        lines = (await response.text()).splitlines()
    [line] = (line for line in lines if line.startswith("tollway_provider_disagreements{"))
    return float(line.split()[-1])


async def test_a_pull_that_one_provider_lacks_is_answered_but_not_paid_out(agreeing):
    world, _, second = agreeing
    seller, chain = await world.seller(BASE), world.chains[BASE]

    with second.using(evm_rules.stuck_at(await chain.local.height(chain.rpc))):
        payment = await world.pay(seller, BASE)
        await until(lambda: disagreements(world, "puller-0"), "the gauge")
        assert not await world.sql("SELECT FROM payouts WHERE merchant_id = $1", seller.id)
        assert await seller.balance() == 0

    await payment.reaches("settled")
    assert await seller.balance() == await payment.quote()
    assert await disagreements(world, "puller-0") == 0


async def test_a_payout_that_one_provider_calls_reverted_is_not_made_again(agreeing):
    world, first, _ = agreeing
    seller = await world.seller(BASE)
    # Other people's money, from which a second payout could be made.
    await fill_treasuries(world)
    query = "SELECT tx_hash FROM attempts WHERE effect_key LIKE '%:transfer' AND ending IS NULL"

    async def diverged(call, forward):
        """Its receipts, logs and old balances all say that the first transfer moved nothing."""
        question, at = [*call["params"], None, None][:2]
        if isinstance(at, dict) and question and str(question).count(BALANCE_OF):
            return result("0x" + "00" * 32)
        if call["method"] in ("eth_getTransactionReceipt", "eth_getLogs") and not lied_about:
            lied_about.extend(row["tx_hash"] for row in await world.sql(query))
        if lied_about:
            return await evm_rules.false_revert(lied_about[0], in_logs_too=True)(call, forward)
        return await forward(call)

    async def is_disputed_or_paid_again():
        return await disagreements(world, "burner-0") or await seller.balance() > payment.amount

    lied_about = []
    with first.using(diverged):
        payment = await world.pay(seller, BASE)
        await until(is_disputed_or_paid_again)
        assert await seller.balance() == await payment.quote()
        doubts = await until(lambda: world.sql("SELECT * FROM attempts WHERE doubt IS NOT NULL"))

    [doubt] = doubts
    assert doubt["effect_key"] == await effect_key(payment, "transfer")
    assert "rpcUrls[1] shows it" in doubt["doubt"]
    await payment.reaches("settled")
    assert await seller.balance() == await payment.quote()
