"""Pays through two replicas of everything while processes die and nodes mislead."""

import argparse
import asyncio
import tempfile
import time
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path
from random import Random

from tests.stack.chaos import channels as channel_stories
from tests.stack.chaos import permits, stranger, verdict
from tests.stack.chaos.killers import Killer, PacedKiller
from tests.stack.chaos.rotation import Rotation
from tests.stack.chaos.traffic import SHARED, Traffic
from tests.support.hostile.channels import LAGGING_CALL, MISSING_LOG, ChannelFaults
from tests.support.receiver import LOOPBACK_WEBHOOKS
from tests.support.world import NETWORKS, open_world, until

# The defaults, but for how long an unclaimed payment, a batch below its fee and a webhook may wait.
SETTINGS = {"sagas": {"unclaimedGraceSeconds": 45, "subsidyAfterSeconds": 8}, **LOOPBACK_WEBHOOKS}
RECOVERY_SECONDS = 600
# Between the starts of two rounds of the channels' stories.
KILLS_A_ROUND = 4
# A run with an EVM network fails unless each of these has happened.
EVENTS = (
    *(kind.event for kind in permits.KINDS),
    SHARED,
    *channel_stories.EVENTS,
    *stranger.COPIES,
)
FAULTS = (LAGGING_CALL, MISSING_LOG)


def with_shared_pulls(config):
    sharing = {name: {"pullsPerTransaction": 50} for name in config["networks"] if "eip155" in name}
    return SETTINGS | {"networks": sharing}


def let_the_stranger_in(world, traffic, options, exits):
    for network in traffic.permits:
        proxy = world.proxies[network]
        copier = stranger.Stranger(world.chains[network].rpc, traffic.events)
        if options.honest:
            exits.enter_context(proxy.using(copier.rule))
        else:
            proxy.aimed += [copier.rule_for, ChannelFaults(traffic.events).rule_for]
            # The proxy outlives the stranger's connection to the chain.
            exits.callback(proxy.aimed.clear)


