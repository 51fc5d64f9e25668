"""Moves the price of gas on the local chains, and reads from them what payments really cost."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass
from fractions import Fraction

from stellar_sdk import xdr

from tests.support.price_feed import price_feed
from tests.support.rpc_proxy import answering, result
from tests.support.world import QUICK, SOLANA, STELLAR, open_world, until
from tollway.chains.families import adapter_of, family_of
from tollway.clock import wall_clock

DOLLARS = {"ethereum": 2500, "solana": 150, "stellar": 0.25}
MARGIN_PERCENT = 25
STALE_SECONDS = 6
BLOCK_SECONDS = 0.3
# anvil suggests this tip whatever the base fee, so a gas price starts at twice this.
TIP_WEI = 10**9
HASHES = ("pullTxHash", "transferTxHash", "burnTxHash", "mintTxHash")


@asynccontextmanager
async def open_market(folder, networks):
    """A stack whose fees follow cost, at prices from a feed."""
    async with price_feed(**DOLLARS) as feed:
        fees = {"followCost": True, "marginPercent": MARGIN_PERCENT, "ceiling": 500_000_000}
        settings = {
            **QUICK,
            "health": {"watchSeconds": 0.5},
            "fees": fees | {"measureSeconds": 0.5, "staleSeconds": STALE_SECONDS},
            # Not the feed's prices, so that no fee can be made of these.
            "prices": {
                "dollars": {coin: 2 * price for coin, price in DOLLARS.items()},
                "feedUrl": feed.url,
                "feedSeconds": 1,
                "feedStaleSeconds": 60,
            },
        }
        async with open_world(folder, settings=settings, networks=networks, proxied=True) as world:
            market = Market(world, feed)
            miners = [asyncio.create_task(market.mine(id)) for id in market.evm]
            try:
                await market.move_to(1)
                yield market
            finally:
                for miner in miners:
                    miner.cancel()


@dataclass
class Sale:
    """In millionths of a dollar."""

    route: tuple
    quoted: int
    received: int
    earned: int
    spent: Fraction


class Market:
    def __init__(self, world, feed):
        self.world, self.feed, self.times = world, feed, 1
        self.evm = [id for id in world.chains if id.startswith("eip155:")]

    async def mine(self, network):
        """Left to itself, anvil lowers the base fee with each empty block."""
        rpc = self.world.chains[network].rpc
        await rpc.call("evm_setIntervalMining", [0])
        while True:
            base_fee = (2 * self.times - 1) * TIP_WEI
            await rpc.call("anvil_setNextBlockBaseFeePerGas", [hex(base_fee)])
            await rpc.call("evm_mine")
            await asyncio.sleep(BLOCK_SECONDS)

    async def move_to(self, times):
        """Sets each chain's price to so many times its lowest, and waits for the quotes."""
        world, self.times = self.world, times
        if SOLANA in world.chains:
            recent = [{"slot": 1, "prioritizationFee": 1000 * times}]
            world.proxies[SOLANA].rules[:] = [
                answering("getRecentPrioritizationFees", result(recent))
            ]
        if STELLAR in world.chains:
            await world.chains[STELLAR].rpc.call("model_setGoingBid", {"stroops": 100 * times})
        for network in self.evm:

            async def is_mined(rpc=world.chains[network].rpc):
                head = await rpc.call("eth_getBlockByNumber", ["latest", False])
                return int(head["baseFeePerGas"], 16) == (2 * times - 1) * TIP_WEI

            await until(is_mined, "the new base fee")
        # Twice, since the first may be of a measurement that was already under way.
        await self.is_quoted()
        await self.is_quoted()

    async def is_quoted(self):
        """Waits until the gateway quotes costs that were all measured after now."""
        world = self.world
        [[now]] = await world.sql("SELECT now()")
        sql = """SELECT network, pull FROM step_costs
                 WHERE expires_at - make_interval(secs => $2) > $1"""

        async def has_followed():
            measured = dict(await world.sql(sql, now, STALE_SECONDS))
            for id, chain in world.chains.items():
                fee = -(-measured.get(id, 0) * (100 + MARGIN_PERCENT) // 100)
                quoted = int((await world.quote(id, id, 1))["pullFee"])
                if quoted != fee * chain.network.units_per_millionth:
                    return False
            return True

        await until(has_followed, "quotes at the new cost")

    async def quote(self, seller, source, amount):
        status, quote = await seller.api("GET", f"/bridge/fees?from={source}&amount={amount}")
        assert status == 200, quote
        return quote

    async def sell(self, routes, usdc=300):
        """One lone payment on each route, to a new wallet. The receipts tie to our balances."""
        coins, fees = await self._coins(), await self._treasuries()
        results = await asyncio.gather(*(self._sell(*route, usdc) for route in routes))
        sales, paid = zip(*results, strict=True)
        for id, left in (await self._coins()).items():
            assert coins[id] - left == sum(each.get(id, 0) for each in paid), id
        assert await self._treasuries() - fees == sum(sale.earned for sale in sales)
        return sales

    async def _sell(self, source, destination, usdc):
        world = self.world
        into, out = (world.chains[id].network.units_per_millionth for id in (source, destination))
        seller, amount = await world.seller(destination), usdc * 10**6 * into
        quoted = int((await self.quote(seller, source, amount))["sellerReceives"])
        status = await (await world.pay(seller, source, amount)).reaches("settled")
        paid, spent = {}, 0
        for name in status.keys() & HASHES:
            network = destination if name == "mintTxHash" else source
            cost, deposit = await self.receipt(network, status[name], name == "burnTxHash")
            paid[network] = paid.get(network, 0) + cost
            spent += self.in_dollars(network, cost - deposit)
        received = await seller.balance() // out
        earned = amount // into - received
        return Sale((source, destination), quoted // out, received, earned, spent), paid

    def in_dollars(self, network, cost):
        price = Fraction(str(DOLLARS[self.world.chains[network].network.coin]))
        return cost * price * 10**6 / 10 ** family_of(network).gas_decimals

    async def receipt(self, network, tx_hash, is_burn=False):
        """What the transaction cost, and how much of that is rent that comes back."""
        rpc = self.world.chains[network].rpc
        if network == STELLAR:
            found = await rpc.call("getTransaction", {"hash": tx_hash})
            return xdr.TransactionResult.from_xdr(found["resultXdr"]).fee_charged.int64, 0
        if network == SOLANA:
            options = {"encoding": "json", "maxSupportedTransactionVersion": 0}
            meta = (await rpc.call("getTransaction", [tx_hash, options]))["meta"]
            cost = meta["preBalances"][0] - meta["postBalances"][0]
            return cost, cost - meta["fee"] if is_burn else 0
        found = await rpc.call("eth_getTransactionReceipt", [tx_hash])
        return int(found["gasUsed"], 16) * int(found["effectiveGasPrice"], 16), 0

    async def _coins(self):
        coins = {}
        for id, chain in self.world.chains.items():
            network = chain.network
            node = adapter_of(network).treasury(network, chain.rpc, wall_clock)
            accounts = (network.treasury, *network.gas_addresses)
            coins[id] = sum([await node.gas_balance(account) for account in accounts])
        return coins

    async def _treasuries(self):
        chains = self.world.chains.values()
        held = [
            (await c.balance(c.network.treasury), c.network.units_per_millionth) for c in chains
        ]
        return sum(Fraction(*each) for each in held)

    async def warm_up(self, sources):
        """A treasury's first pull fills an empty account, and its first burn needs an approval."""

        async def first(source):
            other = next(id for id in self.world.chains if id != source)
            amount = 300 * 10**6 * self.world.chains[source].network.units_per_millionth
            seller = await self.world.seller(other)
            await (await self.world.pay(seller, source, amount)).reaches("settled")

        await asyncio.gather(*map(first, sources))
