"""One run: build a world from the seed, let the storm blow, heal it, and wait for the end."""

import asyncio
import gc
import logging
from contextlib import ExitStack, contextmanager
from contextvars import Context
from datetime import timedelta
from unittest.mock import patch

from msgspec.structs import replace

from tests.simulation import advancing, channel_users, early, refunds, rotation
from tests.simulation.bus import Bus
from tests.simulation.chance import Simulation
from tests.simulation.checks import CONVERGES, NO_SURPRISE, Checks
from tests.simulation.database import Database
from tests.simulation.iris import Notary
from tests.simulation.ledger import BLOCK_SECONDS, Ledger
from tests.simulation.people import People
from tests.simulation.restores import back_up_and_restore
from tests.simulation.services import start_services
from tests.simulation.treasuries import in_place_of_sql
from tollway import cache
from tollway.chains.network import Network
from tollway.config import settings as config
from tollway.config.refunds import Refunds
from tollway.coordinator import service as coordinator
from tollway.gateway.channels import outcomes, rules, states
from tollway.messages.envelopes import EVENTS_SUBJECT, OutgoingMessage
from tollway.messages.steps import Step
from tollway.puller import channel_calls
from tollway.runtime import consumer
from tollway.saga.channels import following
from tollway.saga.retries import RETRIES
from tollway.saga.table import AWAITING_DEPTH, State

# Small enough for a run to fill it.
TREASURY_WINDOW = 3
AT_ONCE_IF_FAST = {"attestation_seconds": lambda _, *, fast: 0 if fast else None}
FAMILIES = {
    family: type(family, (Network,), {"fence_size": size, **AT_ONCE_IF_FAST}, tag=family)
    for family, size in (("evm", TREASURY_WINDOW), ("solana", 0), ("stellar", 0))
}
NAMESPACES = {"evm": "eip155"}
TICK_SECONDS = 5
PAYMENTS = (3, 8)
PAYMENTS_BESIDE_CHANNELS = (1, 2)
BUYING_SECONDS = 30
STORM_SECONDS = (100, 260)
DRAIN_SECONDS = 1500
# A restore can halt a treasury and lose payments, so once each treasury has been checked, those
# runs check safety alone, for this long.
AFTER_RESTORE_SECONDS = 100
SHARE_OF_RESTORES = 0.1
ACK_WAIT_SECONDS = 90
OUTAGES = ("chain: congested", "chain: down", "chain: token paused", "chain: no gas")
PAYING_OUT = (State.TRANSFERRING, State.BURNING, State.MINTING, State.REFUNDING)
# Idle polls are most of a run's cost, so they are fewer than in production.
SLOWER_POLLS = (
    (coordinator, {"TIMER_SECONDS": 3, "POLL_SECONDS": 6, "SWEEP_SECONDS": 10}),
    (consumer, {"PAUSE_AFTER_OUTAGE_SECONDS": 4}),
    (channel_calls, {"POLL_SECONDS": 4}),
    (outcomes, {"POLL_SECONDS": 4}),
    (states, {"LAG_PAUSE_SECONDS": 2, "LAG_TRIES": 4}),
)
# A withdrawal takes two minutes here, and not fifteen.
SHORTER_WAITS = (
    (rules, {"LAST_SALE_BEFORE_WITHDRAWAL_SECONDS": 60}),
    (following, {"LONGEST_PAUSE": timedelta(seconds=30)}),
)


def _network(family, domain, random):
    gas_keys = {"stellar": 2, "solana": 1}.get(family) or random.choice((1, 2))
    name = f"{NAMESPACES.get(family, family)}:{domain}"
    return FAMILIES[family](
        id=name,
        name=name,
        testnet=True,
        rpc_urls=(),
        block_seconds=BLOCK_SECONDS,
        usdc="usdc",
        decimals=7 if family == "stellar" else 6,
        domain=domain,
        token_messenger="messenger",
        message_transmitter="transmitter",
        burn_limit=1_010_000,
        fast_transfers=random.random() < 0.3,
        attestation_overdue_seconds=45,
        treasury=f"treasury-{domain}",
        gas_addresses=(f"gas-{domain}-a", f"gas-{domain}-b")[:gas_keys],
        resend_seconds=16,
        treasury_watch_seconds=20,
    )


