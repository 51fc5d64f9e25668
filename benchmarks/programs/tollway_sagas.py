"""Five steps that do nothing, beside the real coordinator: it accepts sagas and works them."""

import asyncio
import gc
import secrets
import sys
from functools import partial
from pathlib import Path

import uvloop
from msgspec.structs import replace
from orders import serve

from tollway.bus.connection import open_bus
from tollway.bus.streams import command_queue
from tollway.cli.main import ALLOCATIONS_PER_COLLECTION
from tollway.clock import wall_clock
from tollway.config.load import load_settings
from tollway.config.pricing import route_of
from tollway.gateway.settle.admission import admit
from tollway.loops import Batcher
from tollway.messages.calls import MintTarget, Payment, Proof
from tollway.messages.envelopes import COMMANDS, Nudge, encode
from tollway.messages.outcomes import Attested, Landed, Recorded
from tollway.messages.steps import Step, effect_key
from tollway.runtime.consumer import Consumer
from tollway.runtime.worker import working
from tollway.saga.merchants import Merchant
from tollway.saga.records import Settlement
from tollway.store import attempts, merchants, parked, sagas
from tollway.store.database import open_database

SETTINGS = load_settings(Path(sys.argv[1]), {})
SOURCE, DESTINATION = SETTINGS.networks
ROUTE = route_of(SETTINGS, SOURCE, DESTINATION, {})
MERCHANT = Merchant(
    id="mer_bench",
    wallet="seller",
    network=DESTINATION,
    target=MintTarget(recipient=bytes(32)),
    created_at=wall_clock(),
)
AMOUNT = 10_000

recorded = {}


async def do_nothing(store_proof, command):
    """Its results are as large as real ones."""
    if command.step is Step.ATTESTATION:
        yield Attested(bytes(376), bytes(130))
    elif command.step is Step.RECORD:
        yield Recorded()
        if done := recorded.pop(command.labels["tollway.settlement_id"], None):
            done.set()
    else:
        tx_hash, message = secrets.token_hex(33), bytes(376 if command.step is Step.BURN else 0)
        proof = Proof(tx_hash=tx_hash, event_id=tx_hash, amount=AMOUNT, message=message)
        # The coordinator believes that money has moved only if its proof is stored.
        await store_proof((effect_key(command.saga_id, command.step), proof))
        yield Landed(proof)


async def store_proofs(database, batch):
    await attempts.conclude(database, SOURCE, [], dict(batch), wall_clock())
    return [None] * len(batch)


def untraced():
    """What a gateway stores when it has no collector."""
    return f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-00"


async def store_settlements(database, batch):
    new = await sagas.insert(database, Settlement, batch)
    return [settlement.id in new for settlement in batch]


async def run_saga(accept, bus):
    payment = Payment(
        network=SOURCE,
        identity=secrets.token_hex(32),
        payer="buyer",
        pay_to="treasury",
        amount=AMOUNT,
        authorization=bytes(230),
    )
    settlement = admit(payment, MERCHANT, ROUTE, "treasury", "x402", wall_clock())
    recorded[settlement.id] = done = asyncio.Event()
    await accept(replace(settlement, claim="bench", traceparent=untraced()))
    await bus.publish(encode(Nudge(saga_id=settlement.id, cause="accepted")))
    await done.wait()


async def until_committed(database):
    """A saga has ended only when the coordinator has journaled its last result."""
    while await database.fetchval("SELECT EXISTS (SELECT FROM payouts WHERE state <> 'settled')"):
        pass


async def main():
    async with (
        open_database(SETTINGS.database, "bench") as database,
        open_bus(SETTINGS.nats, "bench") as bus,
    ):
        async with database.transaction() as connection:
            await merchants.save(connection, MERCHANT)
        park = partial(parked.park, database, "bench")
        work = working(partial(do_nothing, Batcher(partial(store_proofs, database))), bus.publish)
        inboxes = [bus.inbox(command_queue(step, n)) for step in Step for n in SETTINGS.networks]
        ack_wait = SETTINGS.nats.ack_wait_seconds
        workers = asyncio.gather(
            *(Consumer(inbox, COMMANDS, work, park, ack_wait).run() for inbox in inboxes)
        )
        accept = Batcher(partial(store_settlements, database))
        await serve(partial(run_saga, accept, bus), partial(until_committed, database))
        workers.cancel()
        await asyncio.wait([workers])


gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
uvloop.run(main())
