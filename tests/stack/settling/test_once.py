import asyncio
from collections import Counter

import pytest

from tests.support.world import ARBITRUM, BASE, SOLANA, STELLAR


@pytest.mark.parametrize("network", [BASE, SOLANA, STELLAR])
async def test_twenty_concurrent_calls_give_one_success_one_pull_and_one_payout(shared, network):
    seller = await shared.seller(ARBITRUM)
    payment = await shared.sign(seller, network)
    before = await shared.chains[network].balance(payment.payer)

    replies = await asyncio.gather(*(payment.answer() for _ in range(20)))
    await payment.reaches("settled")

    answers = Counter(reply.get("errorReason", reply["success"]) for reply in replies)
    assert answers == {True: 1, "duplicate_settlement": 19}
    assert {reply["extra"]["settlementId"] for reply in replies} == {payment.id}
    assert await shared.chains[network].balance(payment.payer) == before - payment.amount
    assert await seller.balance() == await payment.quote()


async def test_a_repeat_long_after_the_close_finds_the_same_settlement(shared):
    seller = await shared.seller(BASE)
    payment = await shared.pay(seller, BASE)
    status, first_id = await payment.reaches("settled"), payment.id

    assert (await payment.verify())["invalidReason"] == "duplicate_settlement"
    assert (await payment.settle())["errorReason"] == "duplicate_settlement"
    assert payment.id == first_id
    assert await seller.balance() == await payment.quote()

    by_hash = f"{shared.stack.gateway}/bridge/status/{status['pullTxHash'].upper()}"
    assert await shared.request("GET", by_hash) == (200, status)


async def test_every_step_is_journaled_and_booked(shared):
    payment = await shared.pay(await shared.seller(ARBITRUM), BASE, 1_000_000)
    status = await payment.reaches("settled")

    steps = [(e["step"], e["state"]) for e in await payment.journal() if "done" in e["event"]]
    assert [step for step, _ in steps] == ["pull", "burn", "attestation", "mint", "record"]
    rows = await shared.sql(
        "SELECT source, destination, amount FROM ledger WHERE reference = ANY($1) ORDER BY id",
        [payment.id, status["payoutId"]],
    )
    quote = await payment.quote()
    assert sorted(map(tuple, rows)) == [
        ("buyers", "owed", 1_000_000),
        ("in_flight", "delivered", quote),
        ("owed", "fees", 1_000_000 - quote),
        ("owed", "in_flight", quote),
    ]
