"""Makes one account of a network's nodes from what each process last met. Pure.

An idle process asks seldom, so its last request may be from before an outage, or before its end.
What it met is outdated once another process has seen the node change since.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Final, NamedTuple

from tollway.chains.rpc.condition import NodeCondition
from tollway.operations.health.facts import Facts, is_old
from tollway.operations.health.views import NodeState, NodeView

# Requests that fail within this time of each other may be one hiccup.
HICCUP_SECONDS: Final = 1


class Failure(NamedTuple):
    trouble: str
    # How long it has lasted.
    seconds: float


class _Sighting(NamedTuple):
    component: str
    condition: NodeCondition
    # Seconds ago: its last request, and the first in a row that fared alike.
    last: float
    first: float

    @property
    def has_failed(self) -> bool:
        return bool(self.condition.trouble)

    @property
    def keeps_failing(self) -> bool:
        return self.has_failed and self.first - self.last >= HICCUP_SECONDS


class Nodes:
    def __init__(self, facts: Facts, network: str) -> None:
        self._facts = facts
        self._network = network
        self._conditions = defaultdict[tuple[int, str], list[NodeCondition]](list)
        # By node, and then by process.
        self._sightings = defaultdict[tuple[int, str], dict[str, _Sighting]](dict)
        for process in facts.processes:
            age, component = process.age_seconds, process.reading.component
            for met in process.reading.nodes.get(network, ()):
                self._conditions[met.number, met.provider].append(met)
                if met.asked_seconds_ago is not None:
                    self._sightings[met.number, met.provider][process.subject] = _Sighting(
                        component, met, age + met.asked_seconds_ago, age + met.same_for_seconds
                    )

    def why_none_answers(self, component: str) -> Failure | None:
        """None if any process of the service gets an answer."""
        failures: list[_Sighting] = []
        for process in self._facts.processes:
            own = process.reading.nodes.get(self._network)
            if own and process.reading.component == component:
                met = [self._as_met((n.number, n.provider), process.subject) for n in own]
                if not all(each and each.has_failed for each in met):
                    return None
                failures += filter(None, met)
        lasting = [each for each in failures if each.keeps_failing]
        return Failure(lasting[0].condition.trouble, lasting[0].first) if lasting else None

    def lasting_failures(self) -> Iterator[NodeCondition]:
        for node in sorted(self._sightings):
            standing = self._standing(node)
            yield from [s.condition for s in standing if s.keeps_failing and not self._is_old(s)][
                :1
            ]

    def views(self) -> list[NodeView]:
        return [self._view(node) for node in sorted(self._conditions)]

    def _view(self, node: tuple[int, str]) -> NodeView:
        standing, conditions = self._standing(node), self._conditions[node]
        recent = [each for each in standing if not self._is_old(each)]
        failed = [each for each in recent if each.has_failed]
        shown = next(iter(failed or standing), None)
        rates = sorted((r for c in conditions for r in c.calls_per_second.items()), reverse=True)
        return NodeView(
            number=node[0],
            provider=node[1],
            state=NodeState.FAILS if failed else NodeState.ANSWERS if recent else NodeState.UNUSED,
            asked_seconds_ago=shown.last if shown else None,
            trouble=(shown.condition.trouble or None) if shown else None,
            fails_for=sorted({each.component for each in failed}),
            calls_per_second=dict(sorted(dict(rates).items())),
            batch_size=min(each.batch_size for each in conditions),
        )

    def _standing(self, node: tuple[int, str]) -> list[_Sighting]:
        """The sightings that are not outdated, newest first."""
        met = {id(s): s for s in (self._as_met(node, each) for each in self._sightings[node]) if s}
        return sorted(met.values(), key=lambda each: each.last)

    def _as_met(self, node: tuple[int, str], process: str) -> _Sighting | None:
        """What the process would meet now, as far as anyone knows."""
        everyone, own = self._sightings[node].values(), self._sightings[node].get(process)
        answers = sorted((s for s in everyone if not s.has_failed), key=lambda s: s.last)
        if own and own.has_failed and not self._is_old(own):
            if recovery := next((s for s in answers if s.first < own.last), None):
                return recovery
            # One request is no hiccup if it fell into an outage that others have met.
            return own if own.keeps_failing else self._outage(node) or own
        return self._outage(node) or next(iter(answers), own)

    def _outage(self, node: tuple[int, str]) -> _Sighting | None:
        """A failure speaks for others only if no one has been answered since it began."""
        everyone = self._sightings[node].values()
        answered = min((s.last for s in everyone if not s.has_failed), default=math.inf)
        outages = (s for s in everyone if s.has_failed and s.first < answered)
        return max(outages, key=lambda s: (not self._is_old(s), s.first - s.last), default=None)

    def _is_old(self, sighting: _Sighting) -> bool:
        return is_old(sighting.last, self._facts.settings.health.probe_seconds)
