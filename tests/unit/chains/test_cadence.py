"""Each test follows a made-up chain on a made-up clock, so no count depends on the machine."""

import random
from bisect import bisect_right
from itertools import accumulate

import pytest

from tollway.chains.cadence import Cadence

POLL = 0.075
LATENCY = 0.05
# The blocks that it may take to learn a chain's pace.
LEARNING = 4


class Follower:
    def __init__(self, block_times, block_seconds):
        self.times, self.now = list(block_times), 0.3
        self.cadence = Cadence(block_seconds, POLL)
        self.ask()

    def ask(self):
        self.cadence.note(bisect_right(self.times, self.now) - 1, self.now, self.now + LATENCY)
        self.now += LATENCY

    def wait(self, is_urgent=True):
        """How many questions the next block took, and how long after it the last one was sent."""
        awaited, questions = self.cadence.height + 1, 0
        while self.cadence.height < awaited:
            # Timers are never early.
            self.now = max(self.now, self.cadence.next_question(is_urgent=is_urgent)) + 0.001
            self.ask()
            questions += 1
        return questions, self.now - LATENCY - self.times[awaited]

    def follow(self, blocks, is_urgent=True):
        """The mean of the questions, and each block's delay."""
        questions, delays = zip(*(self.wait(is_urgent) for _ in range(blocks)), strict=True)
        return sum(questions) / blocks, delays

    def rest(self, seconds):
        self.now += seconds
        self.ask()


def steady(seconds, count=5000):
    return [n * seconds for n in range(count)]


@pytest.mark.parametrize("seconds", [0.25, 1, 2, 12])
def test_an_urgent_wait_sees_each_block_within_a_poll_for_a_few_questions(seconds):
    follower = Follower(steady(seconds), seconds)
    follower.follow(LEARNING)

    questions, delays = follower.follow(300)

    assert questions < 3.5
    assert max(delays) < 1.1 * POLL


@pytest.mark.parametrize("seconds", [0.25, 1, 2, 12])
def test_any_other_wait_takes_one_question_a_block(seconds):
    questions, delays = Follower(steady(seconds), seconds).follow(300, is_urgent=False)

    assert questions == 1
    assert max(delays) < 1.1 * seconds


def test_the_pace_is_still_known_after_a_rest():
    follower, rests = Follower(steady(2), 2), random.Random(1)
    follower.follow(LEARNING)

    for _ in range(20):
        follower.rest(rests.uniform(10, 400))
        questions, delay = follower.wait()
        assert (questions <= 5, delay < 1.1 * POLL) == (True, True)


IRREGULAR = {
    "jitter": lambda r: [n * 2 + r.uniform(0, 0.4) for n in range(3000)],
    "missed slots": lambda r: [n * 2 for n in range(4000) if n < 9 or r.random() > 0.1],
    "faster than stated": lambda _: steady(1.3),
    "slower than stated": lambda _: steady(2.4),
    "on demand": lambda r: accumulate((r.expovariate(1 / 3) for _ in range(3000)), initial=0),
    "stalls": lambda r: accumulate((2 + 7.3 * (r.random() < 0.05) for _ in range(3000)), initial=0),
}


@pytest.mark.parametrize("times", IRREGULAR.values(), ids=IRREGULAR)
def test_an_irregular_chain_is_still_followed_closely(times):
    follower = Follower(times(random.Random(2)), 2)

    _, delays = follower.follow(2000)

    assert sorted(delays)[int(0.99 * len(delays))] < 0.15


def test_blocks_that_come_sooner_after_a_rest_are_caught_up_with():
    follower = Follower([n * 2 - 0.9 * (n > 20) for n in range(200)], 2)
    follower.follow(LEARNING)
    follower.rest(61.5)
    follower.follow(LEARNING)

    assert max(follower.follow(50)[1]) < 1.1 * POLL


def test_a_chain_that_has_stopped_is_asked_twice_a_block_time_unless_it_is_urgent():
    questions, _ = Follower([0, 200], 2).wait(is_urgent=False)

    assert questions < 210
