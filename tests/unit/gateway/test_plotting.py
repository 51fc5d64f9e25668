"""Axes and shapes tell the truth about their values."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random

import pytest

from tollway.gateway.console.plotting import axes, shapes
from tollway.gateway.console.plotting.plots import plots_of
from tollway.operations.series import Figures, Point, Series
from tollway.store.series.sources import BUCKET_SECONDS
from tollway.store.series.sums import Span

START, HOUR = datetime(2024, 11, 5, tzinfo=UTC), timedelta(hours=1)


def labels(axis):
    return " ".join(tick.label for tick in axis.ticks)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("", "0 0.5 1"),
        ("0 0", "0 0.5 1"),
        ("98 100", "0 50 100"),
        ("3100", "0 1k 2k 3k 4k"),
        ("1200000", "0 500k 1M 1.5M"),
        ("0.000007", "0 0.000002 0.000004 0.000006 0.000008"),
        ("-0.3 1.1", "-0.5 0 0.5 1 1.5"),
    ],
)
def test_a_linear_axis_has_zero_and_round_ticks(values, expected):
    assert labels(axes.linear([Decimal(value) for value in values.split()])) == expected


def test_a_count_has_no_tick_between_whole_numbers():
    assert labels(axes.linear([Decimal(2)], whole=True)) == "0 1 2"


def test_every_value_lies_on_its_axis():
    random = Random(0)
    for _ in range(300):
        amounts = [Decimal(random.randint(-99, 999)).scaleb(random.randint(-7, 9)) for _ in "ab"]
        waits = [Decimal(random.choice(BUCKET_SECONDS))] * 2
        for axis, values in ((axes.linear(amounts), amounts), (axes.durations(waits), waits)):
            assert all(0 <= axis.place(value) <= 100 for value in values)
            assert 2 <= len(axis.ticks) <= 7


def test_a_line_breaks_where_a_value_is_missing():
    values = [Decimal(1), None, Decimal(2), Decimal(4)]
    axis = axes.linear([Decimal(4)])
    assert shapes.line(values, axis) == "M12.50 75.0M62.50 50.0L87.50 0.0"
    assert shapes.dots(values, axis) == "M12.50 75.0h.001"


def test_what_is_unknown_is_not_drawn_as_zero_and_stacked_bars_fit():
    usual = {"payments": 1, "volume_usd": "1", "paid_out": 0, "fees_usd": "2"}
    usual |= {"failed_pulls": 3, "failed_payouts": 3}
    points = [Point(start=START, **usual), Point(start=START + HOUR, gas_usd="1", **usual)]
    period = {"since": START, "until": START + 4 * HOUR, "reach": START + 1.5 * HOUR}
    series = Series(by=Span.HOUR, total=Figures(**usual), points=points, **period)

    volume, _, failures, fees = plots_of(series)

    assert fees.totals == ["2.00", "unknown"]
    assert fees.columns[:3] == [
        ("2024-11-05 00:00", ["2.00", "unknown"]),
        ("2024-11-05 01:00, so far", ["2.00", "1.00"]),
        ("2024-11-05 02:00", []),
    ]
    assert dict(fees.marks)["line"] == "M37.50 50.0"
    assert fees.unknown == shapes.columns([True, False, True, True])
    assert volume.unknown == shapes.columns([False, False, True, True])
    assert dict(failures.marks)["hollow"].startswith("M3.50 50.0V0.0H")
