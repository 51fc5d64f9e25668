from benchmarks.compare import compare, show


async def test_the_comparison_measures_every_side_of_every_row(capsys):
    rows = await compare(["--runs", "1", "--scale", "0.01"])
    show(rows)

    assert all(min(row.ours + row.theirs) > 0 for row in rows)
    assert {"Temporal", "DBOS", "x402 package", "not traced"} <= {row.beside for row in rows}
    assert capsys.readouterr().out.count("│") == len(rows) == 8
