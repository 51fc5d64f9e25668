"""A treasury is replaced with money owed and a burn under way, and then once more."""

import asyncio
from contextlib import ExitStack

import pytest

from tests.stack.audit.backups import dump, restore
from tests.stack.audit.operating import closed_books, tollway
from tests.stack.faults.families.chains import NEXT, hasten_expiry, keeping_sends
from tests.support.books import Books, ask_for_refunds, attempts, entries, nothing_can_land, signed
from tests.support.journaling import journaled_command
from tests.support.processes import killed
from tests.support.world import BASE, QUICK, SOLANA, open_world, until
from tollway.config.secrets import ConfigError

SAVINGS = 5_000_000


@pytest.fixture(scope="module")
async def world(tmp_path_factory):
    settings = QUICK | {"networks": {network: {"treasuryWatchSeconds": 1} for network in NEXT}}
    folder = tmp_path_factory.mktemp("replacement")
    options = {"networks": list(NEXT), "proxied": True, "spare_treasuries": 2}
    async with open_world(folder, settings=settings, **options) as world:
        yield world


def treasuries(world, network):
    genesis = world.chains[network].genesis
    return [genesis.treasury, *(spare.address for spare in genesis.spare_treasuries)]


async def balances(world, network):
    return [await world.chains[network].balance(each) for each in treasuries(world, network)]


async def treasury_is(world, network, number, **wanted):
    seen = {}

    async def is_so():
        _, status = await tollway(world, "treasury", "status", "--json")
        seen.update(status["networks"][network]["treasuries"][number])
        return wanted.items() <= seen.items()

    await until(is_so, lambda: f"{wanted}; it is {seen}")


async def replace(world, network, number, overlap):
    options = ("--network", network, "--to", treasuries(world, network)[number])
    await journaled_command(world, "treasury replace", *options, "--overlap-seconds", str(overlap))


async def end_overlaps(world):
    sql = "SELECT network, address FROM treasury_standings WHERE accepted_until > now()"
    for network, address in await world.sql(sql):
        options = ("--network", network, "--address", address, "--overlap-seconds", "0")
        await journaled_command(world, "treasury overlap", *options)


async def pay_into(books, network, number, **options):
    """Waits until the gateway takes payments into that treasury."""
    pay_to = treasuries(books.world, network)[number]
    payment = await books.sign(network, network, pay_to=pay_to, **options)

    async def is_valid():
        return (await payment.verify())["isValid"]

    await until(is_valid, f"payments into {pay_to}")
    return await payment.succeeds()


class Story:
    def __init__(self, world, network):
        self.world, self.network, self.books = world, network, Books(world)

    async def before(self):
        books, here = self.books, self.network
        self.opening = await balances(self.world, here)
        savings = SAVINGS * self.world.chains[here].network.units_per_millionth
        self.first, self.saved, self.refunded, self.burning = await asyncio.gather(
            books.pay(here, NEXT[here]),
            books.accrued(here, NEXT[here], amount=savings),
            books.accrued(here, here),
            books.accrued(here, NEXT[here]),
        )
        # CCTP has its allowance from then on.
        await self.first.reaches("settled")

    async def sign_a_burn(self):
        await self.books.release(self.burning)
        await signed(self.burning, "burn")

    async def after(self):
        self.paid = [self.first, self.saved, self.burning]
        self.paid += [await pay_into(self.books, self.network, number) for number in (1, 0)]
        await asyncio.gather(*(payment.reaches("settled") for payment in self.paid))
        await self.refunded.reaches("refunded")

    async def judge(self):
        world, here, kept = self.world, self.network, 0
        for payment in self.paid:
            quote = await world.quote(here, payment.seller.network, payment.amount)
            assert await payment.seller.balance() == int(quote["sellerReceives"])
            kept += int(quote["totalDeduction"])
        assert await self.refunded.seller.balance() == 0
        old, new, spare = self.opening
        assert await balances(world, here) == [0, old + new + kept, spare]
        assert (await attempts(self.burning, "burn"))[0]["treasury"] == ""
        for payment, step in ((self.saved, "burn"), (self.refunded, "refund")):
            signers = {row["treasury"].lower() for row in await attempts(payment, step)}
            assert signers == {treasuries(world, here)[1].lower()}
        assert not await entries(self.saved, "attempt_failed")


def only_the_new(world):
    def table(network):
        new, *rest = world.stack.config["networks"][network]["otherTreasuries"]
        return {"treasury": new["address"], "treasuryKey": new["key"], "otherTreasuries": rest}

    return {"networks": {network: table(network) for network in NEXT}}


