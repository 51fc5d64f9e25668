"""One chain goes silent, with a payment at each step that needs it."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

from tests.support.processes import frozen

CODES = ("TRANSFER_PENDING", "BURN_PENDING", "MINT_PENDING", "REFUND_PENDING")


async def waiting_for(books, network, other):
    """Payments whose next step on the network is a transfer, a burn, a mint and a refund."""
    routes = ((network, network), (network, other), (other, network), (network, other))
    return await asyncio.gather(*(books.accrued(*route) for route in routes))


@asynccontextmanager
async def stuck_behind(obstacle, books, payments):
    """Sets them going. The mint's burn comes before the obstacle, which would stop it too."""
    transfer, burn, mint, refund = payments
    async with AsyncExitStack() as exits:
        with frozen(books.world, "minter"):
            await books.release(mint)
            await mint.reaches("minting", "MINT_PENDING")
            await exits.enter_async_context(obstacle)
        await books.release(transfer, burn)
        assert (await refund.signal("refund"))[0] == 202
        yield


async def finish(payments):
    *paid, refunded = payments
    for payment in paid:
        await payment.reaches("settled")
    await refunded.reaches("refunded")
