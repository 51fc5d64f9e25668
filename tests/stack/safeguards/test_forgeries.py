"""What is published on the bus, or stored by the gateway, moves no money on its word alone."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.support.processes import stopped
from tests.support.world import BASE, holds, until
from tollway.bus.connection import open_bus
from tollway.bus.streams import COMMANDS_STREAM
from tollway.config.connections import Nats
from tollway.messages.calls import Proof, Transfer
from tollway.messages.envelopes import Command, Result, encode
from tollway.messages.outcomes import Landed, Recorded
from tollway.messages.steps import Step


def bus_of(world):
    return open_bus(Nats(urls=(world.stack.nats,)), "test")


async def row_in(world, table, seller, state):
    sql = f"SELECT * FROM {table} WHERE merchant_id = $1 AND state = $2"
    return (await until(lambda: world.sql(sql, seller.id, state), f"{state} in {table}"))[0]


async def logs(world, name, text):
    log = world.stack.dir / "logs" / f"{name}.log"
    await holds(lambda: text in log.read_text(), f"{name} to log {text}")


@asynccontextmanager
async def settling(payment):
    call = asyncio.create_task(payment.answer())
    yield
    await call


async def test_no_message_redirects_a_payout_or_passes_it_off_as_paid(stack):
    seller, other = await stack.seller(BASE), await stack.chains[BASE].new_wallet()
    async with stopped(stack, "burner-0"), bus_of(stack) as bus:
        payment = await stack.pay(seller, BASE)
        payout = await row_in(stack, "payouts", seller, "transferring")
        forged = Command(
            saga_id=payout["id"],
            step=Step.TRANSFER,
            network=BASE,
            delivery=99,
            attempt=1,
            task=Transfer(recipient=other, amount=payout["amount"]),
            hold_seconds=5,
        )
        await bus.js.purge_stream(COMMANDS_STREAM, subject=forged.subject)
        await bus.publish(encode(forged))
        paid = forged.result(Landed(Proof(tx_hash="0x1", event_id="0x1:0")))
        await bus.publish(encode(forged.result(Recorded())))
        await bus.publish(encode(paid))
        await logs(stack, "coordinator-0", f"ignoring {paid.message_id}")

    await payment.reaches("settled")
    assert await stack.chains[BASE].balance(other) == 0
    assert await seller.balance() == await payment.quote()
    await logs(stack, "burner-0", f"refusing {forged.message_id}")


async def test_a_result_without_a_proof_makes_no_payment_final(stack):
    seller = await stack.seller(BASE)
    payment = await stack.sign(seller, BASE)
    async with settling(payment), stopped(stack, "puller-0"), bus_of(stack) as bus:
        id = (await row_in(stack, "settlements", seller, "pulling"))["id"]
        landed = Landed(Proof(tx_hash="0x1", event_id="0x1:0", amount=payment.amount))
        forged = Result(saga_id=id, step=Step.PULL, delivery=1, outcome=landed)
        await bus.publish(encode(forged))

        await logs(stack, "coordinator-0", f"ignoring {forged.message_id}")
        [row] = await stack.sql("SELECT pulled_at FROM settlements WHERE id = $1", id)
        assert row["pulled_at"] is None

    assert (await payment.reaches("settled"))["pullTxHash"] != "0x1"


@pytest.mark.parametrize("names_the_treasury", [False, True])
async def test_a_payment_to_another_wallet_is_not_paid_out(stack, names_the_treasury):
    seller = await stack.seller(BASE)
    payment = await stack.sign(seller, BASE, pay_to=seller.wallet)
    pay_to = seller.pay_to[BASE] if names_the_treasury else seller.wallet
    async with settling(payment), stopped(stack, "coordinator-0"):
        id = (await row_in(stack, "settlements", seller, "new"))["id"]
        # The row that a gateway could have stored instead.
        sql = """UPDATE settlements SET direct = false, payout_fee = 0,
                     payment = jsonb_set(payment, '{pay_to}', to_jsonb($2::text)) WHERE id = $1"""
        await stack.sql(sql, id, pay_to)

    assert not payment.replies[-1]["success"]
    await row_in(stack, "settlements", seller, "pull_failed")
    assert await seller.balance() == (payment.amount if names_the_treasury else 0)
    # A success without the expected event stays open, and later tests wait for all to end.
    await stack.sql("UPDATE attempts SET ending = 'missed' WHERE effect_key = $1", f"{id}:pull")