async def test_each_family_replaces_its_treasury_and_the_books_close_across_both(world):
    stories = [Story(world, network) for network in NEXT]
    await asyncio.gather(*(story.before() for story in stories))
    for network in NEXT:
        await treasury_is(world, network, 1, standing="standby", detail="")

    # Nothing reaches a chain, so the new treasury starts with a burn and the move still to land.
    with ExitStack() as held_up:
        kept = [held_up.enter_context(keeping_sends(world.proxies[network])) for network in NEXT]
        await asyncio.gather(*(story.sign_a_burn() for story in stories))
        for story in stories:
            await replace(world, story.network, 1, overlap=3600)
            await story.books.release(story.saved)
            await ask_for_refunds([story.refunded])

        async def savings_wait():
            waits = [(await story.saved.status()).get("reason", "") for story in stories]
            return all("waits for funds" in reason for reason in waits)

        await until(savings_wait, "the payouts that the new treasury cannot make yet")
    for sends in kept:
        await sends.deliver()
    await asyncio.gather(*(story.after() for story in stories))

    listed, dropped = world.stack.config, only_the_new(world)
    world.stack.reconfigure(dropped)
    with pytest.raises(ConfigError, match="it is not closed yet, since it takes payments until"):
        await tollway(world, "audit")
    world.stack.reconfigure(listed)

    await end_overlaps(world)
    for network in NEXT:
        await treasury_is(world, network, 0, standing="closed")
    await nothing_can_land(world)
    for story in stories:
        await story.judge()
    closed = await closed_books(world)
    for network, books in closed.items():
        assert books["treasuries"][treasuries(world, network)[0]] == "0"
        assert int(books["balance"]) == sum(await balances(world, network))
        assert books["came"]["unattributed"] == "0"

    world.stack.reconfigure(dropped)
    assert await closed_books(world) == closed
    world.stack.reconfigure(listed)


async def test_a_restore_to_before_a_replacement_pays_nothing_twice(world, tmp_path):
    """It goes on from the test above, if that ran, so the treasury is replaced a second time."""
    _, status = await tollway(world, "treasury", "status", "--json")
    old = treasuries(world, BASE).index(status["networks"][BASE]["address"])
    books = Books(world)
    paid, owed = [await books.accrued(BASE, BASE) for _ in range(2)]
    await treasury_is(world, BASE, 2, standing="standby", detail="")
    await nothing_can_land(world)
    await dump(world, tmp_path / "dump")

    await replace(world, BASE, 2, overlap=0)
    await books.release(paid)
    await paid.reaches("settled")
    await treasury_is(world, BASE, old, standing="closed")
    before = await balances(world, BASE)
    await restore(world, tmp_path / "dump")

    await treasury_is(world, BASE, old, standing="current", state="halted")
    await treasury_is(world, BASE, 2, standing="standby", state="halted")
    await books.release(paid)
    options = ("--network", BASE, "--to", treasuries(world, BASE)[2], "--overlap-seconds", "0")
    assert "halted" in (await tollway(world, "treasury", "replace", *options))[1]
    status, reply = await tollway(world, "treasury", "account", "--auto", "--json")
    assert (status, reply["unknownCount"]) == (0, 0), reply
    for number in (old, 2):
        await treasury_is(world, BASE, number, state="open")
    await replace(world, BASE, 2, overlap=3600)
    await books.release(owed)

    async def all_settled():
        """The bus drops a message that it saw before the restore, so deadlines are cut short."""
        sql = "UPDATE payouts SET due_at = now() WHERE due_at IS NOT NULL RETURNING id"
        return not await world.sql(sql)

    await until(all_settled, "each payout's end")
    for payment in (paid, owed):
        await payment.reaches("settled")
        assert await payment.seller.balance() == await payment.quote()
    assert await balances(world, BASE) == [*before[:2], before[2] - await owed.quote()]
    assert (await closed_books(world))[BASE]["came"]["unattributed"] == "0"

    async def others_pay_again():
        """The restore has every treasury checked, on standby or replaced too."""
        await hasten_expiry(world, SOLANA)
        _, status = await tollway(world, "treasury", "status", "--json")
        listed = (each for entry in status["networks"].values() for each in entry["treasuries"])
        return all(each["state"] == "open" for each in listed)

    await until(others_pay_again, "the other networks' checks")
    options = ("--network", BASE, "--address", treasuries(world, BASE)[old])
    assert "takes payments until" in (await tollway(world, "treasury", "close", *options))[1]
    async with killed(world, "burner"):
        await end_overlaps(world)
        await journaled_command(world, "treasury close", *options)
        await treasury_is(world, BASE, old, standing="closed")
