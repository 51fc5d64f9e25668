"""A wrong clock and a node that lags both make blocks look old."""

from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from tollway.cli.checks.clock import judge_clock
from tollway.runtime.clocks import Head, clock_error, read_ahead_of_database, read_head

STOPPED = Head(400, has_stopped=True)


@pytest.mark.parametrize(
    ("ahead_of_database", "heads", "error"),
    [
        pytest.param(0, [Head(2), Head(12)], 0, id="all is well"),
        pytest.param(180, [Head(182)], 180, id="a fast pod"),
        pytest.param(180, [Head(500)], 180, id="a fast pod and a node that lags"),
        pytest.param(0, [Head(182), Head(190)], 182, id="the database is as fast"),
        pytest.param(0, [Head(-180)], -180, id="slow, and the database too"),
        pytest.param(180, [Head(2)], 0, id="the database is slow"),
        pytest.param(0, [Head(182)], 0, id="the only node lags"),
        pytest.param(0, [Head(182), Head(183), Head(2)], 0, id="two of three lag"),
        pytest.param(0, [Head(182), Head(900)], 0, id="each lags by another time"),
        pytest.param(0, [Head(-180), Head(2)], 0, id="one chain runs ahead"),
        pytest.param(0, [STOPPED, STOPPED], None, id="one provider's nodes stopped together"),
        pytest.param(180, [], None, id="no node answers"),
    ],
)
def test_the_clock_is_blamed_only_when_lag_does_not_explain_it(ahead_of_database, heads, error):
    assert clock_error(ahead_of_database, heads) == error


def ticking(*seconds):
    times = iter(seconds)
    return lambda: datetime.fromtimestamp(next(times), UTC)


@pytest.mark.parametrize(("theirs", "ahead"), [(1050, 0), (900, 100), (1200, -100)])
async def test_a_slow_answer_is_no_skew(theirs, ahead):
    database = SimpleNamespace(fetchval=AsyncMock(return_value=theirs))
    assert await read_ahead_of_database(database, ticking(1000, 1100)) == ahead


@pytest.mark.parametrize(
    ("block_times", "head"),
    [([995], Head(5)), ([800, 800, 802], Head(198)), ([800, 790, 800, 800], Head(200, True))],
)
async def test_an_old_block_counts_only_if_a_newer_one_follows(block_times, head, monkeypatch):
    monkeypatch.setattr("tollway.runtime.clocks.asyncio", AsyncMock())
    node = SimpleNamespace(head_time=AsyncMock(side_effect=block_times))
    assert await read_head(SimpleNamespace(block_seconds=2), node, ticking(*[1000] * 8)) == head


@pytest.mark.parametrize(
    ("ahead_of_database", "nodes", "said"),
    [
        (0, [Head(2)], ["ok clock: no skew against the chains and the database"]),
        (180, [Head(182)], ["failed clock: it is 180 s fast by the chains' newest blocks"]),
        (180, [Head(2)], ["failed clock: the database's is 180 s slow"]),
        (-180, [], ["failed clock: it is 180 s slow by the database's"]),
        (None, [], ["not checked clock"]),
        (0, [Head(2), STOPPED], ["ok clock", "warning a rpcUrls[1] head: the node has stopped"]),
        (0, [Head(99), Head(99)], ["ok", "warning a rpcUrls[0] head: the node lags", "warning"]),
    ],
)
def test_the_check_says_whose_fault_it_is(ahead_of_database, nodes, said):
    findings = judge_clock(ahead_of_database, {"a": dict(enumerate(nodes))})
    lines = [f"{found.status} {found.check}: {found.detail}" for found in findings]
    assert [line[: len(start)] for line, start in zip(lines, said, strict=True)] == said
