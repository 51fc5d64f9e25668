"""One chain goes silent, with a payment at each step that needs it."""

import asyncio
from contextlib import contextmanager

from tests.support.rpc_proxy import HangUp
from tests.support.world import ARBITRUM, BASE

CODES = ("TRANSFER_PENDING", "BURN_PENDING", "MINT_PENDING", "REFUND_PENDING")


@contextmanager
def silent(anvil):
    """Requests hang, which ties up more than a refusal does."""
    over = asyncio.Event()

    async def hang(call, forward):
        await over.wait()
        raise HangUp

    try:
        with anvil.proxy.using(hang):
            yield
    finally:
        over.set()


async def waiting_for_arbitrum(books):
    """Payments whose next step on Arbitrum is a transfer, a burn, a mint and a refund."""
    routes = ((ARBITRUM, ARBITRUM), (ARBITRUM, BASE), (BASE, ARBITRUM), (ARBITRUM, BASE))
    return await asyncio.gather(*(books.accrued(*route) for route in routes))


async def set_going(books, payments):
    *paid, refunded = payments
    await books.release(*paid)
    assert (await refunded.signal("refund"))[0] == 202


async def finish(payments):
    *paid, refunded = payments
    for payment in paid:
        await payment.reaches("settled")
    await refunded.reaches("refunded")
