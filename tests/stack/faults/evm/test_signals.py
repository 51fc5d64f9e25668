"""Cancel and refund around the pull, and payments that no seller claims."""

import asyncio

from tests.support.books import all_reach, attempts, entries, journaled, open_books, signed
from tests.support.processes import frozen
from tests.support.world import BASE
from tollway.clock import wall_clock
from tollway.config.load import load_settings
from tollway.store import settlements
from tollway.store.database import open_database


async def refusal(payment, kind):
    status, reply = await payment.signal(kind)
    assert status == 409, reply
    return str(reply)


async def test_a_cancelled_pull_is_never_signed_and_a_late_one_is_refunded(mesh):
    base = mesh.base
    async with open_books(mesh) as books:
        barred_key = await base.new_buyer(100_000)
        with frozen(mesh, "puller"):
            cancelled, taken_up, failed = payments = await asyncio.gather(
                books.sign(BASE, BASE),
                books.sign(BASE, BASE),
                books.sign(BASE, BASE, key=barred_key),
            )
            for payment in payments:
                await books.hang_up(await books.accepted(payment))
            await base.usdc("blacklist(address)", failed.payer)
            assert (await cancelled.signal("cancel"))[0] == 202
            code, reply = await mesh.cli("settlements", "cancel", taken_up.id, "--json")
            assert code == 0, reply
            await all_reach([cancelled, taken_up], "PULL_CANCELLED")

        status = await failed.reaches("PULL_FAILED")
        assert (status["failedStep"], status["resumable"]) == ("pull", False)
        assert "sign a new payment" in await refusal(failed, "retry")
        assert "no money was pulled" in await refusal(cancelled, "refund")
        assert "PULL_CANCELLED" in str(await cancelled.settle())

        await base.usdc("unBlacklist(address)", failed.payer)
        for payment in (taken_up, failed):
            await base.submit(payment)
        await all_reach([taken_up, failed], "refunded")

    assert await mesh.chains[BASE].balance(failed.payer) == 100_000
    assert not await attempts(cancelled, "pull")
    assert (await journaled(cancelled, "cancel"))["sender"].endswith("admin")
    assert (await journaled(taken_up, "cancel"))["sender"].startswith("cli:")


async def test_a_refund_sent_twice_during_the_pull_is_kept_and_applied_once(mesh):
    async with open_books(mesh) as books:
        with mesh.base.dropping():
            payment = await books.accepted(await books.sign(BASE, BASE))
            await books.hang_up(payment)
            await signed(payment, "pull")
            assert "already signed" in await refusal(payment, "cancel")
            assert [(await payment.signal("refund"))[0] for _ in range(2)] == [202, 202]
            assert (await payment.status())["status"] == "pulling"
        await payment.reaches("refunded")

    assert len(await entries(payment, "refund_requested")) == 2
    [applied] = await entries(payment, "refund")
    assert applied["sender"].endswith("admin")
    assert "already refunded" in await refusal(payment, "refund")


async def test_a_payment_that_is_to_be_refunded_is_never_served(mesh):
    async with open_books(mesh) as books:
        with mesh.base.dropping():
            payment = await books.accepted(await books.sign(BASE, BASE))
            await books.hang_up(payment)
            waiting = asyncio.create_task(payment.settle())
            assert (await payment.signal("refund"))[0] == 202
        assert (await waiting).get("errorReason") in ("payment_refunded", "settlement_pending")
        await payment.reaches("refunded")


async def test_a_claim_that_no_one_heard_is_returned_and_the_payer_is_refunded(mesh):
    settings = load_settings(mesh.stack.config_file, {})
    async with open_books(mesh) as books, open_database(settings.database, "test") as database:
        payment = await books.accrued(BASE, BASE)
        [[caller]] = await mesh.sql("SELECT claim FROM settlements WHERE id = $1", payment.id)
        await settlements.give_back(database, payment.id, caller, grace_ends_at=wall_clock())
        await payment.reaches("refunded")

    assert (await journaled(payment, "claim_returned"))["state"] == "unclaimed"


async def test_a_seller_that_hung_up_can_claim_once_and_otherwise_the_payer_is_refunded(mesh):
    async with open_books(mesh) as books:
        with mesh.base.dropping():
            repeated, forgotten = [await books.accepted(await books.sign(BASE, BASE)) for _ in "ab"]
            for payment in (repeated, forgotten):
                await books.hang_up(payment)
        await repeated.succeeds()
        assert (await repeated.settle())["errorReason"] == "duplicate_settlement"
        await repeated.reaches("settled")
        await forgotten.reaches("refunded")

    assert "no one claimed" in (await journaled(forgotten, "refund"))["detail"]
    assert not (await forgotten.settle())["success"]
    assert "already left" in await refusal(repeated, "refund")
    assert "already settled" in await refusal(repeated, "retry")
