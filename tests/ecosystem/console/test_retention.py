"""What retention removes, and that every promise holds on what it leaves."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.processes import stopped
from tests.support.world import ARBITRUM, BASE, until
from tollway.config.connections import Database
from tollway.config.settings import Retention
from tollway.messages.steps import Step, effect_key
from tollway.recorder.retention import sweep
from tollway.store.attempts import SqlAttemptStore
from tollway.store.database import open_database

# What must read the same before and after.
KEPT = (
    "SELECT id, state, payment, claim, pull_tx FROM settlements ORDER BY 1",
    "SELECT effect_key, event_id, tx_hash FROM proofs ORDER BY 1",
    "SELECT tx_hash, effect_key, number, signer, slot, ending, cost FROM attempts ORDER BY 1",
    "SELECT * FROM payout_members ORDER BY 1, 2",
    "SELECT * FROM ledger ORDER BY id",
)


@pytest.fixture
async def database(live):
    async with open_database(Database(url=live.stack.database), "test") as database:
        yield database


async def days_pass(live, database, days):
    """Three replicas sweep at once, in batches of two.

    A replica leaves the work to whoever holds the cursor. So the stack's own recorder, for which
    no day has passed, must not hold it.
    """
    now = datetime.now(UTC) + timedelta(days=days)

    async def replica():
        while await sweep(database, Retention(), now, batch=2):
            pass

    async with stopped(live, "recorder-0"):
        await asyncio.gather(*(replica() for _ in range(3)))


async def events(payment):
    return [line["event"] for line in await payment.journal()]


async def test_old_detail_goes_and_the_promises_stay(live, database):
    seller = await live.seller(ARBITRUM)
    batching = await live.seller(BASE, payout={"threshold": 10**9, "maxAgeSeconds": 3600})
    settled, refunded, waiting = [await live.pay(s, BASE) for s in (seller, batching, batching)]
    await refunded.signal("refund")
    status = await settled.reaches("settled")
    await refunded.reaches("refunded")
    await waiting.accrues()

    key = effect_key(status["payoutId"], Step.BURN)
    sender = SqlAttemptStore(database, live.chains[BASE].network, "burner", treasury=True)
    before = (await sender.effects([key]))[key]
    signer = before.attempts[0].signed.signer

    async def is_idle():  # Its approval ends only when a sender next looks at it.
        return not (await sender.lanes([signer]))[signer].open_slots

    await until(is_idle, "the treasury's attempts to end")
    lanes, kept = await sender.lanes([signer]), [await live.sql(query) for query in KEPT]
    stories = [await events(payment) for payment in (settled, refunded, waiting)]

    await days_pass(live, database, 89)
    assert [await events(payment) for payment in (settled, refunded, waiting)] == stories
    await days_pass(live, database, 91)
    assert await events(settled) == ["accepted"]
    assert "refund_requested" in await events(refunded)
    assert len(await events(refunded)) < len(stories[1])
    assert await events(waiting) == stories[2]

    after = (await sender.effects([key]))[key]
    assert all(attempt.signed.raw for attempt in before.attempts)
    assert not any(attempt.signed.raw for attempt in after.attempts)
    assert (after.proof, after.ends, after.live) == (before.proof, before.ends, [])
    assert await sender.lanes([signer]) == lanes
    for query, rows in zip(KEPT, kept, strict=True):
        assert set(map(tuple, rows)) <= set(map(tuple, await live.sql(query))), query
    assert await settled.status() == status
    assert (await live.admin("GET", f"/settlements/{status['burnTxHash']}"))[0] == 200

    assert (await settled.settle())["errorReason"] == "duplicate_settlement"
    assert (await refunded.settle())["success"] is False
    fresh = await live.pay(seller, BASE)
    await fresh.reaches("settled")
    assert await seller.balance() == 2 * await settled.quote()

    # The cursor has passed it, and it is trimmed all the same once it has closed.
    await live.admin("POST", f"/merchants/{batching.id}/payouts")
    await waiting.reaches("settled")
    await days_pass(live, database, 93)
    assert all(line.get("sender") for line in (await waiting.journal())[1:])

    code, report = await live.cli("audit", "--json")
    assert code == 0, report
    assert await live.sql("SELECT * FROM halts") == []


async def test_the_recorder_forgets_old_parked_messages(live):
    await live.sql(
        """INSERT INTO parked (parked_at, service, reason, subject, message_id, body, traceparent)
           SELECT now() - days * interval '1 day', 'aged', days::text, '', '', '', ''
           FROM unnest(ARRAY[89, 91]) days"""
    )

    async def only_the_younger_is_left():
        rows = await live.sql("SELECT reason FROM parked WHERE service = 'aged'")
        return [row["reason"] for row in rows] == ["89"]

    await until(only_the_younger_is_left)
