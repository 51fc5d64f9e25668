"""Gas of a payment by voucher, and under each other scheme, between stock buyers and sellers."""

import argparse
import asyncio
import tempfile
from collections import defaultdict
from pathlib import Path

import uvloop

from benchmarks.measuring import all_settled
from tests.ecosystem.sdks.customers import CHANNEL, PERMIT2, assert_receives, new_customers
from tests.ecosystem.sdks.market import open_market
from tests.support.gas import heights
from tests.support.world import ARBITRUM, BASE, open_world
from tollway.devnet.evm.calls import ask_all, call, transact, web3
from tollway.devnet.evm.genesis import address_of

TARGET = 150
PRICE = 500
CHANNELS = 5
SDK = "ts2"
# A transaction is named after the first of these events that it logs.
EVENTS = {
    "deposit": "Deposited(bytes32,address,uint128,uint128)",
    "claim": "Claimed(bytes32,address,uint128,uint128)",
    "sweep": "Settled(address,address,address,uint128)",
    "burn": "MessageSent(bytes)",
    "mint": "MessageReceived(address,uint32,bytes32,bytes32,uint32,bytes)",
}
SCHEMES = {
    "`exact`, EIP-3009": {},
    "`exact`, Permit2": {"extra": PERMIT2},
    "`exact`, Permit2 with a permit": {"extra": PERMIT2, "sponsored": True},
    "`upto`": {"scheme": "upto"},
    "`upto` with a permit": {"scheme": "upto", "sponsored": True},
}


async def gas_by_step(world, since):
    """Of every transaction in every block after those heights."""
    topics = {web3().keccak(text=event).to_0x_hex(): step for step, event in EVENTS.items()}
    steps = defaultdict(list)
    for network, height in (await heights(world, since)).items():
        numbers = range(since[network] + 1, height + 1)
        calls = [("eth_getBlockReceipts", [hex(number)]) for number in numbers]
        for receipts in await ask_all(world.chains[network].rpc, calls):
            for receipt in receipts:
                logged = {log["topics"][0] for log in receipt["logs"]}
                step = next((topics[topic] for topic in topics if topic in logged), "other")
                steps[step].append(int(receipt["gasUsed"], 16))
    return steps


async def vouchers(world, market, each):
    """To a wallet that has never held USDC, in one payout."""
    count, deposit = CHANNELS * each, each * PRICE
    quote = await world.quote(BASE, ARBITRUM, deposit)
    net = CHANNELS * (deposit - int(quote["platformFee"]) - int(quote["pullFee"]))
    seller = await world.seller(ARBITRUM, payout={"threshold": net, "maxAgeSeconds": 3600})
    terms = {"scheme": CHANNEL, "price": "$0.0005", "extra": {"minDeposit": str(deposit)}}
    url = await market.sell(SDK, seller, **terms)
    buyers = await new_customers(world, market, [SDK] * CHANNELS)
    # More than they deposit, since emptying a wallet earns a refund of gas.
    chain, mint = world.chains[BASE], "mint(address,uint256)"
    mints = (call(chain.network.usdc, mint, address_of(b.key), deposit) for b in buyers)
    await transact(chain.rpc, *mints)

    before = await heights(world, [BASE, ARBITRUM])
    await asyncio.gather(*(buyer.buy_many(url, each) for buyer in buyers))
    await market.manage(url, "claimAndSettle")
    await assert_receives(seller, net - int(quote["payoutFee"]))
    await all_settled(world)
    steps = await gas_by_step(world, before)

    print(f"| {count:,} payments | Transactions | Gas | Gas a payment |\n|---|---:|---:|---:|")
    everything = [gas for step in steps.values() for gas in step]
    for step, used in (*steps.items(), ("all", everything)):
        print(f"| {step} | {len(used)} | {sum(used):,} | {sum(used) / count:,.1f} |")
    print(f"Target {TARGET}: {'met' if sum(everything) / count < TARGET else 'missed'}")
    print(f"The seller has {await seller.balance():,} of {count * PRICE:,} units.\n", flush=True)


async def single_payments(world, market):
    """Each is a buyer's second, so that it does not pay for storage that is filled once."""
    seller = await world.seller(ARBITRUM, payout={"threshold": 10**12, "maxAgeSeconds": 3600})

    async def show(what, receipt):
        sent = [receipt["transaction"]]
        mined = await world.chains[BASE].rpc.call("eth_getTransactionReceipt", sent)
        print(f"| {what} | {int(mined['gasUsed'], 16):,} |", flush=True)

    print("| One transaction | Gas |\n|---|---:|")
    for what, terms in SCHEMES.items():
        [buyer] = await new_customers(world, market, [SDK])
        if terms and "sponsored" not in terms:
            approval = await buyer.approve_permit2()
        url = await market.sell(SDK, seller, **terms)
        first, second = await buyer.buy_many(url, 2)
        await show(what, second)
        if "sponsored" in terms:
            await show(f"{what}, a buyer's first", first)
    await show("A buyer's approval of Permit2", {"transaction": approval["transactionHash"]})

    url = await market.sell(SDK, seller, scheme=CHANNEL, price="$0.01")
    # Another seller's channel keeps the contract's balance above zero, as on a public chain.
    await buyer.buy(await market.sell(SDK, await world.seller(BASE), scheme=CHANNEL, price="$0.01"))
    receipts = await buyer.buy_many(url, 11)
    await show("Channel: deposit", receipts[0])
    await show("Channel: top-up", receipts[10])
    await show("Channel: claim of one", *await market.manage(url, "claim"))
    await show("Channel: sweep", await market.manage(url, "settle"))
    await buyer.buy(url)
    await show("Channel: refund with a claim", await buyer.ask_refund(url))


async def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=2000, help="payments on each channel")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        async with (
            open_world(Path(folder, "stack"), settings={}, networks=[BASE, ARBITRUM]) as world,
            open_market(Path(folder), [SDK]) as market,
        ):
            await vouchers(world, market, options.each)
            await single_payments(world, market)


if __name__ == "__main__":
    uvloop.run(main())
