"""Refunds of parts race each other, a payout and the death of every service that they pass."""

import asyncio
from collections import Counter

import aiohttp
from solders.keypair import Keypair
from spl.token.instructions import close_account
from spl.token.models import CloseAccountParams

from tests.stack.audit.operating import closed_books
from tests.stack.faults.families.chains import NEXT, barred, on_each_family
from tests.support.books import HELD, ask_for_refunds, nothing_can_land
from tests.support.refunds import Refund, ask, refund
from tests.support.wallets import solana_send
from tests.support.world import SOLANA, until
from tollway.chains.solana.addresses import TOKEN, parse_address, token_account
from tollway.devnet.solana.local import fund

REFUNDS = 20
# In millionths. Only fourteen of the parts fit.
PRICE, PART = 1_000_000, 70_000
FITTING = PRICE // PART
FREE_REFUNDS = 3


class Story:
    """One merchant, with one order to refund, beside the other merchants' money in the treasury."""

    def __init__(self, world, network, buyer, *, is_paid_out):
        self.world, self.network, self.is_paid_out = world, network, is_paid_out
        self.chain = world.chains[network]
        self.key = self.chain.genesis.buyer_keys[buyer]
        self.units = self.chain.network.units_per_millionth

    async def sell(self):
        self.opening = await self.buyer_holds()
        self.seller = await self.world.seller(NEXT[self.network], **HELD)
        self.order = await self.world.pay(
            self.seller, self.network, PRICE * self.units, key=self.key
        )
        await self.order.accrues()
        if self.is_paid_out:
            await self.seller.pay_now()
            await self.order.reaches("settled")

    async def race(self):
        """Each request is sent twice at once, and again for as long as it gets no answer."""
        body, pay_now = {"amount": str(PART * self.units)}, f"/merchants/{self.seller.id}/payouts"

        async def ask_twice(number):
            await asyncio.sleep(number / 5)
            if number == REFUNDS // 4:
                await answered(lambda: self.world.admin("POST", pay_now))
            asking = (answered(lambda: ask(self.order, body, f"part-{number}")) for _ in range(2))
            (status, first), (again, second) = await asyncio.gather(*asking)
            assert (status, first.get("refundId")) == (again, second.get("refundId"))
            return status, first

        replies = await asyncio.gather(*map(ask_twice, range(REFUNDS)))
        assert Counter(status for status, _ in replies) == {201: FITTING, 409: REFUNDS - FITTING}
        self.refunds = [Refund(self.order, made["refundId"]) for s, made in replies if s == 201]

    async def run_short(self):
        """Without later sales, the refunds get no more than the payout has left of the order."""
        ends = [await each.reaches("refunded", "funds") for each in self.refunds]
        if self.is_paid_out:
            assert {end["status"] for end in ends} == {"waiting"}

    async def sell_again(self):
        key = self.chain.genesis.buyer_keys[-1]
        later = await self.world.pay(self.seller, self.network, 2 * PRICE * self.units, key=key)
        ends = [await each.reaches("refunded") for each in self.refunds]
        self.refund_fees = sum(int(end["fee"]) for end in ends)
        assert sum(end["fee"] == "0" for end in ends) == FREE_REFUNDS
        await self.seller.pay_now()
        await asyncio.gather(later.reaches("settled"), self.order.reaches("settled"))

    async def buyer_holds(self):
        return await self.chain.balance(self.chain.local.address_of(self.key))

    async def fees(self):
        """What the operator has earned, by the tariff. The rest must be with seller or buyer."""
        quote = await self.world.quote(self.network, self.seller.network, PRICE)
        _, payouts = await self.seller.api("GET", "/payouts?status=settled")
        sent = sum(payout["amount"] != "0" for payout in payouts["items"])
        return 2 * int(quote["pullFee"]) + sent * int(quote["payoutFee"]) + self.refund_fees

    async def check(self):
        refunded = FITTING * PART * self.units
        assert await self.buyer_holds() == self.opening - PRICE * self.units + refunded
        units_there = self.world.chains[self.seller.network].network.units_per_millionth
        received = await self.seller.balance() // units_there * self.units
        assert received == 3 * PRICE * self.units - refunded - await self.fees()


