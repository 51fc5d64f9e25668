"""The real services, wired to the models, two replicas of each."""

from functools import partial
from random import Random
from types import SimpleNamespace

from tests.simulation import channel_services
from tests.simulation.bus import Connection
from tests.simulation.chains import NODES
from tests.simulation.iris import Iris, Polls
from tests.simulation.journal import Journal, TreasuryBook
from tests.simulation.loop import Process
from tests.simulation.reserves import ReserveStore
from tests.simulation.waits import Waits, Wakeups
from tollway.attestation_poller.poller import Poller
from tollway.burner import service as burner
from tollway.burner.guard import Fence, Guard
from tollway.burner.routing import Router
from tollway.burner.unswept import Unswept
from tollway.chains.sender.sender import Sender
from tollway.config.pricing import rules_of
from tollway.coordinator.committer import Committer
from tollway.coordinator.creditor import credit_claims
from tollway.coordinator.service import coordinate
from tollway.loops import repeat
from tollway.messages.envelopes import COMMANDS, EVENTS_SUBJECT, command_subject
from tollway.messages.outcomes import Failed, Recorded
from tollway.messages.steps import Step
from tollway.runtime.consumer import Consumer
from tollway.runtime.worker import working

REPLICAS = 2
IDLE_POLL_SECONDS = 10


class Service(Process):
    def __init__(self, sim, kind, replica):
        super().__init__(sim, f"{kind}-{replica}")
        self.replica = replica
        self.bus = Connection(sim.bus, self)
        self.store = ReserveStore(sim.database, self)
        self.on_death = lambda: sim.outside(sim.random.uniform(1, 25), Service, sim, kind, replica)
        SERVICES[kind](self)

    async def park(self, letter, reason):
        self.check_pulse()
        self.sim.checks.parked(letter, reason)

    def serve(self, step, network, handler):
        inbox = self.bus.inbox(command_subject(step, network))
        work, ack_wait = working(handler, self.bus.publish), self.sim.bus.ack_wait_seconds
        self.spawn(Consumer(inbox, COMMANDS, work, self.park, ack_wait).run())


def _coordinator(service):
    settings, random = service.sim.settings, Random(service.sim.random.random())
    committer = Committer(service.store, service.bus, service.clock, rules_of(settings), random)
    events, wakeups = service.bus.inbox(EVENTS_SUBJECT), Wakeups(service.sim.database, service)
    service.spawn(coordinate(committer, settings, events, service.park, wakeups=wakeups))
    if service.sim.channel_ledger:
        service.spawn(repeat(partial(credit_claims, committer, settings), IDLE_POLL_SECONDS))


def _watching(service, node, name, tag=""):
    if node.ledger.family != "evm":
        return None
    return node, Waits(service.sim.database, service, node.network, name, tag)


def _gas_sender(service, step):
    for ledger in service.sim.ledgers.values():
        network = ledger.network
        node = NODES[ledger.family](ledger, service, treasury=None)
        journal = Journal(service.sim.database, service, network, treasury=False)
        watching = _watching(service, node, "puller" if step is Step.PULL else "minter")
        sender = Sender(network, node, journal, service.clock, watching=watching)
        service.spawn(sender.run())
        service.serve(step, network.id, sender.perform)
        if step is Step.PULL and ledger is service.sim.channel_ledger:
            channel_services.start_puller(service, ledger, sender)


def _burner(service):
    for ledger in service.sim.ledgers.values():
        router = Router(service.store, ledger.network)
        for address in ledger.network.treasury_addresses:
            _serve_treasury(service, ledger, router, address)
        perform = router.perform
        if ledger is service.sim.channel_ledger:
            perform = partial(Unswept(service.store, ledger.network).perform, perform)
        for step in (Step.TRANSFER, Step.BURN, Step.REFUND):
            service.serve(step, ledger.network.id, perform)
        service.spawn(repeat(partial(_store_terms, service, ledger), 2 * IDLE_POLL_SECONDS))


def _serve_treasury(service, ledger, router, address):
    database, network = service.sim.database, ledger.network.with_treasury(address)
    tag = "" if address == ledger.network.treasury else address
    node = NODES[ledger.family](ledger, service, treasury=address)
    journal = Journal(database, service, network, treasury=True, tag=tag)
    chain, watching = router.routed(tag, node), _watching(service, node, "burner", tag)
    sender = Sender(network, chain, journal, service.clock, tag=tag, watching=watching)
    router.workers[tag] = SimpleNamespace(sender=sender, chain=node)
    service.spawn(sender.run())
    book = TreasuryBook(database, service, network, tag)
    guard = Guard(node, book, Fence(network, sender, book, tag))

    async def watch():
        if tag:
            await burner._tag_of(router, address)  # It waits for the first treasury's books.
        await repeat(guard.look, network.treasury_watch_seconds)

    service.spawn(watch())
    if network.other_treasuries:
        process = SimpleNamespace(database=service.store, clock=service.clock)
        emptying = partial(burner._empty_if_replaced, process, router, network, node)
        service.spawn(repeat(emptying, IDLE_POLL_SECONDS))


async def _store_terms(service, ledger):
    await service.store.save_terms(ledger.network.id, ledger.terms)


def _poller(service):
    sim = service.sim
    polls = Polls(sim.database, service)
    poller = Poller(polls, Iris(service), service.bus.publish, sim.settings, service.clock)
    service.spawn(repeat(poller.ask_due, IDLE_POLL_SECONDS, poller.has_new))
    service.spawn(repeat(poller.repeat_unheard, 2 * IDLE_POLL_SECONDS))
    for network in sim.ledgers:
        service.serve(Step.ATTESTATION, network, poller.accept)


def _recorder(service):
    async def record(command):
        fails = service.sim.strikes("recorder: fails")
        booked = not fails and command.saga_id in await service.store.record(command.saga_id)
        yield Recorded() if booked else Failed("the recorder cannot read the saga")

    service.spawn(repeat(service.store.record, 2 * IDLE_POLL_SECONDS))
    for network in service.sim.ledgers:
        service.serve(Step.RECORD, network, record)
    if ledger := service.sim.channel_ledger:
        channel_services.start_recorder(service, ledger)


def _gateway(service):
    """Only for channels. `people.py` stands in for the rest of it."""
    if ledger := service.sim.channel_ledger:
        gateways = service.sim.people.channels.gateways
        gateways[service.replica] = channel_services.Gateway(service, ledger)


SERVICES = {
    "coordinator": _coordinator,
    "puller": partial(_gas_sender, step=Step.PULL),
    "burner": _burner,
    "poller": _poller,
    "minter": partial(_gas_sender, step=Step.MINT),
    "recorder": _recorder,
    "gateway": _gateway,
}


def start_services(sim):
    for kind in SERVICES:
        for replica in range(1, REPLICAS + 1):
            Service(sim, kind, replica)
