"""A stock x402 v2 buyer on Base, and what the chains show of its purchases."""

from base64 import b64decode
from dataclasses import dataclass

from tests.ecosystem.sdks.market import Market, receipt_in
from tests.ecosystem.sdks.purchases import FUNDS, new_buyers
from tests.support.world import BASE, World, until
from tollway.devnet.evm import permit2
from tollway.devnet.evm.genesis import address_of

CHANNEL = "batch-settlement"
PERMIT2 = {"assetTransferMethod": "permit2"}


@dataclass
class Customer:
    world: World
    market: Market
    sdk: str
    key: str

    @property
    def _chain(self):
        return self.world.chains[BASE]

    async def approve_permit2(self):
        return await permit2.approve(self._chain.rpc, self.key, self._chain.network.usdc)

    async def buy(self, url):
        """It must be served at the first try. Gives the receipt."""
        reply = await self.market.buy(self.sdk, self.key, url, rpc=self._chain.url, patient=True)
        assert (reply["status"], reply["body"]) == (200, '{"weather":"sunny"}'), _readable(reply)
        return receipt_in(reply)

    async def buy_many(self, url, count):
        return [await self.buy(url) for _ in range(count)]

    async def ask_refund(self, url):
        return await self.market.ask_refund(self.sdk, self.key, url, rpc=self._chain.url)

    async def spent(self):
        return FUNDS - await self._chain.balance(address_of(self.key))


async def new_customers(world, market, sdks):
    keys = await new_buyers(world, BASE, len(sdks))
    return [Customer(world, market, sdk, key) for sdk, key in zip(sdks, keys, strict=True)]


async def quoted(seller, *amounts):
    """What the seller is promised for payments of these amounts, each with a payout of its own."""
    quotes = [await seller.world.quote(BASE, seller.network, amount) for amount in amounts]
    return sum(int(quote["sellerReceives"]) for quote in quotes)


async def assert_receives(seller, wanted):
    seen = []

    async def arrived():
        seen[:] = [await seller.balance()]
        return seen[0] >= wanted

    await until(arrived, lambda: f"{wanted} on {seller.network}; it is {seen[0]}")
    assert seen[0] == wanted


def _readable(reply):
    told = (reply["headers"].get(name, "") for name in ("payment-response", "payment-required"))
    return reply["status"], reply["body"], *(b64decode(each).decode() for each in told)
