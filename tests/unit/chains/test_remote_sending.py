"""The sender, with a signer that is slow, throttled or away."""

import asyncio
from datetime import timedelta

import pytest

from tests.support.world import holds
from tollway.chains.ports import NeedsUpkeep, Signed, SignerUnavailable
from tollway.chains.sender import remote
from tollway.chains.sender.attempts import EffectRequest
from tollway.chains.sender.rounds import _after_upkeep
from tollway.chains.sender.sender import _final_outcome
from tollway.chains.sender.submitter import SENT, Drafted, Unsigned
from tollway.clock import wall_clock
from tollway.messages.calls import Upkeep
from tollway.messages.outcomes import Waiting


class Rig:
    """The chain, the store and the clock in one."""

    signers = ()

    def __init__(self):
        self.now, self.quota = wall_clock(), 1000
        self.batches, self.stored, self.sent = [], [], []
        self.answers = asyncio.Event()
        self.answers.set()
        self.submitter = remote.RemoteSubmitter(self, self, lambda: self.now, 5)

    async def lanes(self, _):
        return {}

    async def sign(self, drafts, _):
        self.batches.append(len(drafts))
        await self.answers.wait()
        if len(drafts) > self.quota:
            raise SignerUnavailable("throttled")
        return [Signed(tx_hash=key, raw=b"", signer="us") for key in drafts]

    async def replace(self, _):
        await self.answers.wait()

    async def append(self, fresh):
        self.stored += [attempt for _, attempt in fresh]
        return {}

    async def broadcast(self, transactions):
        self.sent += [signed.tx_hash for signed in transactions]
        return {}

    async def send(self, *keys):
        requests = (EffectRequest(key=key, call=Upkeep(name=key)) for key in keys)
        return await self.submitter.send_fresh([Drafted(each, each.key, 1) for each in requests])


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(remote, "PATIENCE_SECONDS", 0.01)


async def test_batches_shrink_until_they_fit_a_quota():
    rig, waiting = Rig(), [str(number) for number in range(200)]
    rig.quota = 11
    for _ in range(100):
        waits = await rig.send(*waiting)
        waiting = [key for key in waiting if waits[key] != SENT]
        rig.now += remote.PAUSE_AFTER_FAILURE
    assert rig.sent == [str(number) for number in range(200)]


async def test_a_signer_that_failed_is_left_alone_for_a_moment():
    rig = Rig()
    rig.quota = 0
    assert await rig.send("a") == await rig.send("a") == {"a": Unsigned()}
    assert (rig.batches, rig.stored) == ([1], [])


async def test_a_slow_signer_holds_no_round_and_its_late_answer_is_used_once(impatient):
    rig = Rig()
    rig.answers.clear()
    assert await rig.send("a") == await rig.send("a") == {"a": Unsigned()}
    rig.answers.set()
    await holds(lambda: rig.sent, "the late answer to be sent")
    await rig.send("a")
    assert (rig.batches, len(rig.stored), rig.sent) == ([1], 1, ["a"])


async def test_drafts_wait_their_turn_behind_a_slow_batch_unless_they_have_aged(impatient):
    rig = Rig()
    rig.answers.clear()
    await rig.send("first")
    await rig.send("aged")
    rig.now += remote.DRAFT_LIFE
    await rig.send("young")
    rig.answers.set()
    await holds(lambda: "young" in rig.sent, "the last draft to be sent")
    assert rig.sent == ["first", "young"]


async def test_stored_bytes_go_out_again_while_their_repricing_hangs(impatient):
    rig = Rig()
    await rig.send("a")
    await holds(lambda: rig.sent, "the first broadcast")
    rig.answers.clear()
    rig.now += timedelta(seconds=5)
    for _ in range(2):
        await rig.submitter.send_again([(rig.stored[0], 2)])
    await holds(lambda: rig.sent == ["a", "a"], "the second broadcast")
    rig.submitter.close()


def test_an_effect_whose_upkeep_waits_for_the_signer_spends_no_attempt():
    result = _after_upkeep(NeedsUpkeep(Upkeep(name="approve")), Unsigned())
    assert _final_outcome(result, 0) == Waiting(0, Unsigned().reason, stalled=False)
