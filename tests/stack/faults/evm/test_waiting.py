"""What waits for finality costs no call of its own, and is woken by its block."""

import asyncio
from collections import Counter

from tests.support.books import all_reach, effect_key, entries, journaled, open_books
from tests.support.world import ARBITRUM, BASE, holds, until


async def asleep(mesh, keys):
    """Waits until each saga has left its step to a watcher, and returns their deliveries."""
    query = """SELECT id, delivery FROM (
                   SELECT id, delivery, due_at FROM settlements
                   UNION ALL SELECT id, delivery, due_at FROM payouts) sagas
               WHERE id = ANY($1) AND due_at > now() + interval '10 minutes'"""

    async def deliveries():
        rows = await mesh.sql(query, [key.partition(":")[0] for key in keys])
        return len(rows) == len(keys) and dict(map(tuple, rows))

    await until(deliveries, "the sagas to sleep")
    # A round that had already begun is over by then.
    await looks(mesh, 2)
    return await deliveries()


async def mined(books, payments):
    """Puts the pulls into one new block, and returns their effect keys."""
    base = books.world.base
    for payment in payments:
        await base.pooled(await books.accepted(payment), "pull")
    await base.mine()
    await asyncio.gather(*map(books.answered, payments))
    return [await effect_key(payment, "pull") for payment in payments]


async def looks(mesh, count):
    seen = set()

    async def has_looked():
        query = "SELECT looked_at FROM watches WHERE network = $1"
        seen.update(map(tuple, await mesh.sql(query, BASE)))
        return len(seen) > count

    await until(has_looked, f"{count} looks")


async def test_a_reorganisation_wakes_only_what_it_touched(mesh):
    base, asked = mesh.base, Counter()

    async def count_receipts(call, forward):
        if call["method"] == "eth_getTransactionReceipt":
            asked[call["params"][0]] += 1
        return await forward(call)

    async with open_books(mesh) as books:
        older, newer = [await books.sign(BASE, BASE) for _ in range(2)]
        async with base.halted():
            keys = [*await mined(books, [older]), *await mined(books, [newer])]
            before = await asleep(mesh, keys)
            hashes = {await base.pooled(each, "pull") for each in (older, newer)}
            with base.proxy.using(count_receipts):
                assert await asleep(mesh, keys) == before
            assert not hashes & asked.keys()

            with base.dropping() as sent_again:
                await base.reorganise(1)
                await journaled(newer, "reorganised")
                await holds(lambda: sent_again, "the same bytes again")
            assert await asleep(mesh, keys[:1]) == {older.id: before[older.id]}
        await all_reach([older, newer], "settled")

    assert not await entries(older, "reorganised")


async def test_a_transfer_burn_mint_and_refund_sleep_through_a_reorganisation(mesh):
    base, steps = mesh.base, ("transfer", "burn", "mint", "refund")
    async with open_books(mesh) as books:
        *payouts, refund = payments = await asyncio.gather(
            books.accrued(BASE, BASE),
            books.accrued(BASE, ARBITRUM),
            books.accrued(ARBITRUM, BASE),
            books.accrued(BASE, BASE),
        )
        async with base.halted():
            await books.release(*payouts)
            await refund.signal("refund")
            hashes = set(await asyncio.gather(*map(base.pooled, payments, steps)))
            await base.mine()
            keys = await asyncio.gather(*map(effect_key, payments, steps))
            await asleep(mesh, keys)
            with base.dropping() as sent_again:
                await base.reorganise(1)
                await holds(lambda: hashes <= sent_again, "the same bytes again")
        await all_reach(payouts, "settled")
        await refund.reaches("refunded")


async def test_a_lost_wakeup_ends_at_the_deadline(mesh):
    async with open_books(mesh) as books:
        payment = await books.sign(BASE, BASE)
        async with mesh.base.halted():
            [key] = await mined(books, [payment])
            await asleep(mesh, [key])
            await mesh.sql("DELETE FROM waits WHERE effect_key = $1", key)
        await mesh.base.pass_blocks(2 * mesh.base.network.final_depth)
        query = "SELECT state, due_at <= now() + interval '1 hour' FROM settlements WHERE id = $1"
        assert tuple(*await mesh.sql(query, payment.id)) == ("confirming", True)
        await mesh.sql("UPDATE settlements SET due_at = now() WHERE id = $1", payment.id)
        await payment.reaches("settled")
