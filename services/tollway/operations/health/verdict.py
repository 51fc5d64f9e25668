"""Puts the report together."""

from collections.abc import Sequence
from datetime import datetime
from typing import Final

from tollway.chains.network import Network
from tollway.config.settings import Settings
from tollway.operations.audit.report import DifferenceKind
from tollway.operations.health import installation, networks, services
from tollway.operations.health.facts import Facts, gather
from tollway.operations.health.nodes import Nodes
from tollway.operations.health.remedies import Topic
from tollway.operations.health.views import (
    Answer,
    Concern,
    Condition,
    Cover,
    HealthReport,
    NetworkHealth,
    TreasuryView,
    worst,
)
from tollway.store.database import Queryable

MAX_UNKNOWN_HASHES: Final = 20
# These refuse only what would enter a treasury.
_OF_TREASURIES: Final = {Topic.HALTED, Topic.CLOSED, Topic.REPLACE}


async def assess(source: Queryable, settings: Settings, now: datetime) -> HealthReport:
    """Asks nothing but the database, so it waits for no chain, nor for Iris or NATS."""
    return judge(await gather(source, settings, now))


def judge(facts: Facts) -> HealthReport:
    """Pure."""
    iris = installation.iris_view(facts)
    shared = [*services.missing(facts), *services.cut_off(facts), *services.unfit(facts)]
    shared += installation.iris(iris)
    judged = [_judge_network(facts, each, shared) for each in facts.settings.networks.values()]
    concerns = [*shared, *(concern for _, own in judged for concern in own)]
    concerns += [*installation.audit(facts), *installation.gauges(facts)]
    concerns += installation.waiting(facts)
    concerns.sort(
        key=lambda each: (list(Answer).index(each.gravity), each.risks_money), reverse=True
    )
    each = [network for network, _ in judged]
    condition = _condition(concerns)
    return HealthReport(
        condition=condition,
        summary=_summary(condition, each) + _about_direct_payments(concerns),
        concerns=concerns,
        networks=each,
        services=services.service_views(facts),
        iris=iris,
        queues=installation.queue_views(facts),
        audit=facts.audit,
    )


def _judge_network(
    facts: Facts, network: Network, shared: Sequence[Concern]
) -> tuple[NetworkHealth, list[Concern]]:
    id, nodes, gas = network.id, Nodes(facts, network.id), networks.gas_report(facts, network)
    own = [
        *networks.controls(facts, network),
        *services.on_wrong_chain(facts, network),
        *services.without_node(facts, network, nodes),
        *networks.treasury(facts, network),
        *networks.stalls(facts, network),
        *networks.gas(facts, network, gas),
        *networks.chain(facts, network),
        *networks.circle(facts, network),
        *networks.signers(facts, network),
    ]
    causes = [*own, *(concern for concern in shared if concern.is_about(id))]
    takes_payments = worst(concern.takes_payments for concern in causes)
    pays_out = worst(concern.pays_out for concern in causes)
    if takes_payments is pays_out is Answer.NO:
        # What stops it usually stops its readings too.
        own = [concern for concern in own if concern.topic is not Topic.UNMEASURED]
    health = NetworkHealth(
        network=id,
        name=network.name,
        takes_payments=takes_payments,
        pays_out=pays_out,
        treasuries=[
            TreasuryView(
                address=row.address,
                standing=row.standing,
                state="closed" if row.is_closed else row.state,
                unknown=row.unknown[:MAX_UNKNOWN_HASHES],
                remaining=row.remaining or None,
            )
            for row in facts.rosters[id].listed
        ],
        cover=_cover(facts, id),
        gas=gas,
        nodes=nodes.views(),
        block_age_seconds=networks.block_age(facts, network),
        finality_wait_seconds=facts.finality_waits.get(id),
    )
    return health, own


def _cover(facts: Facts, network: str) -> Cover | None:
    if (audit := facts.audit) is None or (books := audit.networks.get(network)) is None:
        return None
    kinds = {found.kind for found in audit.differences if found.network == network}
    is_late = installation.is_late(audit, facts.settings, facts.now)
    owed = books.went["owed"]
    spare = int(books.balance) - int(books.unbooked) + int(books.unswept) - int(owed)
    return Cover(
        is_old=is_late or DifferenceKind.CHAIN_UNREADABLE in kinds,
        decimals=books.decimals,
        balance=books.balance,
        unbooked=books.unbooked,
        unswept=books.unswept,
        owed=owed,
        spare=str(spare),
    )


def _condition(concerns: Sequence[Concern]) -> Condition:
    effect = worst(concern.effect for concern in concerns)
    if effect is Answer.NO:
        return Condition.STOPPED
    if effect is Answer.UNKNOWN:
        return Condition.UNKNOWN
    return Condition.ATTENTION if concerns else Condition.HEALTHY


def _summary(condition: Condition, each: Sequence[NetworkHealth]) -> str:
    def where(answer: Answer, *questions: str) -> str:
        names = [n.name for n in each if any(getattr(n, q) is answer for q in questions)]
        return "any network" if len(names) == len(each) > 1 else ", ".join(names)

    both = ("takes_payments", "pays_out")
    if condition is Condition.STOPPED:
        payments, payouts = (where(Answer.NO, question) for question in both)
        if payments == payouts:
            return f"No payments are taken or paid out on {payments}."
        stopped = (
            payments and f"No payments are taken on {payments}.",
            payouts and f"Nothing is paid out on {payouts}.",
        )
        return " ".join(filter(None, stopped))
    if condition is Condition.UNKNOWN:
        return (
            f"Readings are old or missing, so nothing is certain on {where(Answer.UNKNOWN, *both)}."
        )
    if where(Answer.PARTLY, *both):
        return "Some payments or payouts cannot be made. The others go on."
    return "Every network takes payments and pays out."


def _about_direct_payments(concerns: Sequence[Concern]) -> str:
    topics = {concern.topic for concern in concerns if concern.takes_payments is Answer.NO}
    return " Direct payments go on." if topics and topics <= _OF_TREASURIES else ""
