import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.sagas import START, payout
from tests.support.world import holds
from tollway.coordinator import traces
from tollway.coordinator.traces import MAX_LINKS, MemberLinks, traced
from tollway.saga.pooling import Accrual, Batch
from tollway.saga.table import State


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(traces, "tracer", provider.get_tracer("test"))
    monkeypatch.setattr(traces, "PAUSE_SECONDS", 0)
    return exporter.get_finished_spans


def parent(number, flags="01"):
    return f"00-{number:032x}-{number:016x}-{flags}"


def batch(traceparents, own=""):
    members = [Accrual("stl_1", 9, 1, None, 0, START, START, "x402", each) for each in traceparents]
    return traced(Batch(payout(State.NEW, traceparent=own), members, [0] * len(members)))


def trace_of(batch):
    return int(batch.payout.traceparent[3:35], 16)


def linked_from(spans, trace_id):
    own = (span for span in spans() if span.context.trace_id == trace_id)
    return [link.context.trace_id for span in own for link in span.links]


async def test_every_member_is_linked_both_ways_and_the_loop_runs_meanwhile(spans):
    numbers = list(range(1, 3 * MAX_LINKS + 2))
    shared = batch(map(parent, numbers))
    MemberLinks().add(shared)

    await asyncio.sleep(0)
    assert len(spans()) <= 1 + MAX_LINKS
    await holds(lambda: linked_from(spans, numbers[-1]), "the last member's link")
    assert linked_from(spans, trace_of(shared)) == numbers
    assert {tuple(linked_from(spans, number)) for number in numbers} == {(trace_of(shared),)}


async def test_no_span_is_made_where_no_one_would_see_it(spans):
    links = MemberLinks()
    links.add(batch([parent(1)], own=parent(1)))
    links.add(batch([parent(2), parent(3)], own=parent(4, "00")))
    links.add(shared := batch(["", parent(5, "00"), parent(6)]))

    await holds(lambda: linked_from(spans, 6), "the sampled member's link")
    assert [span.context.trace_id for span in spans()] == [trace_of(shared), 6]


async def test_the_members_that_wait_are_bounded(spans, monkeypatch, caplog):
    monkeypatch.setattr(traces, "MAX_WAITING_MEMBERS", 3)
    links = MemberLinks()
    links.add(batch([parent(1), parent(2)]))
    links.add(batch([parent(3), parent(4)]))
    await holds(lambda: linked_from(spans, 2), "the first payout's links")
    links.add(batch([parent(5), parent(6)]))
    await holds(lambda: linked_from(spans, 6), "the third payout's links")

    assert linked_from(spans, 3) == []
    assert "too many wait" in caplog.text
