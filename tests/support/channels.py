"""A buyer's channel to one seller, in the words of tests."""

import asyncio

from tests.support.world import BASE, until
from tollway.devnet.evm.calls import call, transact
from tollway.devnet.evm.channels import Channel
from tollway.devnet.evm.genesis import address_of, new_key

PRICE = 10_000
DEPOSIT = 100_000
FUNDS = 10_000_000
# Mints come from one account, which has one nonce.
OWNERS_TURN = asyncio.Lock()


async def authorizer_of(seller, network=BASE):
    async def listed():
        _, supported = await seller.api("GET", "/supported")
        kinds = (k for k in supported["kinds"] if k["scheme"] == "batch-settlement")
        return next(
            (k["extra"]["receiverAuthorizer"] for k in kinds if k["network"] == network), ""
        )

    return await until(listed, "an authorizer")


async def new_buyer(world, network=BASE):
    chain, key = world.chains[network], new_key()
    mint = call(chain.network.usdc, "mint(address,uint256)", address_of(key), FUNDS)
    async with OWNERS_TURN:
        await transact(chain.rpc, mint)
    return key


class SellersChannel(Channel):
    def __init__(self, seller, network, key, requirements, **options):
        super().__init__(key, requirements, **options)
        self.seller, self.world, self.network = seller, seller.world, network
        self.rpc = seller.world.chains[network].rpc

    async def verify(self, payload):
        status, reply = await self.seller.api("POST", "/verify", self.body(payload))
        assert status == 200, reply
        return reply

    async def answer(self, payload, headers=None):
        """Repeats /settle while it is pending. Gives the last reply."""
        url, body = f"{self.seller.url}/settle", self.body(payload)
        while True:
            status, reply = await self.world.request("POST", url, self.seller.key, body, headers)
            assert status == 200, reply
            if reply.get("errorReason") != "settlement_pending":
                return reply

    async def succeeds(self, payload):
        reply = await self.answer(payload)
        assert reply["success"], reply
        return reply

    async def funded(self, amount=DEPOSIT):
        await self.succeeds(self.deposit(amount))
        return self

    async def claims(self, total):
        return await self.succeeds(self.claim(self.row(total)))

    async def credited(self, count=1):
        """Waits until this many of its claims are proven. Gives their settlements, oldest first."""
        query = """SELECT s.* FROM channel_claims JOIN settlements s ON id = settlement_id
                   WHERE channel_id = $1 AND pulled_at IS NOT NULL
                   ORDER BY (s.payment->>'anchor')::bigint"""

        async def proven():
            rows = await self.world.sql(query, self.id)
            return len(rows) >= count and rows

        return await until(proven, f"{count} claims on {self.id}")

    async def payers_balance(self):
        return await self.world.chains[self.network].balance(self.payer)


async def open_channel(
    seller, network=BASE, *, key=None, pay_to=None, authorizer=None, price=PRICE, **options
):
    """Nothing is deposited yet. Without a key, its buyer is new and holds `FUNDS`."""
    world = seller.world
    terms = world.terms(seller, network, price, pay_to=pay_to) | {"scheme": "batch-settlement"}
    terms["extra"] |= {"receiverAuthorizer": authorizer or await authorizer_of(seller, network)}
    return SellersChannel(seller, network, key or await new_buyer(world, network), terms, **options)


async def is_paid(seller, amount):
    """Waits until the seller's wallet holds something like this much, and checks the unit."""
    held = 0

    async def arrived():
        nonlocal held
        return (held := await seller.balance()) >= amount

    await until(arrived, lambda: f"{amount}; the seller holds {held}")
    assert held == amount


async def quoted(seller, *amounts, network=BASE):
    """What the seller gets for claims of these amounts, each with a payout of its own."""
    quotes = [await seller.world.quote(network, seller.network, amount) for amount in amounts]
    return sum(int(quote["sellerReceives"]) for quote in quotes)
