"""What needs an operator, beside the networks' own faults. Pure."""

from collections.abc import Iterator
from datetime import datetime
from typing import Final, NamedTuple

from tollway.config.settings import Settings
from tollway.messages.steps import Step
from tollway.operations.audit.report import DifferenceKind, Report
from tollway.operations.health.facts import Facts, is_old
from tollway.operations.health.remedies import Topic
from tollway.operations.health.views import Answer, Concern, IrisView, QueueView
from tollway.saga.table import State
from tollway.store.readings import IrisReading, Metric

AUDIT_LATE_SECONDS: Final = 3600


class Threshold(NamedTuple):
    # The value above which the metric's alert fires.
    above: float
    topic: Topic
    # It may name the metric's labels.
    message: str


THRESHOLDS: Final = {
    Metric.FAILED_SAGAS: Threshold(0, Topic.FAILED, "Money on {network} shows {code}"),
    Metric.OLDEST_SAGA: Threshold(7200, Topic.FAILED, "A {step} on {network} has waited for hours"),
    Metric.QUEUE_WAITING: Threshold(1000, Topic.QUEUE, "The {step} queue is long"),
    Metric.TREASURY_UNCLOSED: Threshold(
        86_400, Topic.REPLACE, "A replaced treasury on {network} still holds or expects money"
    ),
    Metric.DISAGREEMENTS: Threshold(
        0, Topic.DOUBT, "Money on {network} waits for two providers to agree"
    ),
    Metric.DROPPED_GAS_KEY: Threshold(
        0, Topic.DROPPED_KEY, "A gas key on {network} left the settings with work under way"
    ),
    Metric.REFUND_SHORT: Threshold(
        259_200, Topic.REFUND, "A refund on {network} has waited for days for its merchant's money"
    ),
    Metric.ADVANCES_LOST: Threshold(
        0, Topic.ADVANCE, "A pull on {network} was reversed after its payout was advanced"
    ),
    Metric.ADVANCES_UNFUNDED: Threshold(
        0, Topic.ADVANCE, "The pull of an advanced payment has left {network}"
    ),
    Metric.CHANNEL_UNREAD: Threshold(
        300, Topic.CHANNEL, "A channel on {network} goes unread, so a withdrawal could be missed"
    ),
    Metric.WITHDRAWAL_UNCLAIMED: Threshold(
        180, Topic.CHANNEL, "A buyer on {network} is withdrawing what its seller has earned"
    ),
    Metric.CALL_SENDING: Threshold(
        600, Topic.CHANNEL, "A call to the channel contract on {network} gets into no block"
    ),
    Metric.CLAIM_UNCREDITED: Threshold(
        3600, Topic.CHANNEL, "A channel's claim on {network} is not credited to its merchant"
    ),
    Metric.SWEEP_AWAITED: Threshold(
        3600, Topic.CHANNEL, "A payout on {network} waits for its channels' money"
    ),
    Metric.FEES_STALE: Threshold(
        0, Topic.PRICES, "The cost of {network} is stale, so it charges the fixed fees"
    ),
    Metric.COIN_PRICE_STALE: Threshold(
        0, Topic.PRICES, "A recorder has no price that it believes for the coin of {network}"
    ),
    Metric.LIST_STALE: Threshold(0, Topic.SCREENING, "The screening list is out of date"),
    Metric.LIST_BROKEN: Threshold(0, Topic.SCREENING, "The screening list cannot be read whole"),
    Metric.SECRETS_UNREADABLE: Threshold(
        0, Topic.WEBHOOK_KEY, "No key opens some webhook secrets, so their deliveries wait"
    ),
}
# As in the alerts: a buyer's pull fails now and then, and Iris has its own time limit.
_USUAL: Final = {
    (Metric.FAILED_SAGAS, State.PULL_FAILED.upper()),
    (Metric.FAILED_SAGAS, State.PULL_CANCELLED.upper()),
    (Metric.OLDEST_SAGA, Step.ATTESTATION),
}