async def answered(call):
    async def answer():
        try:
            status, reply = await call()
        except aiohttp.ClientError:
            return None
        return status != 503 and (status, reply)

    return await until(answer, "an answer")


async def kill_at_each_stage(world):
    """Kills each replica in turn, from when its service first has work with a refund."""
    stages = {
        "gateway": "SELECT FROM refunds",
        "coordinator": "SELECT FROM refunds WHERE funded_at IS NOT NULL",
        "burner": "SELECT FROM attempts WHERE effect_key LIKE 'ref%'",
        "recorder": "SELECT FROM proofs WHERE effect_key LIKE 'ref%'",
    }

    async def kill(service, work):
        before = len(await world.sql(work))

        async def has_work():
            return len(await world.sql(work)) > before

        await until(has_work, f"work for a {service}")
        for name in world.stack.replicas(service):
            await world.stack.kill(name)
            await world.stack.start(name)

    await asyncio.gather(*(kill(service, work) for service, work in stages.items()))


async def test_twenty_parts_race_each_other_a_payout_and_kills_on_each_family(families):
    stories = [
        Story(families, network, buyer, is_paid_out=bool(buyer))
        for network in NEXT
        for buyer in range(2)
    ]

    async def treasuries():
        return {n: await c.balance(c.genesis.treasury) for n, c in families.chains.items()}

    async def each(step):
        await asyncio.gather(*map(step, stories))

    others_money = await treasuries()
    await each(Story.sell)
    await asyncio.gather(kill_at_each_stage(families), each(Story.race))
    await each(Story.run_short)
    await nothing_can_land(families)
    assert all(held >= others_money[n] for n, held in (await treasuries()).items())

    await each(Story.sell_again)
    await nothing_can_land(families)
    await each(Story.check)
    for story in stories:
        others_money[story.network] += await story.fees()
    assert await treasuries() == others_money
    await closed_books(families)


@on_each_family
async def test_a_refund_that_its_payer_cannot_take_is_cancelled_and_paid_out(families, network):
    key = families.chains[network].genesis.buyer_keys[2]
    seller = await families.seller(network, **HELD)
    order = await (await families.pay(seller, network, key=key)).accrues()
    async with barred(families, network, key):
        whole = await refund(order, order.amount)
        assert (await whole.reaches("failed"))["detail"]
        assert (await whole.cancel())[0] == 202
        await whole.reaches("cancelled")

    await seller.pay_now()
    await order.reaches("settled")
    assert await seller.balance() == await order.quote()


async def test_no_refund_pays_rent_for_a_buyer_that_has_closed_its_token_account(families):
    chain, buyer = families.chains[SOLANA], Keypair()
    wallet, usdc = buyer.pubkey(), parse_address(chain.network.usdc)
    await fund(SOLANA, chain.rpc, wallet, sol=0, usdc=200_000)
    seller = await families.seller(SOLANA, **HELD)
    parted, whole = [await families.pay(seller, SOLANA, key=str(buyer)) for _ in range(2)]
    closing = CloseAccountParams(
        program_id=TOKEN, account=token_account(wallet, usdc), dest=wallet, owner=wallet
    )
    await solana_send(chain, buyer, close_account(closing))

    part = await refund(parted, 1)
    await ask_for_refunds([whole])
    assert "no USDC account" in (await part.reaches("failed"))["detail"]
    await whole.reaches("REFUND_PENDING")

    await fund(SOLANA, chain.rpc, wallet, sol=0, usdc=0)
    await asyncio.gather(part.reaches("refunded"), whole.reaches("refunded"))
    assert await chain.balance(str(wallet)) == whole.amount + 1
