"""A treasury whose payouts land is not stalled, though no command may see them land."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from msgspec.structs import replace

from tests.store.rows import NETWORK, signing
from tests.support.sagas import PROOF
from tollway.burner.guard import Tally
from tollway.burner.heartbeat import Heartbeat
from tollway.burner.routing import Router
from tollway.chains.ports import Depth, Mined
from tollway.messages.calls import Upkeep
from tollway.store import progress

_, TRANSFER = signing()


@pytest.mark.parametrize(
    ("attempt", "status", "has_landed"),
    [
        (TRANSFER, Mined(depth=Depth.FINAL, proof=PROOF), True),
        (TRANSFER, Mined(depth=Depth.ANSWER, proof=PROOF), False),
        (TRANSFER, Mined(depth=Depth.FINAL, failure="it reverted"), False),
        (
            replace(TRANSFER, call=Upkeep(name="fence")),
            Mined(depth=Depth.FINAL, proof=PROOF),
            False,
        ),
    ],
)
async def test_a_payout_that_any_round_sees_land_is_reported_once(
    attempt, status, has_landed, monkeypatch
):
    monkeypatch.setattr(progress, "report", report := AsyncMock())
    chain = AsyncMock(**{"observe.return_value": {attempt.signed.tx_hash: status}})
    router = Router(Mock(), NETWORK)
    router.roster = AsyncMock(return_value=Mock(listed=[], **{"tag_of.return_value": ""}))
    router.workers[""] = SimpleNamespace(chain=chain, guard=Mock(tally=Tally()), obstacle="")
    process = Mock(**{"chain_checks.faults": {}, "settings.health.beat_seconds": 1})
    heartbeat = Heartbeat(process, router)

    await router.routed("", chain).observe([attempt])
    await heartbeat.report()
    await heartbeat.report()
    assert [call.args[2].landed for call in report.call_args_list] == [has_landed, False]
