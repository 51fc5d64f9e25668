"""Runs a step's handler for each command, and sends what it reports to the coordinator."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cache
from typing import Final

from opentelemetry import trace
from prometheus_client import Counter, Histogram

from tollway.bus.streams import command_queue
from tollway.messages.envelopes import COMMANDS, Command, OutgoingMessage, encode
from tollway.messages.outcomes import Failed, Included, Landed, Outcome
from tollway.messages.steps import Step
from tollway.runtime.consumer import Consumer
from tollway.runtime.process import Process
from tollway.runtime.telemetry import context_of, is_unsampled, traceparent_of, tracer

# A handler says what happened. The coordinator owns retries and timers.
Handler = Callable[[Command], AsyncIterator[Outcome]]
Publish = Callable[[OutgoingMessage], Awaitable[None]]

OUTCOMES: Final = Counter(
    "tollway_step_outcomes", "What workers reported", ["step", "network", "outcome"]
)
DURATION: Final = Histogram(
    "tollway_step_seconds",
    "How long a worker held a command",
    ["step", "network"],
    buckets=(0.01, 0.05, 0.25, 0.5, 1, 2, 4, 8, 16),
)
_outcomes: Final = cache(OUTCOMES.labels)
_duration: Final = cache(DURATION.labels)


def step_span(command: Command, traceparent: str) -> trace.Span:
    if is_unsampled(traceparent):
        return trace.get_current_span(context_of(traceparent))
    attributes: dict[str, str | int] = {
        **command.labels,
        "tollway.step": command.step.value,
        "tollway.attempt": command.attempt,
    }
    return tracer.start_span(
        command.step.value, context_of(traceparent), trace.SpanKind.CONSUMER, attributes
    )


async def report(publish: Publish, command: Command, outcome: Outcome, span: trace.Span) -> None:
    name = str(outcome.__struct_config__.tag)
    _outcomes(command.step, command.network, name).inc()
    span.set_attribute("tollway.outcome", name)
    match outcome:
        case Included(tx_hash):
            span.set_attribute("tollway.tx_hash", tx_hash)
        case Landed(proof):
            span.set_attribute("tollway.tx_hash", proof.tx_hash)
        case Failed(reason):
            span.set_status(trace.StatusCode.ERROR, reason)
    await publish(encode(command.result(outcome), traceparent_of(span)))


def working(handler: Handler, publish: Publish) -> Callable[[Command, str], Awaitable[None]]:
    async def work(command: Command, traceparent: str) -> None:
        started = time.monotonic()
        with trace.use_span(step_span(command, traceparent), end_on_exit=True) as span:
            async for outcome in handler(command):
                await report(publish, command, outcome, span)
        _duration(command.step, command.network).observe(time.monotonic() - started)

    return work


async def serve_step(process: Process, step: Step, network: str, handler: Handler) -> None:
    await Consumer(
        process.bus.inbox(command_queue(step, network)),
        COMMANDS,
        working(handler, process.bus.publish),
        process.park,
        process.settings.nats.ack_wait_seconds,
    ).run()
