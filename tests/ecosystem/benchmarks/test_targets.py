from benchmarks.targets import gas
from benchmarks.targets.__main__ import main


async def test_a_part_that_fails_is_shown_as_missed_and_loses_no_other(monkeypatch, capsys):
    async def fail(run):
        raise RuntimeError("the chain does not show the seller paid")

    monkeypatch.setattr(gas, "measure", fail)
    status = await main(["--only", "gas", "backlog", "--scale", "0.0002"])

    results = capsys.readouterr().out.partition("# Results")[2]
    backlog, failed = (line for line in results.splitlines()[4:] if line)
    assert status == 1
    assert "a second (20 pulls, both chains" in backlog
    assert failed.endswith("| not measured | 55,000 | **missed** |")
