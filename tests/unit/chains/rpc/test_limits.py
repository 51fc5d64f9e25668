import math
from random import Random

import pytest

from tollway.chains.rpc.limits import FORGET_SECONDS, RateLimit, SizeLimit


def settle(limit, cap, now, *, named=None):
    """Asks until a size passes twice. Gives that size and how many tries were refused."""
    refusals, last = 0, None
    while (size := limit.size(now)) != last:
        if size > cap:
            limit.note_refusal(size, named, now)
            refusals += 1
        else:
            limit.note_pass(size)
            last = size
    return last, refusals


@pytest.mark.parametrize("most", [100, 2000])
def test_any_cap_is_found_within_a_fifth_by_a_few_refusals(most):
    for cap in range(1, most + 1):
        size, refusals = settle(SizeLimit(most), cap, 0)
        assert 0.8 * cap <= size <= cap
        assert refusals <= math.log2(most) + 2


def test_a_cap_that_is_named_costs_one_refusal():
    assert settle(SizeLimit(100), 10, 0, named=10) == (10, 1)


def test_a_cap_that_is_named_wrongly_is_found_all_the_same():
    assert settle(SizeLimit(100), 3, 0, named=50)[0] == 3


def test_the_size_follows_a_cap_that_moves():
    random, limit = Random(13), SizeLimit(100)
    for turn in range(200):
        cap = random.choice([1, 3, 10, 50, 100])
        assert 0.8 * cap <= settle(limit, cap, turn * (FORGET_SECONDS + 1))[0] <= cap


def share_a_plan(per_second, yielding, seconds=120):
    """Greedy processes on one plan. Gives the calls that each got through, and those refused."""
    limits = [RateLimit(math.inf) for _ in yielding]
    due = [n / 1000 for n in range(len(yielding))]
    passed, refused, by_second = [0] * len(yielding), 0, {}
    while (now := min(due)) < seconds:
        who = due.index(now)
        limit = limits[who]
        by_second[int(now)] = by_second.get(int(now), 0) + 1
        is_refused = by_second[int(now)] > per_second
        limit.note(int(not is_refused), int(is_refused), now)
        if is_refused:
            limit.cut(now, now, yields=yielding[who])
        passed[who] += not is_refused
        refused += is_refused
        due[who] = now + max(0.02, 1 / limit.per_second(now))
    return passed, refused


@pytest.mark.parametrize("processes", [1, 2, 5])
def test_processes_that_know_nothing_of_each_other_share_a_plan(processes):
    passed, refused = share_a_plan(25, [False] * processes)
    assert sum(passed) > 0.75 * 25 * 120
    assert refused < 0.3 * sum(passed)
    assert min(passed) > 0.5 * max(passed)


def test_a_process_that_reads_history_leaves_most_to_one_that_moves_money():
    (money, history), _ = share_a_plan(25, [False, True])
    assert money > 2 * history > 0


def test_a_stray_refusal_is_no_limit():
    limit = RateLimit(math.inf)
    for tick in range(1000):
        now, is_refused = tick / 50, tick % 50 == 25
        limit.note(int(not is_refused), int(is_refused), now)
        assert not (is_refused and limit.cut(now, now))


def test_a_limit_that_is_met_no_more_is_forgotten():
    limit = RateLimit(math.inf)
    for _ in range(2):
        limit.note(0, 10, 0)
    assert limit.cut(0, 0)
    assert limit.per_second(0) < limit.per_second(10) < limit.per_second(FORGET_SECONDS + 1)
    assert limit.per_second(FORGET_SECONDS + 1) == math.inf
