"""The operator who replaces a treasury while payments flow, and sellers who are slow to hear."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace

from tests.simulation.treasuries import roster_of
from tollway.chains.network import OtherTreasury
from tollway.chains.ports import Refusal
from tollway.loops import Outage
from tollway.messages.calls import Burn, Transfer
from tollway.operations.treasury import replacement
from tollway.operations.treasury.accounting import AccountingRefused

REPLACES = "operator: replaces a treasury"
OVERLAP_SECONDS = (0, 20, 90)
SHARE_AIMED = 0.5
AIMING_SECONDS = 150
EARLY_BUYERS = 2
RETRY_SECONDS = 2
SHARE_OF_SLOW_SELLERS = 0.5


def list_a_spare_treasury(sim):
    """Half of them start empty, so that payouts wait for a move."""
    settings, random = sim.settings, sim.random
    network = random.choice(list(settings.networks.values()))
    spare = OtherTreasury(address=f"{network.treasury}-next")
    listed = replace(network, other_treasuries=(spare,))
    sim.settings = replace(settings, networks=settings.networks | {network.id: listed})
    sim.opening_balances[spare.address] = random.choice((0, 10**8))


async def replace_treasury(people, network):
    random, successor = people.random, network.other_treasuries[0].address
    for _ in range(EARLY_BUYERS):
        people.sim.outside(random.uniform(1, 10), people.buy, network)
    if random.random() < SHARE_AIMED:
        await _until_a_payout_is_signed(people.sim, network)
    else:
        await asyncio.sleep(random.uniform(2, 45))
    overlap = timedelta(seconds=random.choice(OVERLAP_SECONDS))
    while not roster_of(people.sim.database, network).is_current(successor):
        with suppress(Outage, AccountingRefused):
            now = people.process.clock()
            await replacement.replace(people.store, network, successor, overlap, "operator", now)
        await asyncio.sleep(RETRY_SECONDS)
    # One buyer comes just as the overlap ends.
    seconds = overlap.total_seconds()
    for delay in (random.uniform(0, seconds), max(seconds - random.uniform(0, 8), 0)):
        people.sim.outside(delay, people.buy, network)


async def _until_a_payout_is_signed(sim, network):
    for _ in range(AIMING_SECONDS):
        await asyncio.sleep(1)
        for row in sim.database.tables.attempts.values():
            is_payout = isinstance(row.attempt.call, Transfer | Burn)
            if is_payout and row.network == network.id and row.end is None:
                # So that the successor meets it unfinished.
                sim.ledgers[network.id].troubles["chain: congested"] = sim.loop.now + 45
                return


def pay_to(sim, network):
    if not network.other_treasuries or sim.random.random() < SHARE_OF_SLOW_SELLERS:
        return network.treasury
    # Nothing is advertised while only the spare's books are open.
    return roster_of(sim.database, network).advertised or network.treasury


def treasury_for(sim, network, payment):
    """The treasury that the gateway admits the payment to."""
    roster = roster_of(sim.database, network)
    if not (network.other_treasuries and (row := roster.find(payment.pay_to))):
        return network.treasury
    if why := roster.why_unavailable(payment.pay_to):
        raise Refusal("treasury_unavailable", why)
    sim.reached["rotation: a payment in the overlap"] += row.is_replaced
    return payment.pay_to


def unfinished(sim):
    """A replacement ends with the old treasury closed and empty."""
    return [
        f"{network.treasury} holds {held}, and is {old and (old.remaining or old.standing)}"
        for network in sim.settings.networks.values()
        if network.other_treasuries
        for old in [roster_of(sim.database, network).find(network.treasury)]
        if (held := sim.ledgers[network.id].balances[network.treasury])
        or not (old and old.is_closed)
    ]