def gauges(facts: Facts) -> Iterator[Concern]:
    networks = facts.settings.networks
    if any(each.reading.component == "recorder" for each in facts.processes):
        for source, words in (("database", "open payments"), ("queues", "queues")):
            if not facts.has_lately_read(source):
                message = f"No recorder has lately counted the {words}"
                yield Concern(topic=Topic.UNMEASURED, message=message)
    for metric, (above, topic, words) in THRESHOLDS.items():
        for sample in facts.samples(metric):
            labels = {"network": "", "step": "", "code": "", **sample.labels}
            if sample.value > above and (metric, labels["code"] or labels["step"]) not in _USUAL:
                network = networks.get(labels["network"])
                yield Concern(
                    topic=topic,
                    network=network.id if network else None,
                    message=words.format_map(
                        labels | ({"network": network.name} if network else {})
                    ),
                    lasted_seconds=sample.value if metric.endswith("_seconds") else None,
                )


def waiting(facts: Facts) -> Iterator[Concern]:
    """What waits for an operator's decision."""
    for topic, count, one, many in (
        (Topic.PARKED, facts.obstacles.parked, "message is parked", "messages are parked"),
        (Topic.HOLDS, facts.holds, "hold stands", "holds stand"),
        (Topic.PAUSES, len(facts.pauses), "pause stands", "pauses stand"),
        (
            Topic.WALLET_CHANGES,
            facts.obstacles.wallet_changes,
            "change of wallet waits",
            "changes of wallet wait",
        ),
    ):
        if count:
            yield Concern(topic=topic, count=count, message=one if count == 1 else many)


def is_late(report: Report, settings: Settings, now: datetime) -> bool:
    age = (now - report.finished_at).total_seconds()
    return age > settings.audit.period_seconds + AUDIT_LATE_SECONDS


def audit(facts: Facts) -> Iterator[Concern]:
    if (report := facts.audit) is None:
        yield Concern(topic=Topic.UNMEASURED, message="No audit has finished yet")
        return
    if count := sum(report.counts.values()):
        message = f"difference{' was' if count == 1 else 's were'} found by the last audit"
        kinds = {found.kind for found in report.differences}
        is_unread = kinds == {DifferenceKind.CHAIN_UNREADABLE}
        yield Concern(
            topic=Topic.AUDIT,
            count=count,
            message=message,
            detail="It could not read a chain. The next one tries again." if is_unread else None,
            risks_money=not is_unread,
        )
    if is_late(report, facts.settings, facts.now):
        message, age = "No audit has finished", (facts.now - report.finished_at).total_seconds()
        yield Concern(topic=Topic.UNMEASURED, message=message, lasted_seconds=age)


def iris_view(facts: Facts) -> IrisView | None:
    if not facts.bridges:
        return None
    found, paused = facts.latest(IrisReading, ""), facts.obstacles.iris_paused_seconds
    is_throttled = bool(paused)
    if found is None or is_old(found.age_seconds, facts.settings.health.probe_seconds):
        answers = Answer.UNKNOWN
    else:
        answers = Answer.NO if found.reading.trouble else Answer.YES
        is_throttled |= found.reading.is_throttled
    return IrisView(
        answers=Answer.NO if is_throttled else answers,
        is_throttled=is_throttled,
        asked_seconds_ago=found.age_seconds if found else None,
        trouble=(found.reading.trouble or None) if found else None,
        paused_seconds=paused,
    )


def iris(view: IrisView | None) -> Iterator[Concern]:
    if view is None or view.answers is Answer.YES:
        return
    if view.answers is Answer.UNKNOWN:
        message = "Iris has not lately been asked"
        yield Concern(topic=Topic.UNMEASURED, message=message, pays_out=Answer.UNKNOWN)
        return
    what = "has refused us for our rate" if view.is_throttled else "does not answer"
    message = f"Iris {what}, so payouts between networks wait"
    yield Concern(topic=Topic.IRIS, message=message, detail=view.trouble, pays_out=Answer.PARTLY)


def queue_views(facts: Facts) -> list[QueueView] | None:
    if not facts.has_lately_read("queues"):
        return None
    waits, in_hand = (
        {(s.labels.get("step", ""), s.labels.get("network", "")): s.value for s in samples}
        for samples in map(facts.samples, (Metric.QUEUE_WAITING, Metric.QUEUE_IN_HAND))
    )
    return [
        QueueView(
            step=step,
            network=network or None,
            waiting=int(waits.get((step, network), 0)),
            in_hand=int(in_hand.get((step, network), 0)),
        )
        for step, network in sorted({*waits, *in_hand})
    ]
