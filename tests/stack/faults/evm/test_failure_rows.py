"""Each step runs out of attempts, shows its code, and resumes by a retry or by itself."""

import asyncio

from tests.stack.faults import outage
from tests.support.books import (
    all_reach,
    entries,
    gives_reason,
    journaled,
    open_books,
    put_off_the_slow_timer,
    reaches_code,
)
from tests.support.processes import frozen
from tests.support.world import ARBITRUM, BASE


async def test_an_operator_resumes_failed_steps_singly_and_in_bulk(mesh):
    async def bulk(**body):
        status, reply = await mesh.admin("POST", "/settlements/retry", {"since": since, **body})
        assert status == 202, reply
        return set(reply["settlementIds"])

    async def bulk_by_cli(*options):
        code, reply = await mesh.cli("settlements", "retry", "--since", since, *options, "--json")
        assert code == 0, reply
        return set(reply["settlementIds"])

    since = (await mesh.sql("SELECT now()"))[0][0].isoformat()
    async with open_books(mesh) as books:
        transfer, burn, mint, refund = stuck = await outage.waiting_for(books, ARBITRUM, BASE)
        async with outage.stuck_behind(mesh.arbitrum.paused(), books, stuck):
            await asyncio.gather(*map(reaches_code, stuck, outage.CODES))
            await asyncio.gather(*(gives_reason(payment, "paused") for payment in stuck))
            await asyncio.gather(*map(put_off_the_slow_timer, stuck))
        assert "already left" in str((await mint.signal("refund"))[1])

        everyone = {payment.id for payment in stuck}
        assert await bulk(dryRun=True) == await bulk_by_cli("--dry-run") == everyone
        assert not any([await entries(payment, "retry_requested") for payment in stuck])

        assert (await transfer.signal("retry"))[0] == 202
        assert await bulk(buyerNetwork=BASE) == {mint.id}
        assert await bulk_by_cli("--from", ARBITRUM, "--to", BASE) == {burn.id, refund.id}
        await outage.finish(stuck)

    senders = [(await journaled(payment, "retry"))["sender"] for payment in stuck]
    assert [sender.startswith("cli:") for sender in senders] == [False, True, False, True]
    assert [len(await entries(payment, "retry")) for payment in stuck] == [1] * 4


async def test_record_and_attestation_run_out_and_resume(mesh):
    async with open_books(mesh) as books:
        await mesh.stack.steer_iris(outageStatus=503)
        with frozen(mesh, "recorder"):
            routes = ((BASE, BASE), (BASE, BASE), (BASE, ARBITRUM), (BASE, ARBITRUM))
            payments = await asyncio.gather(*(books.pay(*route) for route in routes))
            codes = ["RECORD_PENDING"] * 2 + ["ATTESTATION_TIMEOUT"] * 2
            await asyncio.gather(*map(reaches_code, payments, codes))
            await gives_reason(payments[2], "503")
            assert await payments[0].seller.balance() == await payments[0].quote()

            await put_off_the_slow_timer(payments[2])
            await mesh.stack.steer_iris(outageStatus=None)
            for payment, state in ((payments[0], "recording"), (payments[2], "attesting")):
                await payment.signal("retry")
                assert (await journaled(payment, "retry"))["state"] == state
        await all_reach(payments, "settled")