def _settings(random):
    families = random.choices(list(FAMILIES), weights=(2, 1, 1), k=2)
    networks = [_network(f, domain, random) for domain, f in enumerate(families)]
    # Few attempts, so that a storm can use them up.
    short = {"attempts": random.choice((1, 1, 2, 4)), "attempt_timeout_seconds": 40}
    return config.Settings(
        database=config.Database(url=""),
        nats=config.Nats(urls=(), ack_wait_seconds=ACK_WAIT_SECONDS),
        networks={network.id: network for network in networks},
        iris=config.Iris(penalty_seconds=20),
        fees=config.Fees(platform_bps=random.choice((0, 37))),
        refunds=Refunds(free_per_payment=random.choice((0, 1, 1, 3))),
        sagas=config.Sagas(
            slow_retry_seconds=20, unclaimed_grace_seconds=30, subsidy_after_seconds=50
        ),
        retries={step: replace(policy, **short) for step, policy in RETRIES.items()},
    )


class World(Simulation):
    def __init__(self, seed, trace=None, *, must_restore=False, faults=None):
        super().__init__(seed, trace, faults)
        self._outside = Context()
        self.settings = _settings(self.random)
        if self.strikes(early.DELIVERS_EARLY):
            early.turn_on(self)
        self.opening_balances = {n.treasury: 10**8 for n in self.settings.networks.values()}
        advancing.turn_on(self, faults)
        if self.strikes(rotation.REPLACES):
            rotation.list_a_spare_treasury(self)
        self.restores = self.random.random() < SHARE_OF_RESTORES or must_restore
        self.restored = False
        ids = list(self.settings.networks)
        self.rates = {(a, b): 130 for a in ids for b in ids if a != b}
        self.database, self.bus = Database(self), Bus(self, ACK_WAIT_SECONDS)
        self.checks = Checks(self)
        self.ledgers = {id: Ledger(self, n) for id, n in self.settings.networks.items()}
        for ledger in self.ledgers.values():
            for address in ledger.network.treasury_addresses:
                ledger.balances[address] = self.opening_balances[address]
        self.channel_ledger = channel_users.serve_on_one_network(self)
        self.iris, self.iris_paused_until = Notary(self), 0.0
        self.people = People(self)

    def outside(self, delay, callback, *arguments):
        """A timer that belongs to no process, so that no freeze holds it up."""
        return self.loop.call_later(delay, callback, *arguments, context=self._outside)

    async def story(self):
        random = self.random
        start_services(self)
        if self.channel_ledger:
            self.people.channels.start()
        for _ in range(
            random.randint(*PAYMENTS_BESIDE_CHANNELS if self.channel_ledger else PAYMENTS)
        ):
            self.outside(random.uniform(1, BUYING_SECONDS), self.people.buy)
        advancing.bring_buyers(self)
        for network in self.settings.networks.values():
            if network.other_treasuries:
                self.people.process.spawn(rotation.replace_treasury(self.people, network))
        if self.restores:
            self.people.process.spawn(back_up_and_restore(self))
        end = random.uniform(*STORM_SECONDS)
        while self.loop.now < end and (self.loop.now < BUYING_SECONDS or self.checks.unfinished()):
            await asyncio.sleep(TICK_SECONDS)
            self._blow()
        self._heal()
        if self.restores:
            await self._until_none(self._unchecked)
            await asyncio.sleep(AFTER_RESTORE_SECONDS)
        elif await self._until_none(lambda: self.checks.unfinished() or self._unconfirmed()):
            self.checks.at_rest()
        self.loop.stopped = True

    def _blow(self):
        now, random = self.loop.now, self.random
        self.people.manage()
        for outage in OUTAGES:
            ledger = random.choice(list(self.ledgers.values()))
            if self.strikes(outage, ledger.network.id):
                ledger.troubles[outage] = now + random.choice((10, 30, 90))
        if self.strikes("store: down"):
            self.database.down_until = now + random.choice((3, 20))
        if self.strikes("store: restarted"):
            self.database.restart()
        if self.strikes("bus: stream lost"):
            self.bus.lose_stream()
        if self.strikes("bus: garbage"):
            subject = random.choice((EVENTS_SUBJECT, *self.bus.takers))
            body = random.randbytes(random.randrange(20))
            self.bus.accept(OutgoingMessage(subject=subject, message_id=f"junk:{now}", body=body))

    def react(self, saga):
        """Aims trouble at a step that has just begun, since chance alone would seldom hit it."""
        self.people.react(saga)
        ledger = self.ledgers[saga.seller_network if saga.step is Step.MINT else saga.network]
        if saga.state in PAYING_OUT and self.strikes("chain: fails a step"):
            outage = self.random.choice(("chain: token paused", "chain: congested"))
            ledger.troubles[outage] = self.loop.now + 35
        if saga.state is State.BURNING and self.strikes("circle: changes its terms"):
            self.outside(self.random.choice((0, 0, 3, 10)), ledger.change_terms)
        if saga.state in AWAITING_DEPTH and self.strikes("chain: hides a pull"):
            self.outside(self.random.uniform(2, 9), ledger.undo_pull, saga.payment)
        if saga.state is State.MINTING_EARLY and self.strikes(early.HIDES_A_BURN):
            self.outside(self.random.uniform(0, 9), early.hide_burn, self, saga)
        if saga.state is State.REPULLING and self.strikes("chain: hides a pull"):
            ledger.troubles["chain: down"] = self.loop.now + 30

    def troubled_until(self):
        """When the last fault that could slow Tollway down ended, or will end."""
        outages = [end for ledger in self.ledgers.values() for end in ledger.troubles.values()]
        freezes = [process.frozen_until for process in self.processes]
        return max(self.troubled_at, self.database.down_until, *outages, *freezes)

    def _heal(self):
        self.note("the storm is over")
        self.stormy = False
        for ledger in self.ledgers.values():
            ledger.troubles = {
                name: min(end, self.loop.now) for name, end in ledger.troubles.items()
            }

    async def _until_none(self, unfinished):
        deadline = self.loop.now + DRAIN_SECONDS
        while left := unfinished():
            if self.loop.now > deadline:
                self.fail(CONVERGES, left)
                return False
            await asyncio.sleep(TICK_SECONDS)
        return True

    def _unchecked(self):
        if not self.restored:
            return ["the restore has not come"]
        rows, epoch = self.database.tables.treasuries.values(), str(self.database.epoch)
        return [f"{row.address} is checking" for row in rows if row.cleared_epoch != epoch]

    def _unconfirmed(self):
        return [tx_hash for ledger in self.ledgers.values() for tx_hash in ledger.pool]

    def play(self):
        with _isolated(self):
            self.people.process.spawn(self.story())
            try:
                self.loop.run()
            finally:
                self._trace, self.fingerprint = None, self.digest.hexdigest()
                violation = self.violation
                for process in self.processes:
                    process.on_death = lambda: None
                    process.kill()
                self.loop.wind_down()
        if violation:
            raise violation
        return self


