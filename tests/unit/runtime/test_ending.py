"""A process must end even if a library takes a loop's cancellation for an outage."""

import asyncio

from tollway.loops import Outage, cancel_until_ended, repeat


async def test_a_loop_that_outlives_its_cancellation_is_cancelled_again():
    entered, swallowed = asyncio.Event(), []

    async def work():
        entered.set()
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            if len(swallowed) == 2:
                raise
            swallowed.append(True)
            raise Outage("the connection was closed") from None

    loop = asyncio.create_task(repeat(work, 0))
    await entered.wait()
    await cancel_until_ended([loop], 0.01)
    assert loop.cancelled()
    assert swallowed
