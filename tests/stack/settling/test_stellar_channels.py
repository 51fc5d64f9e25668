"""Payments share Stellar's ledgers. The test closes each ledger, so no speed is measured."""

import asyncio
from contextlib import asynccontextmanager
from itertools import count

import msgspec
from aiohttp.test_utils import TestServer

from tests.support.world import STELLAR, holds, open_world
from tollway.devnet.chains import process_name
from tollway.devnet.stellar.ledger import Ledger, State
from tollway.devnet.stellar.local import CHANNELS
from tollway.devnet.stellar.methods import Methods
from tollway.devnet.stellar.server import application

SERVICES = ("gateway", "coordinator", "puller", "burner", "recorder")
PAYMENTS, AMOUNT = 50, 12_345_678


@asynccontextmanager
async def closed_by_hand(world):
    """Moves the chain into this process, on the same port. Its clock gains a second a ledger."""
    site = world.chains[STELLAR].site
    await world.stack.stop(process_name(STELLAR))
    state = msgspec.msgpack.decode((site.folder / "ledger.msgpack").read_bytes(), type=State)
    clock = count(state.close_times[-1] + 1)
    ledger = Ledger(STELLAR, site.peers, site.attesters, lambda: next(clock), state)
    async with TestServer(application(Methods(ledger, site.block_seconds)), port=site.port):
        yield ledger


async def close_with(ledger, transactions):
    await holds(lambda: len(ledger._queue) == transactions, f"{transactions} queued transactions")
    ledger.close()


async def test_fifty_payments_at_once_fill_every_channel_of_every_ledger(tmp_path):
    async with open_world(tmp_path, networks=[STELLAR], services=SERVICES, replicas=2) as world:
        # A burner that has just started needs ledgers to pass before it signs.
        await (await world.pay(await world.seller(STELLAR), STELLAR)).reaches("settled")
        seller = await world.seller(STELLAR)
        payments = [await world.sign(seller, STELLAR, AMOUNT) for _ in range(PAYMENTS)]
        quote = await payments[0].quote()

        async with closed_by_hand(world) as ledger, asyncio.TaskGroup() as sellers:
            before = ledger.state.latest
            for payment in payments:
                sellers.create_task(payment.succeeds())
            # Each payment that is not paid out has one transaction to send: its pull or its payout.
            while unpaid := PAYMENTS - await seller.balance() // quote:
                await close_with(ledger, min(unpaid, CHANNELS))

            assert await seller.balance() == PAYMENTS * quote
            # Four ledgers hold them all. A pull in the fourth leaves its payout to a fifth.
            assert ledger.state.latest - before <= 5
