"""What stops where a service is missing, or cannot reach what it needs. Pure."""

from collections.abc import Collection, Iterator
from typing import Final

from tollway.chains.network import Network
from tollway.operations.health.facts import Facts
from tollway.operations.health.nodes import Nodes
from tollway.operations.health.remedies import Topic
from tollway.operations.health.views import Answer, Concern, ProcessView, ServiceView, worst
from tollway.runtime.chain_checks import Cause
from tollway.runtime.clocks import TOLERANCE_SECONDS, describe
from tollway.runtime.readiness import Lack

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


def needed(facts: Facts) -> list[str]:
    return [name for name in _WITHOUT if facts.bridges or name not in _ONLY_TO_BRIDGE]


def service_views(facts: Facts) -> list[ServiceView]:
    names = dict.fromkeys([*needed(facts), *(each.reading.component for each in facts.processes)])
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
    for name in needed(facts):
        lacking = [id for id in networks if not facts.serving(name, id)]
        for id in [None] if len(lacking) == len(networks) else lacking:
            whose = f" for {networks[id].name}" if id else ""
            message = f"No {name.replace('-', ' ')} runs{whose}, so {_WITHOUT[name][2]}"
            yield _stopping([name], Topic.SERVICE, message, network=id)


def unready(facts: Facts) -> Iterator[Concern]:
    running = [each.reading for each in facts.processes]
    for lack, (topic, words) in _LACKS.items():
        if hit := [
            (p.component, p.unready) for p in running if p.unready and p.unready.code == lack
        ]:
            names = {name for name, _ in hit}
            whole = names - {
                p.component for p in running if not (p.unready and p.unready.code == lack)
            }
            yield _stopping(whole, topic, f"{_the(names)} {words}", hit[0][1].detail)
    others = {p.component: p for p in running if p.unready and p.unready.code not in _LACKS}
    for name, process in others.items():
        detail = f"{process.host}: {process.unready and process.unready.detail}"
        yield Concern(topic=Topic.SERVICE, message=f"{_the([name])} is not ready", detail=detail)
    if skewed := [p for p in running if abs(p.clock_error_seconds) > TOLERANCE_SECONDS]:
        yield Concern(
            topic=Topic.CLOCK,
            message=f"{_the({p.component for p in skewed})} has a clock that is wrong",
            detail=f"{skewed[0].host} is {describe(skewed[0].clock_error_seconds)}",
        )


def cut_off(facts: Facts, network: Network, nodes: Nodes) -> Iterator[Concern]:
    """Services that run, but have no node of the network to work with."""
    id, names = network.id, [name for name in needed(facts) if name in _ON_CHAIN]
    wrong, down, whole = dict[str, str](), dict[str, str](), set[str]()
    ages = []
    for name in names:
        processes = facts.serving(name, id)
        faults = [each.faults[id] for each in processes if id in each.faults]
        if unfit := [fault for fault in faults if fault.code != Cause.DOWN]:
            wrong[name] = unfit[0].detail
            whole |= {name} if len(faults) == len(processes) else set()
        elif found := nodes.why_none_answers(name):
            down[name] = found[0]
            ages.append(found[1])
        elif faults and len(faults) == len(processes):
            down[name] = faults[0].detail
    if wrong:
        message = f"{_the(wrong)} does not serve {network.name}, whose node fails its check"
        yield _stopping(whole, Topic.WRONG_NODE, message, next(iter(wrong.values())), id)
    if down:
        is_everyone = all(name in down or not facts.serving(name, id) for name in names)
        whom = "" if is_everyone else f" {_the(down).lower()}"
        message = f"No node of {network.name} answers{whom}"
        concern = _stopping(down, Topic.NODE_DOWN, message, next(iter(down.values())), id)
        concern.lasted_seconds = max(ages, default=None)
        yield concern
        return
    for node in nodes.lasting_failures():
        message = f"A node of {network.name} fails"
        detail = f"rpcUrls[{node.number}]: {node.trouble}"
        yield Concern(topic=Topic.NODE_DOWN, network=id, message=message, detail=detail)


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


def _the(services: Collection[str]) -> str:
    first, *others = (name.replace("-", " ") for name in sorted(services))
    return f"The {first}" + (f" (and the {', '.join(others)})" if others else "")
