"""Real standbys take over while sellers are paid: from a silent primary, and a read-only one."""

import asyncio
from functools import partial

import pytest

from tests.support.databases import open_replicated_world, sql
from tests.support.world import ARBITRUM, BASE, QUICK, until

FENCES = "SELECT count(*) FROM attempts WHERE effect_key LIKE '%fence%'"
IS_CLEARED = f"SELECT cleared_epoch = database_epoch() FROM treasuries WHERE network = '{BASE}'"


async def insist(payment):
    """Repeats /settle as a seller does. Its key gets it the success that a lost reply held."""
    world, seller = payment.world, payment.seller
    key = {"Idempotency-Key": str(id(payment))}
    post = partial(world.request, "POST", f"{seller.url}/settle", seller.key, payment.body, key)

    async def succeeds():
        return (await post())[1].get("success")

    await until(succeeds, "a success")


async def findings_of(world):
    return {each["check"]: each for each in (await world.cli("check", "--json"))[1]["checks"]}


@pytest.mark.parametrize("route", ["hosts", "pgbouncer"])
async def test_every_seller_is_paid_once_through_failovers(tmp_path, route):
    # Nothing waits for a statement to time out, or the test would not end.
    env = {"TOLLWAY_DATABASE__TIMEOUT_SECONDS": "3600"}
    options = {"networks": (BASE, ARBITRUM), "settings": QUICK, "env": env, "failovers": 2}
    async with open_replicated_world(tmp_path, route, **options) as (world, servers):
        sellers = [await world.seller(BASE), await world.seller(ARBITRUM)]
        buyers = [
            world.chains[BASE].local.address_of(k) for k in world.chains[BASE].genesis.buyer_keys
        ]
        owed, spent = [0, 0], 0

        async def held_by_buyers():
            return sum(await asyncio.gather(*map(world.chains[BASE].balance, buyers)))

        async def sell():
            nonlocal spent
            payments = [await world.sign(seller, BASE) for seller in sellers * 3]
            for place, payment in enumerate(payments[:2]):
                owed[place] += 3 * quotes[place]
                spent += 3 * payment.amount
            await asyncio.gather(*map(insist, payments))

        async def all_are_paid():
            return [await seller.balance() for seller in sellers] == owed

        async def says_read_only(name):
            async with world.http.get(f"{world.stack.ops[name]}/readyz") as reply:
                return reply.status == 503 and "read-only" in await reply.text()

        async def take_over(selling):
            fences = await sql(servers.standby, FENCES)
            await servers.promote()
            await selling
            await until(all_are_paid, "every payout")
            # The guard checked the treasury anew before it let those go.
            assert await sql(servers.primary, FENCES) > fences
            assert await sql(servers.primary, IS_CLEARED)

        quotes = [await (await world.sign(seller, BASE)).quote() for seller in sellers]
        before = await held_by_buyers()
        await servers.start_standby()

        await sell()  # Their payouts are under way.
        await servers.go_silent()
        await take_over(asyncio.create_task(sell()))
        await servers.remove_frozen()

        if route == "pgbouncer":
            assert "transaction mode" in (await findings_of(world))["pooler"]["detail"]
        else:
            await servers.start_standby()
            await servers.turn_read_only()
            for name in world.stack.ops:
                await until(partial(says_read_only, name), f"{name} to name the cause")
            database = (await findings_of(world))["database"]
            assert (database["status"], database["detail"]) == ("failed", "it is read-only")
            await take_over(asyncio.create_task(sell()))

        status, why = await world.cli("audit")
        assert status == 0, why
        assert await all_are_paid()
        assert await held_by_buyers() == before - spent
