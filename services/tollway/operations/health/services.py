"""What stops where a service is missing, or cannot reach what it needs. Pure."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Final

from tollway.chains.network import Network
from tollway.config.settings import Settings
from tollway.operations.health.facts import Facts
from tollway.operations.health.nodes import Failure, Nodes
from tollway.operations.health.remedies import Topic
from tollway.operations.health.views import Answer, Concern, ProcessView, ServiceView, worst
from tollway.runtime.chain_checks import Cause
from tollway.runtime.clocks import TOLERANCE_SECONDS, describe
from tollway.runtime.readiness import Lack
from tollway.store.readings import ProcessReading

YES, PARTLY, NO = Answer.YES, Answer.PARTLY, Answer.NO

# Without each: whether payments are taken, whether they are paid out, and that in words.
_WITHOUT: Final = {
    "gateway": (NO, YES, "sellers get no answer"),
    "coordinator": (NO, NO, "nothing is pulled or paid"),
    "puller": (NO, YES, "no payment is pulled"),
    "burner": (YES, NO, "nothing leaves the treasury"),
    "attestation-poller": (YES, PARTLY, "no burn is attested"),
    "minter": (YES, PARTLY, "payouts from other networks do not arrive"),
    "recorder": (YES, YES, "nothing is booked or audited, and no webhook is sent"),
}
_ONLY_TO_BRIDGE: Final = ("attestation-poller", "minter")
_ON_CHAIN: Final = ("gateway", "puller", "burner", "minter")
_LACKS: Final[dict[str, tuple[Topic, str]]] = {
    Lack.NATS: (Topic.NATS, "cannot reach NATS"),
    Lack.DATABASE: (Topic.DATABASE, "cannot write to the database"),
}


def needed(settings: Settings) -> list[str]:
    bridges = len(settings.networks) > 1
    return [name for name in _WITHOUT if bridges or name not in _ONLY_TO_BRIDGE]


def service_views(facts: Facts) -> list[ServiceView]:
    names = dict.fromkeys(
        [*needed(facts.settings), *(each.reading.component for each in facts.processes)]
    )
    return [
        ServiceView(
            name=name,
            processes=[
                ProcessView(
                    host=each.reading.host,
                    networks=list(each.reading.networks),
                    heard_seconds_ago=each.age_seconds,
                    unready=each.reading.unready.detail if each.reading.unready else None,
                )
                for each in sorted(facts.processes, key=lambda p: (p.reading.host, p.subject))
                if each.reading.component == name
            ],
        )
        for name in names
    ]


def missing(facts: Facts) -> Iterator[Concern]:
    networks = facts.settings.networks
    if not facts.takes_writes:
        # No service can report then, so its silence says nothing.
        yield _stopping(_WITHOUT, Topic.DATABASE, "The database takes no writes")
        return
    for name in needed(facts.settings):
        lacking = [id for id in networks if not facts.serving(name, id)]
        for id in [None] if len(lacking) == len(networks) else lacking:
            whose = f" for {networks[id].name}" if id else ""
            message = f"No {name.replace('-', ' ')} is reporting{whose}, so {_WITHOUT[name][2]}"
            yield _stopping([name], Topic.SERVICE, message, network=id)


def cut_off(facts: Facts) -> Iterator[Concern]:
    """Services that run, but lack NATS or the database."""
    running, networks = [each.reading for each in facts.processes], facts.settings.networks
    for lack, (topic, words) in _LACKS.items():
        if not (hit := [each for each in running if each.unready and each.unready.code == lack]):
            continue
        names = frozenset(each.component for each in hit)
        about = partial(_stopping, topic=topic, detail=_why_unready(hit[0]))
        stopped = {id: {name for name in names if _all_of(facts, name, id, hit)} for id in networks}
        if all(each == names for each in stopped.values()) or not any(stopped.values()):
            yield about(set().union(*stopped.values()), message=f"The {_listed(names)} {words}")
            continue
        for id, each in stopped.items():
            if each:
                message = f"The {_listed(each)} of {networks[id].name} {words}"
                yield about(each, message=message, network=id)


def unfit(facts: Facts) -> Iterator[Concern]:
    """Processes with a fault of their own."""
    running = [each.reading for each in facts.processes]
    unready = {p.component: p for p in running if p.unready and p.unready.code not in _LACKS}
    for name, process in unready.items():
        message = f"The {_listed([name])} is not ready"
        yield Concern(topic=Topic.SERVICE, message=message, detail=_why_unready(process))
    if skewed := [p for p in running if abs(p.clock_error_seconds) > TOLERANCE_SECONDS]:
        yield Concern(
            topic=Topic.CLOCK,
            message=f"The clock of the {_listed({p.component for p in skewed})} is wrong",
            detail=f"{skewed[0].host} is {describe(skewed[0].clock_error_seconds)}",
        )


def on_wrong_chain(facts: Facts, network: Network) -> Iterator[Concern]:
    id, running = network.id, (each.reading for each in facts.processes)
    if hit := [
        each for each in running if id in each.faults and each.faults[id].code != Cause.DOWN
    ]:
        names = {each.component for each in hit}
        message = f"The {_listed(names)} cannot serve {network.name}, whose node fails its check"
        stopped = [name for name in names if _all_of(facts, name, id, hit)]
        concern = _stopping(stopped, Topic.WRONG_NODE, message, hit[0].faults[id].detail, id)
        # Other workers take a command over, but a gateway refuses the payments that it is sent.
        concern.takes_payments = worst(
            (concern.takes_payments, PARTLY if "gateway" in names else YES)
        )
        yield concern


def without_node(facts: Facts, network: Network, nodes: Nodes) -> Iterator[Concern]:
    id, name = network.id, network.name
    running = [
        each for each in _ON_CHAIN if each in needed(facts.settings) and facts.serving(each, id)
    ]
    outages = {
        each: outage
        for each in running
        if (outage := nodes.why_none_answers(each) or _never_answered(facts, each, id))
    }
    if not outages:
        for node in nodes.lasting_failures():
            message, detail = f"A node of {name} fails", f"rpcUrls[{node.number}]: {node.trouble}"
            yield Concern(topic=Topic.NODE_DOWN, network=id, message=message, detail=detail)
        return
    longest = max(outages.values(), key=lambda outage: outage.seconds)
    whom = "" if len(outages) == len(running) else f" the {_listed(outages)}"
    message = f"No node of {name} answers{whom}"
    concern = _stopping(outages, Topic.NODE_DOWN, message, longest.trouble, id)
    concern.lasted_seconds = longest.seconds or None
    yield concern


def _never_answered(facts: Facts, service: str, network: str) -> Failure | None:
    """A process does nothing until its check passes, though a node may answer some calls."""
    faults = [each.faults.get(network) for each in facts.serving(service, network)]
    down = [fault for fault in faults if fault and fault.code == Cause.DOWN]
    return Failure(down[0].detail, 0) if down and len(down) == len(faults) else None


def _all_of(facts: Facts, service: str, network: str, hit: Collection[ProcessReading]) -> bool:
    serving = facts.serving(service, network)
    return bool(serving) and all(each in hit for each in serving)


def _why_unready(process: ProcessReading) -> str | None:
    return f"{process.host}: {process.unready.detail}" if process.unready else None


def _stopping(
    services: Collection[str],
    topic: Topic,
    message: str,
    detail: str | None = None,
    network: str | None = None,
) -> Concern:
    """A concern that keeps these services from all their work."""
    effects = [_WITHOUT[name] for name in services if name in _WITHOUT]
    return Concern(
        topic=topic,
        message=message,
        detail=detail,
        network=network,
        takes_payments=worst(effect[0] for effect in effects),
        pays_out=worst(effect[1] for effect in effects),
    )


def _listed(services: Collection[str]) -> str:
    *others, last = (name.replace("-", " ") for name in sorted(services))
    return f"{', '.join(others)} and {last}" if others else last
