"""PostgreSQL is the truth: the bus may repeat, lose or garble anything."""

import asyncio
import shutil
from contextlib import asynccontextmanager

import msgspec
import nats
from nats.js.errors import NotFoundError

from tests.support.books import all_reach, attempts, open_books, payout_id, signed
from tests.support.processes import frozen
from tests.support.world import ARBITRUM, BASE, holds, until
from tollway.bus.streams import COMMANDS_STREAM, command_queue
from tollway.messages.envelopes import EVENTS_SUBJECT, MESSAGE_VERSION, command_subject
from tollway.messages.steps import Step
from tollway.saga.records import SAGA_VERSION

TRANSFERS = command_subject(Step.TRANSFER, BASE)


@asynccontextmanager
async def jetstream(mesh):
    client = await nats.connect(mesh.stack.nats)
    try:
        yield client.jetstream(timeout=30)
    finally:
        await client.close()


async def waiting_transfer(js, payment):
    id = await payout_id(payment)

    async def published():
        try:
            message = await js.get_last_msg(COMMANDS_STREAM, TRANSFERS)
        except NotFoundError:
            return None
        return message if id in message.headers["Nats-Msg-Id"] else None

    return await until(published, "the command")


async def all_taken(js):
    async def is_empty():
        info = await js.consumer_info(COMMANDS_STREAM, command_queue(Step.TRANSFER, BASE).name)
        return info.num_pending == info.num_ack_pending == 0

    await until(is_empty, "the burners to finish")


async def parked(mesh):
    return (await mesh.admin("GET", "/parked"))[1]["items"]


async def test_a_command_is_stored_once_per_id_and_has_one_effect_under_many_ids(mesh):
    async with open_books(mesh) as books, jetstream(mesh) as js:
        payment = await books.accrued(BASE, BASE)
        with frozen(mesh, "burner"):
            await books.release(payment)
            command = await waiting_transfer(js, payment)
            assert (await js.publish(TRANSFERS, command.data, headers=command.headers)).duplicate
            # To the server, a repeat past the dedupe window is a message like these.
            for _ in range(6):
                assert not (await js.publish(TRANSFERS, command.data)).duplicate
        await payment.reaches("settled")
        await js.publish(TRANSFERS, command.data)
        await all_taken(js)

    assert len(await attempts(payment, "transfer")) == 1


async def test_garbage_is_parked_listed_shown_replayed_and_discarded(mesh):
    async def listed(message_id):
        return [m for m in await parked(mesh) if m["messageId"].startswith(message_id)]

    async with jetstream(mesh) as js:
        await js.publish(TRANSFERS, b"\xc1\x00garbage", headers={"Nats-Msg-Id": "bytes"})
        stray = msgspec.msgpack.encode({"type": "nudge", "version": 1, "saga_id": "x", "cause": ""})
        await js.publish(EVENTS_SUBJECT, stray, headers={"Nats-Msg-Id": "stray"})
    [garbage], [unknown] = (
        await until(lambda: listed("bytes")),
        await until(lambda: listed("stray")),
    )
    assert (garbage["service"], garbage["subject"]) == ("burner", TRANSFERS)
    assert "cannot be read" in garbage["reason"]
    assert "no saga x" in unknown["reason"]
    assert (await mesh.admin("GET", f"/parked/{unknown['id']}"))[1]["content"]["saga_id"] == "x"
    assert (await mesh.admin("GET", "/parked/none"))[0] == 404

    (_, table), (code, replayed) = await asyncio.gather(
        mesh.cli("parked", "list"), mesh.cli("parked", "replay", str(garbage["id"]), "--json")
    )
    assert "no saga x" in table
    assert (code, bool(replayed["message"]["replayedAt"])) == (0, True)
    assert (await mesh.admin("POST", f"/parked/{unknown['id']}/replay"))[0] == 202
    for first in (garbage, unknown):
        [again] = await until(lambda first=first: listed(f"replay:{first['id']}:"))
        assert again["body"] == first["body"]
        assert not await listed(first["messageId"])

    one, other = await listed("replay:")
    assert (await mesh.admin("POST", f"/parked/{one['id']}/discard"))[0] == 200
    assert (await mesh.cli("parked", "discard", str(other["id"])))[0] == 0
    assert not await listed("replay:")


