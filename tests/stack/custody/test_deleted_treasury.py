"""The runbook's "A leaked key" on Stellar, when the thief leaves no trustline and no account."""

import asyncio
from decimal import Decimal

import pytest
from stellar_sdk import AccountMerge, ChangeTrust, Keypair, Payment

from tests.stack.audit.operating import closed_books, differences, unknown
from tests.stack.custody.test_leak import IN_BATCHES, signed
from tests.stack.custody.words import deposit, done, refusal, tollway
from tests.stack.faults.families.chains import keeping_sends
from tests.stack.health.pods import pod
from tests.stack.safeguards.acts import new_buyer
from tests.support.world import STELLAR, open_world, until
from tollway.devnet.stellar.client import Client

ON = ("--network", STELLAR)
USDC = 10**7


@pytest.fixture
async def robbed(tmp_path):
    async with open_world(tmp_path, networks=[STELLAR], spare_treasuries=1, proxied=True) as world:
        yield world


async def rob_and_delete(chain, thief):
    client, key = Client(STELLAR, chain.rpc), Keypair.from_secret(chain.genesis.treasury_key)
    everything = Decimal(await chain.balance(key.public_key)) / USDC
    theft = await client.send([Payment(thief, client.usdc, everything)], key)
    await client.send([ChangeTrust(client.usdc, "0"), AccountMerge(thief)], key)
    return theft.hash


async def test_a_thief_who_deletes_the_treasury_stops_no_step(robbed):
    world, chain = robbed, robbed.chains[STELLAR]
    old, new = chain.network.treasury, chain.genesis.spare_treasuries[0].address
    thief, waiting, hasty = await asyncio.gather(
        chain.new_wallet(), *(world.seller(STELLAR, **IN_BATCHES) for _ in range(2))
    )
    sales = {waiting.id: 3 * USDC, hasty.id: 2 * USDC}
    payments = await asyncio.gather(*(world.pay(s, STELLAR, sales[s.id]) for s in (waiting, hasty)))
    for payment in payments:
        await payment.accrues()

    # No burner reads the theft before the deletion, and a payout is signed and not sent.
    with keeping_sends(world.proxies[STELLAR]):
        await hasty.pay_now()
        await signed(world, STELLAR, "transfer", "true")
        await world.stack.stop("burner-0")
    theft = await rob_and_delete(chain, thief)
    await world.stack.restart()

    halts = await until(lambda: unknown(world, STELLAR), "the halt")
    assert [each["txHash"] for each in halts] == [theft]
    await done(world, "leak", "declare", old, *ON)

    async def is_replaced():
        words = ("treasury", "replace", *ON, "--to", new, "--overlap-seconds=0")
        status, said = await tollway(world, *words)
        assert status == 0 or "no burner" in said, said
        return status == 0

    await until(is_replaced, "the new treasury")
    assert "unbooked" in await refusal(world, "leak", "resume", *ON)
    await done(world, "leak", "book", *ON)
    report = (await done(world, "leak", "report", *ON))["networks"][STELLAR]
    taken = await chain.balance(thief)
    assert [(t["txHash"], int(t["amount"])) for t in report["transactions"]] == [(theft, taken)]
    assert {m["merchantId"]: int(m["amount"]) for m in report["merchants"]} == sales
    shortfall = sum(sales.values())
    assert (report["left"], int(report["shortfall"])) == ("0", shortfall)
    assert [each["kind"] for each in await differences(world)] == ["treasury_short"]

    top_up = await deposit(world, STELLAR, await new_buyer(world, STELLAR, shortfall), shortfall)
    await done(world, "deposits", "assign", top_up["depositId"], "--operator")
    await done(world, "leak", "resume", *ON)
    payments.append(await (await world.pay(waiting, STELLAR, USDC, pay_to=new)).accrues())
    sales[waiting.id] += USDC
    await waiting.pay_now()
    for payment in payments:
        await payment.reaches("settled")
    await done(world, "treasury", "close", *ON, "--address", old)
    await closed_books(world)

    fees = 0
    for seller in (waiting, hasty):
        [books] = (await seller.api("GET", "/balance"))[1]["networks"]
        assert await seller.balance() == sales[seller.id] - int(books["fees"]) > 0
        fees += int(books["fees"])
    assert await chain.balance(new) == fees


async def test_a_burner_does_not_start_on_new_books_without_a_trustline(tmp_path):
    async with open_world(tmp_path, networks=[STELLAR], services=()) as world:
        chain = world.chains[STELLAR]
        client, key = Client(STELLAR, chain.rpc), Keypair.from_secret(chain.genesis.treasury_key)
        await client.send([ChangeTrust(client.usdc, "0")], key)
        await world.stack.migrate()
        async with pod(world, "burner") as burner:
            status, said = await burner.end()

    assert (status, f"give {chain.network.treasury} a USDC trustline" in said) == (2, True), said
