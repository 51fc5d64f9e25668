from unittest.mock import AsyncMock

import pytest

from tollway.coordinator.waker import Waker
from tollway.loops import Outage
from tollway.messages.envelopes import Result
from tollway.messages.outcomes import Waiting
from tollway.messages.steps import Step
from tollway.saga.wakeups import WATCHED_SECONDS, Wakeup


@pytest.mark.parametrize(
    ("is_watched", "stored", "seconds"),
    [(True, {"stl_1:pull"}, WATCHED_SECONDS), (True, set(), 30), (False, {"stl_1:pull"}, 30)],
)
async def test_a_saga_sleeps_long_only_while_its_wait_is_stored(is_watched, stored, seconds):
    handler, store = AsyncMock(), AsyncMock(**{"watched.return_value": stored})
    outcome = Waiting(30, is_watched=is_watched)
    await Waker(handler, store).handle(
        Result(saga_id="stl_1", step=Step.PULL, delivery=1, outcome=outcome)
    )
    assert handler.handle.call_args.args[0].outcome.seconds == seconds


async def test_wakeups_outlast_an_outage_and_those_of_no_saga_are_dropped():
    wakeups = [Wakeup(1, "stl_1:pull", None), Wakeup(2, "upkeep:eip155:1:approve", None)]
    handler = AsyncMock(**{"wake.side_effect": [Outage(), True]})
    waker = Waker(handler, store := AsyncMock(**{"oldest.return_value": wakeups}))
    with pytest.raises(Outage):
        await waker.wake()
    store.forget.assert_not_called()
    await waker.wake()
    handler.wake.assert_called_with(wakeups[:1])
    store.forget.assert_called_once_with(wakeups)