async def test_a_message_or_saga_of_a_later_release_is_left_and_not_lost(mesh):
    set_version = "UPDATE payouts SET version = $2 WHERE id = $1"
    before = await parked(mesh)
    async with open_books(mesh) as books, jetstream(mesh) as js:
        by_message, by_saga = await asyncio.gather(*(books.accrued(BASE, BASE) for _ in "ab"))
        with frozen(mesh, "burner"):
            await books.release(by_message)
            command = await waiting_transfer(js, by_message)
            later = msgspec.msgpack.decode(command.data) | {"version": MESSAGE_VERSION + 1}
            # An older reader would misread it, and pay another amount.
            later["task"]["amount"] *= 2
            await js.purge_stream(COMMANDS_STREAM, subject=TRANSFERS)
            await js.publish(TRANSFERS, msgspec.msgpack.encode(later))
            await books.release(by_saga)
            id = await payout_id(by_saga)
            await mesh.sql(set_version, id, SAGA_VERSION + 1)
        await by_message.reaches("settled")
        await (await books.pay(BASE, BASE)).reaches("settled")
        [(state,)] = await mesh.sql("SELECT state FROM payouts WHERE id = $1", id)
        assert state == "transferring"
        await mesh.sql(set_version, id, SAGA_VERSION)
        await by_saga.reaches("settled")

    assert await parked(mesh) == before


async def test_sigterm_lets_a_waiting_seller_hear_its_answer_and_hands_work_back(mesh):
    stack = mesh.stack
    names = [*stack.replicas("gateway"), *stack.replicas("burner")]
    starts = {name: len(stack.supervisor.log(name).read_text()) for name in names}

    def logs():
        return [stack.supervisor.log(name).read_text()[starts[name] :] for name in names]

    async with open_books(mesh) as books:
        paid_out, waiting = await books.accrued(BASE, BASE), await books.sign(BASE, BASE)
        try:
            async with mesh.base.halted():
                await books.release(paid_out)
                await signed(paid_out, "transfer")
                call = asyncio.create_task(waiting.settle())
                query = "SELECT id FROM settlements WHERE merchant_id = $1"
                [(waiting.id,)] = await until(lambda: mesh.sql(query, waiting.seller.id))
                stopped = asyncio.gather(*map(stack.stop, names))
                await holds(lambda: all("draining" in log for log in logs()), "the drain")
            reply = await call
            await stopped
        finally:
            await asyncio.gather(*map(stack.start, names))
        assert reply["success"] or reply["errorReason"] == "settlement_pending"
        await paid_out.reaches("settled")

    assert not [log for log in logs() if "Traceback" in log]


async def survives(mesh, damage):
    """Payments at three steps finish after NATS has been stopped and its files damaged."""
    async with open_books(mesh) as books:
        payments = await asyncio.gather(books.accrued(BASE, BASE), books.accrued(BASE, ARBITRUM))
        with frozen(mesh, "puller", "burner"):
            await books.release(*payments)
            payments.append(await books.accepted(await books.sign(ARBITRUM, BASE)))
            await mesh.stack.stop("nats")
            try:
                await asyncio.to_thread(damage, mesh.stack.dir / "nats")
            finally:
                await mesh.stack.start("nats")
        await all_reach(payments, "settled")


async def test_consumers_that_are_ahead_of_their_streams_are_made_again(mesh):
    def lose_messages_alone(store):
        folders = list(store.glob("jetstream/*/streams/*/msgs"))
        assert len(folders) == 2
        for folder in folders:
            shutil.rmtree(folder)

    await survives(mesh, lose_messages_alone)


async def test_nothing_is_lost_with_the_jetstream_store(mesh):
    await survives(mesh, shutil.rmtree)
