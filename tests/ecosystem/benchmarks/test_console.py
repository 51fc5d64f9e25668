from benchmarks import console
from benchmarks.console_cases import CASES


def test_the_console_benchmark_has_a_case_for_every_route():
    assert console.routes_without_a_case() == []


async def test_the_console_benchmark_serves_every_case_and_names_the_slow(monkeypatch):
    monkeypatch.setattr(console, "LIMIT_MS", 0)
    slow = await console.measure(settlements=7200, merchants=200, runs=1)
    assert len(slow) == 2 * len(CASES)
