"""What these tests ask of a world, beyond what all tests do."""

import asyncio

from tests.support.world import until

# A policy under which nothing becomes due by itself.
HOLD = {"threshold": "1000000000", "maxAgeSeconds": 3600}


async def get(seller, path):
    status, reply = await seller.api("GET", path)
    assert status == 200, reply
    return reply


async def every(seller, path, limit=100):
    """All the items of all the pages."""
    items, cursor = [], ""
    while cursor is not None:
        page = await get(
            seller, f"{path}{'&' if '?' in path else '?'}limit={limit}&cursor={cursor}"
        )
        items, cursor = items + page["items"], page["nextCursor"]
    return items


async def pay_each(seller, network, amounts):
    return await asyncio.gather(*(seller.world.pay(seller, network, n) for n in amounts))


async def settled(payments):
    """Gives the ids of their payouts."""
    return {(await payment.reaches("settled"))["payoutId"] for payment in payments}


async def balance_shows(seller, network, **wanted):
    seen = {}

    async def shown():
        balances = (await get(seller, "/balance"))["networks"]
        seen.update(next((b for b in balances if b["network"] == network), {}))
        return all(seen.get(name) == str(amount) for name, amount in wanted.items())

    await until(shown, lambda: f"a balance of {wanted}; it is {seen}")
