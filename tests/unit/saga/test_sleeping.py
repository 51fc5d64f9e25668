"""A pull sleeps until finality only while its saga shows it in a block."""

from itertools import permutations

import pytest

from tests.support.sagas import RULES, Walk, settlement
from tollway.messages.outcomes import Included, Reorganised, Waiting
from tollway.saga.records import Phase
from tollway.saga.table import State
from tollway.saga.wakeups import WATCHED_SECONDS

SLEEP = Waiting(WATCHED_SECONDS, is_watched=True)


@pytest.mark.parametrize("outcomes", [*permutations([Reorganised(), Included("0x1"), SLEEP])])
def test_news_that_comes_out_of_order_is_soon_put_right(outcomes):
    walk = Walk(settlement(State.CONFIRMING, phase=Phase.ISSUED))
    for outcome in outcomes:
        walk.hear(outcome)
    assert walk.saga.state is State.CONFIRMING or walk.wait <= RULES.silence_seconds


@pytest.mark.parametrize(("news", "sleeps"), [([Included("0x1")], True), ([], False)])
def test_a_pull_whose_inclusion_was_lost_is_asked_about_again(news, sleeps):
    walk = Walk(settlement(State.PULLING, phase=Phase.ISSUED))
    for outcome in (*news, SLEEP):
        walk.hear(outcome)
    assert walk.wait == (WATCHED_SECONDS if sleeps else RULES.silence_seconds)
