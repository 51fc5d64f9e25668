"""A worker that dies or freezes at any boundary causes exactly one effect.

Each test holds fifteen effects (five steps on three chains) at one boundary, in a puller, a burner
and a minter that reach the chains and NATS through proxies. The stack's own workers take over.
"""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from tests.stack.faults.families.chains import (
    NEXT,
    RECEIPTS,
    SENDS,
    KeptSends,
    is_last_question,
    raw_in,
)
from tests.stack.faults.nats_proxy import nats_proxy
from tests.support.books import all_reach, effect_key, nothing_can_land, open_books
from tests.support.processes import freeze, frozen, thaw, variant
from tests.support.rpc_proxy import HangUp, rpc_proxy
from tests.support.world import holds, until
from tollway.store.attempts import decode_attempt

SERVICES = ("puller", "burner", "minter")
VICTIMS = [f"{service}-victim" for service in SERVICES]

at_each_boundary = pytest.mark.parametrize(
    "boundary", ["before_signing", "after_storing", "after_broadcast", "before_its_result"]
)


class Victims:
    """The three workers. They take no command until a boundary is set."""

    def __init__(self, world, nats, proxies):
        self.world, self.nats, self.proxies = world, nats, proxies
        self.kept = KeptSends()
        self.released = asyncio.Event()

    def let_work(self, *rules):
        for proxy in self.proxies.values():
            proxy.rules, proxy.down = list(rules), False

    async def stored(self, keys):
        query = "SELECT effect_key, body FROM attempts WHERE effect_key = ANY($1)"
        return {key: decode_attempt(body) for key, body in await self.world.sql(query, keys)}

    async def have_offered(self, keys, raws):
        """Waits until each effect has a stored attempt whose bytes are among these."""

        async def offered():
            stored = (await self.stored(keys)).values()
            return sum(attempt.signed.raw in raws for attempt in stored) == len(keys)

        await until(offered, "a broadcast of each effect")

    async def proven(self, keys):
        return len(await self.world.sql("SELECT FROM proofs WHERE effect_key = ANY($1)", keys))

    async def before_signing(self, keys):
        waiting = []

        async def withhold(call, forward):
            reply = await forward(call)
            if is_last_question(call):
                waiting.append(call)
                await self.released.wait()
            return reply

        self.let_work(withhold)
        await holds(lambda: all(map(self.nats.has_delivered, keys)), "every command")
        await holds(lambda: len(waiting) >= len(SERVICES) * len(NEXT), "every worker's question")
        assert not await self.stored(keys)

    async def after_storing(self, keys):
        unstored = []

        async def check_the_journal(call, forward):
            query = "SELECT FROM attempts WHERE position($1 IN body) > 0"
            if call["method"] in SENDS and not await self.world.sql(query, raw_in(call)):
                unstored.append(call)
            return await forward(call)

        self.let_work(check_the_journal, self.kept)
        await self.have_offered(keys, self.kept)
        assert not unstored
        assert not await self.proven(keys)

    async def after_broadcast(self, keys):
        sent = set()

        async def blind(call, forward):
            if call["method"] in RECEIPTS:
                raise HangUp
            reply = await forward(call)
            if call["method"] in SENDS:
                sent.add(raw_in(call))
            return reply

        async def all_stored():
            # A round that asks for a receipt fails whole. So an effect that was not signed in its
            # first round needs one of its own, which a retry gives it.
            unsigned = set(keys) - (await self.stored(keys)).keys()
            for key in unsigned:
                await self.world.admin("POST", f"/settlements/{key.partition(':')[0]}/retry")
            return not unsigned

        self.let_work(blind)
        await until(all_stored, "an attempt for each effect")
        await self.have_offered(keys, sent)
        assert not await self.proven(keys)

    async def before_its_result(self, keys):
        self.nats.loses_results = True
        self.let_work()

        async def all_proven():
            return await self.proven(keys) == len(keys)

        await until(all_proven, "every proof")
        await holds(lambda: all(map(self.nats.has_lost_result, keys)), "every result")


@asynccontextmanager
async def open_victims(world):
    async with AsyncExitStack() as exits:
        nats = await exits.enter_async_context(nats_proxy(world.stack.nats))
        proxies = {
            network: await exits.enter_async_context(rpc_proxy(chain.url))
            for network, chain in world.chains.items()
        }
        for proxy in proxies.values():
            proxy.down = True
        changes = {
            "nats": {"urls": [nats.url]},
            "networks": {n: {"rpcUrls": [proxy.url]} for n, proxy in proxies.items()},
        }
        for service, name in zip(SERVICES, VICTIMS, strict=True):
            world.stack.supervisor.add(variant(world, service, name, changes))
            exits.push_async_callback(world.stack.kill, name, hold=True)
        victims = Victims(world, nats, proxies)
        exits.callback(victims.released.set)
        yield victims


@asynccontextmanager
async def every_step_due(world, books):
    """Gives the keys of fifteen effects that are due while the stack's own workers are frozen."""

    def on_each(make):
        return asyncio.gather(*(make(network) for network in NEXT))

    def has_started(name):
        log = world.stack.supervisor.log(name).read_text()
        return '"serving"' in log[logged.get(name, 0) :]

    logged = {name: len(world.stack.supervisor.log(name).read_text()) for name in VICTIMS}
    with frozen(world, "minter"):
        mints, transfers, burns, refunds = await asyncio.gather(
            on_each(lambda n: books.pay(n, NEXT[n])),
            on_each(lambda n: books.accrued(n, n)),
            on_each(lambda n: books.accrued(n, NEXT[n])),
            on_each(lambda n: books.accrued(n, n)),
        )
        await all_reach(mints, "minting")
        await holds(lambda: all(map(has_started, VICTIMS)), "the victims' start")
        await nothing_can_land(world)
        with frozen(world, "puller", "burner"):
            pulls = await on_each(lambda n: books.sign(n, n))
            await asyncio.gather(
                books.release(*transfers, *burns),
                *(refund.signal("refund") for refund in refunds),
                *map(books.accepted, pulls),
            )
            due = {
                "pull": pulls,
                "transfer": transfers,
                "burn": burns,
                "mint": mints,
                "refund": refunds,
            }
            yield [await effect_key(each, step) for step, group in due.items() for each in group]
    await all_reach([*pulls, *transfers, *burns, *mints], "settled")
    await all_reach(refunds, "refunded")


@at_each_boundary
async def test_a_worker_killed_at_a_boundary_causes_one_effect(families, boundary):
    async with (
        open_books(families) as books,
        open_victims(families) as victims,
        every_step_due(families, books) as keys,
    ):
        await getattr(victims, boundary)(keys)
        await asyncio.gather(*(families.stack.kill(name, hold=True) for name in VICTIMS))


@at_each_boundary
async def test_a_frozen_worker_that_wakes_after_a_takeover_adds_no_effect(families, boundary):
    async with open_books(families) as books, open_victims(families) as victims:
        async with every_step_due(families, books) as keys:
            await getattr(victims, boundary)(keys)
            freeze(families, *VICTIMS)

        with frozen(families, *SERVICES):
            victims.let_work()
            victims.released.set()
            victims.nats.loses_results = False
            await victims.kept.deliver()
            thaw(families, *VICTIMS)
            # A worker starts commands in turn, so these pass only after what it woke up with.
            later = await asyncio.gather(*(books.pay(n, NEXT[n]) for n in NEXT))
            await all_reach(later, "settled")
