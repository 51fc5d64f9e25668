"""A hold races the burner a hundred times, and either stops the money or says that it could not."""

import asyncio
from contextlib import asynccontextmanager
from random import Random

import asyncpg

from tests.stack.holds.words import REASON, books_close, hold, others_are_paid, release, signed_for
from tests.stack.safeguards.acts import new_buyer
from tests.support.books import HELD
from tests.support.world import BASE, PATIENCE_SECONDS, until

RACES, AT_ONCE, AMOUNT = 100, 20, 10_000
# About as long as a command takes to become stored bytes.
SIGNING_SECONDS = 0.08


@asynccontextmanager
async def watching(world, payments):
    """Gives, for each payment, an event that is set when its command is issued."""
    issued = {payment.id: asyncio.Event() for payment in payments}
    connection = await asyncpg.connect(world.stack.database)

    async def watch():
        sql = "SELECT id FROM settlements WHERE id = ANY($1) AND state <> 'accruing'"
        while True:
            for [id] in await connection.fetch(sql, list(issued)):
                issued[id].set()
            await asyncio.sleep(0.005)

    watcher = asyncio.create_task(watch())
    try:
        yield issued
    finally:
        watcher.cancel()
        connection.terminate()


async def race(world, payments, start):
    """Starts each payment's money on its way and holds it. Gives those held, and those too late."""
    random, turns = Random(0), asyncio.Semaphore(AT_ONCE)
    held, late = [], []

    async def one(number, payment, issued):
        await start(payment)
        # The first of each ten comes well before the burner, and the second after it for certain.
        if number % 10 == 1:
            await until(lambda: signed_for(world, [payment]), "a signature")
        elif number % 10:
            await asyncio.wait_for(issued.wait(), PATIENCE_SECONDS)
            await asyncio.sleep(random.uniform(0, SIGNING_SECONDS))
        path = f"/settlements/{payment.id}/hold"
        status, reply = await world.admin("POST", path, {"reason": REASON})
        if status == 200:
            assert "tooLate" not in reply
            held.append(payment)
        else:
            assert (status, reply["error"][:8]) == (409, "too_late"), reply
            hashes = [tx_hash for _, tx_hash in await signed_for(world, [payment])]
            assert any(tx_hash in reply["message"] for tx_hash in hashes), reply
            late.append(payment)

    async def in_turn(number, payment, issued):
        async with turns:
            await one(number, payment, issued)

    async with watching(world, payments) as issued:
        await asyncio.gather(*(in_turn(n, p, issued[p.id]) for n, p in enumerate(payments)))
    assert held
    assert late
    print(f"{len(held)} held, {len(late)} too late")
    return held, late


async def accrued(world, seller):
    """Payments of one buyer, who has nothing left after them."""
    key = await new_buyer(world, BASE, RACES * AMOUNT)
    payments = await asyncio.gather(
        *(world.pay(seller, BASE, AMOUNT, key=key) for _ in range(RACES))
    )
    for payment in payments:
        await payment.accrues()
    return payments


async def each_moves_once(world, held, late, end, balance, each):
    for payment in late:
        await payment.reaches(end)
    await others_are_paid(world, BASE)
    assert await signed_for(world, held) == []
    assert await balance() == len(late) * each

    for payment in (*held, *late):
        await release(world, f"/settlements/{payment.id}")
    for payment in held:
        await payment.reaches(end)
    assert await balance() == RACES * each
    await books_close(world)


async def test_a_hold_races_a_payout(holding):
    seller = await holding.seller(BASE)
    await hold(holding, f"/merchants/{seller.id}")
    payments = await accrued(holding, seller)
    for payment in payments:
        await hold(holding, f"/settlements/{payment.id}")
    await release(holding, f"/merchants/{seller.id}")

    held, late = await race(holding, payments, lambda p: release(holding, f"/settlements/{p.id}"))
    await each_moves_once(holding, held, late, "settled", seller.balance, await payments[0].quote())


async def test_a_hold_races_a_refund(holding):
    seller = await holding.seller(BASE, **HELD)
    payments = await accrued(holding, seller)

    async def refund(payment):
        assert (await payment.signal("refund"))[0] == 202

    def payers_balance():
        return holding.chains[BASE].balance(payments[0].payer)

    held, late = await race(holding, payments, refund)
    await each_moves_once(holding, held, late, "refunded", payers_balance, AMOUNT)
    assert await seller.balance() == 0
