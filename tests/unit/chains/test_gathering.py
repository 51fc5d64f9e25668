"""When pulls wait for each other, on a clock that jumps."""

from tests.simulation.loop import VirtualLoop
from tollway.chains.sender.gathering import QUIET_SECONDS, Gathering

BLOCK_SECONDS = 2


def sent(arrivals, *, mined_after=BLOCK_SECONDS, enough=50):
    """Gives the time and the size of each group, for pulls that come at these times."""
    loop, groups = VirtualLoop(), []

    async def send():
        while pulls := await gathering.take(250):
            groups.append((round(loop.now, 2), len(pulls)))

    gathering = Gathering(enough, BLOCK_SECONDS, lambda _: loop.now < groups[-1][0] + mined_after)
    task = loop.create_task(send())
    for at in arrivals:
        loop.call_at(at, gathering.add, at)
    loop.run()
    task.cancel()
    loop.run()
    assert task.cancelled()
    return groups


def test_a_lone_pull_never_waits():
    assert sent([0, 10, 11.5]) == [(0, 1), (10, 1), (11.5, 1)]
    assert sent([0, 0.2, 0.4], mined_after=0.1) == [(0, 1), (0.2, 1), (0.4, 1)]


def test_steady_load_is_sent_twice_a_block():
    groups = sent([n / 20 for n in range(100)])
    assert min(size for _, size in groups[1:-1]) >= 20
    assert len(groups) == 6
    assert groups[-1][0] < 5 + BLOCK_SECONDS / 2


def test_enough_pulls_wait_no_longer():
    assert sent([0, 0.1, 0.2, 0.3], enough=3) == [(0, 1), (0.3, 3)]


def test_callers_that_were_answered_together_share_again():
    burst = [n / 100 for n in range(10)]
    groups = sent([*burst, *(3 + at for at in burst)])
    assert [size for _, size in groups] == [1, 9, 10]
    assert groups[-1][0] < 3.1 + 2 * QUIET_SECONDS
