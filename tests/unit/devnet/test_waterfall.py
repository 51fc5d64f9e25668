from tollway.devnet.demo.waterfall import waterfall
from tollway.devnet.traces import Span


def test_a_waterfall_places_each_span_in_time():
    def span(name, start_ms, end_ms):
        times = {"start_ns": start_ms * 10**6, "end_ns": end_ms * 10**6}
        return Span(trace_id="t", span_id=name, service="tollway-puller", name=name, **times)

    assert waterfall([span("last", 400, 400), span("pull", 0, 100)]) == [
        f"puller  pull │{'█' * 10}{' ' * 30}│   100 ms",
        f"puller  last │{' ' * 39}█│     0 ms",
    ]
