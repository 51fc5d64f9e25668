"""A backup and its restore under running services, at any moment or at the worst one."""

import asyncio

from tollway.messages.calls import Burn, Transfer
from tollway.messages.steps import Step

SHARE_AIMED = 0.5
# How long an aimed restore waits for each of its two moments.
AIMING_SECONDS = 90
PAYING = (Step.TRANSFER, Step.BURN, Step.REFUND)


async def back_up_and_restore(sim):
    random, tables = sim.random, sim.database.tables
    while True:
        await asyncio.sleep(1)
        if len(tables.treasuries) == sum(
            len(n.treasury_addresses) for n in sim.settings.networks.values()
        ):
            break
    with_nonces = [ledger for ledger in sim.ledgers.values() if ledger.network.fence_size]
    if with_nonces and random.random() < SHARE_AIMED:
        backup = await _leave_a_nonce_gap(sim, random.choice(with_nonces))
    else:
        await asyncio.sleep(random.uniform(10, 45))
        backup = sim.database.backup()
        await asyncio.sleep(random.uniform(1, 40))
    sim.reach("store: restored from a backup")
    sim.restored = True
    sim.database.restart(backup)


async def _leave_a_nonce_gap(sim, ledger):
    """Gives a backup with several payouts due, whose transactions are then forgotten."""
    tables, network = sim.database.tables, ledger.network

    def due():
        return [s for s in tables.sagas.values() if s.network == network.id and s.step in PAYING]

    def forgotten():
        return {
            tx_hash: row.attempt.signed.slot
            for tx_hash, row in tables.attempts.items()
            if tx_hash not in backup["attempts"]
            and (row.network, row.end) == (network.id, None)
            and isinstance(row.attempt.call, Transfer | Burn)
            and not ledger.is_final(ledger.receipts.get(tx_hash))
        }

    await _suffer(sim, ledger, "treasury: no gas", until=lambda: len(due()) > 1)
    backup = sim.database.backup()
    if await _suffer(sim, ledger, "chain: congested", lambda: len({*forgotten().values()}) > 1):
        sim.reach("store: a restore leaves a nonce gap")
        ledger.open_a_gap(forgotten())
    return backup


async def _suffer(sim, ledger, trouble, until):
    for _ in range(AIMING_SECONDS):
        if until():
            return True
        ledger.troubles[trouble] = sim.loop.now + 1.5
        await asyncio.sleep(1)
    return False