async def storm(traffic, channels, killer, options, rotation=None):
    """Spreads the purchases evenly between the kills. Both go on until a rotation has ended."""
    async with asyncio.TaskGroup() as purchases:
        rotating = rotation and purchases.create_task(rotation.run())
        for kill in count():
            if kill >= options.kills and (not rotating or rotating.done()):
                break
            # None starts with the last kills, which it would outlast.
            if kill in range(0, max(1, options.kills - KILLS_A_ROUND), KILLS_A_ROUND):
                purchases.create_task(channels.round())
                purchases.create_task(traffic.buy_together())
            first, last = (n * options.payments // options.kills for n in (kill, kill + 1))
            for _ in range(first, last):
                purchases.create_task(traffic.buy())
                await asyncio.sleep(options.seconds_per_kill / (last - first))
            await killer.kill_one()
            if kill == options.kills // 2:
                await killer.delete_the_streams()


async def come_to_rest(world, channels):
    unfinished = []

    async def at_rest():
        # A failed pull is only watched, until its authorization expires.
        unfinished[:] = await world.sql(
            """SELECT id, state, reason FROM settlements
               WHERE state NOT IN ('in_payout', 'settled', 'refunded', 'pull_failed')
               UNION ALL SELECT id, state, reason FROM payouts WHERE state <> 'settled'
               UNION ALL SELECT id, status, reason FROM channel_calls WHERE due_at IS NOT NULL
               UNION ALL SELECT '', 'webhook', '' FROM webhook_changes
               UNION ALL SELECT '', status, '' FROM webhook_deliveries WHERE status = 'pending'"""
        )
        await asyncio.sleep(0.5)
        return not unfinished

    for name in ("postgres", "nats", *world.stack.ops):
        await world.stack.start(name)
    await channels.are_credited()
    await until(at_rest, lambda: f"{len(unfinished)} sagas: {unfinished[:9]}", RECOVERY_SECONDS)


async def chaos(folder, options, say=print):
    """Gives what is wrong at the end."""
    random, began = Random(options.seed), time.monotonic()
    async with (
        open_world(
            folder,
            settings=with_shared_pulls,
            replicas=2,
            proxied=True,
            hostile_seed=None if options.honest else options.seed,
            networks=options.networks or NETWORKS,
            signer=options.signer,
        ) as world,
        AsyncExitStack() as exits,
    ):
        traffic = Traffic(world, random, options.keyless_share, 0.5 if options.rotate else 0)
        # Only a rotation promises that no payment is refused.
        killer = (PacedKiller if options.rotate else Killer)(world, Random(options.seed))
        await traffic.open_shops(exits)
        channels, rotation = channel_stories.Channels(traffic, is_rotating=options.rotate), None
        if options.rotate:
            rotation = Rotation(world, traffic, channels, killer, say, drops=not options.keep_old)
        let_the_stranger_in(world, traffic, options, exits)
        before = await verdict.balances(world, traffic)

        await storm(traffic, channels, killer, options, rotation)
        say(f"{len(traffic.paid)} payments after {time.monotonic() - began:.0f} s")
        say(f"  answers: {dict(traffic.answers)}")
        say(f"  each heard one success, but for {traffic.unheard} without a key that heard none")
        say(f"  {killer.kills.total()} kills, and the streams deleted once: {dict(killer.kills)}")
        await come_to_rest(world, channels)
        say(f"at rest after {time.monotonic() - began:.0f} s")
        for network, provider in () if options.honest else world.proxies.items():
            say(f"  {network} struck: {dict(+provider.struck)}")
            # The last audit reads each chain once, and counts a refusal as a difference.
            provider.hostile = False

        problems = await verdict.unheard_events(world, traffic, channels)
        heard = sum(len(receiver.events()) for receiver in traffic.receivers.values())
        say(f"{heard} webhook events heard: {len(problems)} missing or doubled")
        if rotation:
            problems += await rotation.differences()
        status, audit = await world.cli("audit", "--json")
        say(f"tollway audit exits {status}")
        if status:
            problems.append(f"the audit found: {audit}")
        problems += [f"parked: {row}" for row in await world.sql("SELECT reason FROM parked")]

        changes = await verdict.expected_changes(world, traffic, channels)
        await channels.finish_withdrawals()
        wrong = verdict.differences(before, changes, await verdict.balances(world, traffic))
        say(f"{len(before)} wallets read from the chains: {len(wrong)} differ")
        traffic.count_shared_pulls()
        due = (*EVENTS, *(() if options.honest else FAULTS)) if traffic.permits else ()
        for event in dict.fromkeys((*due, *traffic.events)):
            say(f"{traffic.events[event]:6} {event}")
        return problems + wrong + [f"no {event}" for event in due if not traffic.events[event]]


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--payments", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=112)
    parser.add_argument("--seconds-per-kill", type=float, default=2)
    parser.add_argument(
        "--seed", type=int, default=1, help="of amounts, routes, victims and faults"
    )
    parser.add_argument(
        "--keyless-share", type=float, default=0, help="of sellers that send no key"
    )
    parser.add_argument("--signer", choices=["pkcs11"], help="keep our keys in SoftHSM")
    parser.add_argument(
        "--rotate", action="store_true", help="replace each treasury and a gas key meanwhile"
    )
    parser.add_argument("--keep-old", action="store_true", help="leave out --rotate's last deploy")
    parser.add_argument("--honest", action="store_true", help="no node misleads")
    parser.add_argument(
        "--network", action="append", dest="networks", help="run only this one; may be repeated"
    )
    parser.add_argument("--dir", type=Path, help="keep the stack's state and logs here")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    options = parse()
    with tempfile.TemporaryDirectory() as scratch:
        problems = asyncio.run(chaos(options.dir or Path(scratch), options))
    raise SystemExit("\n".join(problems) or 0)