class _Errors(logging.Handler):
    def __init__(self, world):
        super().__init__(logging.ERROR)
        self._world = world

    def emit(self, record):
        text, error = record.getMessage(), record.exc_info and record.exc_info[1]
        if self._world.restored and text.startswith("halting"):
            self._world.reach("treasury halted")
        elif not (self._world.restored and isinstance(error, LookupError)):
            self._world.fail(NO_SURPRISE, f"{text}: {error!r}", error)


@contextmanager
def _isolated(world):
    logger = logging.getLogger("tollway")
    level = logger.level
    logger.setLevel(logging.ERROR)
    # The collector would finalize generators at moments that depend on earlier runs.
    gc.disable()
    try:
        with (
            in_place_of_sql(),
            refunds.in_place_of_sql(),
            patch.object(cache, "monotonic", world.loop.time),
            patch.multiple(logger, handlers=[_Errors(world)], propagate=False),
            ExitStack() as patches,
        ):
            for module, constants in (*SLOWER_POLLS, *SHORTER_WAITS):
                patches.enter_context(patch.multiple(module, **constants))
            yield
    finally:
        logger.setLevel(level)
        gc.enable()


def run(seed, trace=None, *, must_restore=False):
    """Raises `Violation`."""
    return World(seed, trace, must_restore=must_restore).play()
