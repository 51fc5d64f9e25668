"""Gas for 200 one-cent payments of 200 buyers, paid out across chains in one batch."""

from benchmarks.targets.markets import (
    NETWORKS,
    finalize_at_once,
    mainnet_market,
)
from benchmarks.targets.run import Target, expect
from benchmarks.targets.usage import gas_of, receipts_since
from tests.support.gas import heights

GAS = Target("Gas a payment, 200 one-cent payments across chains", "{}", 55_000)
TARGETS = (GAS,)

PAYMENTS = 200
AT_ONCE = 100
# What the storage of an authorization's nonce alone costs.
LEAST_GAS = 20_000


async def measure(run):
    async with mainnet_market(run.folder / "gas") as market:
        finalize_at_once(market.world)
        await market.warm_up()
        bodies = await market.sign(PAYMENTS)
        before = await heights(market.world, NETWORKS)
        await market.send("settle", bodies, AT_ONCE)
        await market.pay_out()
        receipts = await receipts_since(market.world, before)
    gas = gas_of(receipts) / PAYMENTS
    expect(gas > LEAST_GAS, "receipts are missing")
    run.record(GAS, gas, f"{len(receipts)} transactions, {AT_ONCE} callers")
