"""Real rounds, before a chain that sinks every shared transaction."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.support.sagas import START, settlement
from tollway.chains.ports import Attempt, Refusal, Signed
from tollway.chains.sender.attempts import Effect, EffectRequest
from tollway.chains.sender.breaker import MAX_SPOILED, WINDOW_SECONDS
from tollway.chains.sender.rounds import Rounds
from tollway.messages.calls import Pull
from tollway.saga.table import State

REQUEST = EffectRequest(key="stl_1:pull", call=Pull(settlement(State.PULLING).payment))


class Chain:
    pulls_per_transaction = 50
    is_good = True

    def can_share(self, call):
        return True

    async def prepare(self, effect_key, call):
        if not self.is_good:
            raise Refusal("balance", "the wallet is empty")
        return "alone"

    async def prepare_shared(self, effect_key, call):
        return "shared"


def left_out_by(tx_hash):
    signed = Signed(tx_hash=tx_hash, raw=b"", signer="key", members=2)
    fields = {"effect_key": REQUEST.key, "call": REQUEST.call, "signed_at": START}
    return Effect(attempts=[Attempt(number=1, signed=signed, **fields)])


async def test_sharing_stops_for_a_while_once_it_keeps_failing_good_pulls():
    chain, time = Chain(), SimpleNamespace(now=START)
    rounds = Rounds("eip155:1", chain, None, lambda: time.now, 5)

    chain.is_good = False
    for number in range(MAX_SPOILED):
        with pytest.raises(Refusal):
            await rounds._prepare(REQUEST, left_out_by(f"bad member {number}"))
    chain.is_good = True
    for number in range(MAX_SPOILED):
        assert await rounds._prepare(REQUEST, Effect()) == "shared"
        for _ in range(2):
            assert await rounds._prepare(REQUEST, left_out_by(f"sunk {number}")) == "alone"
    assert await rounds._prepare(REQUEST, Effect()) == "alone"

    time.now += timedelta(seconds=WINDOW_SECONDS + 1)
    assert await rounds._prepare(REQUEST, Effect()) == "shared"
