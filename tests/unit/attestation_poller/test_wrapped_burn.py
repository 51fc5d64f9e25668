"""On Stellar anyone may wrap our burn, and then it has two hashes. Iris may know it by either."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from tests.support.paths import read_vectors
from tests.support.sagas import START, payout
from tollway.attestation_poller.poller import Poller
from tollway.chains.iris import Answer
from tollway.messages.calls import Proof
from tollway.messages.envelopes import EVENTS
from tollway.messages.outcomes import Attested
from tollway.saga.commands import command_for
from tollway.saga.retries import RETRIES
from tollway.saga.table import State
from tollway.store.attestations import Poll, Polls

VECTORS = read_vectors("cctp-evm")
SENT, SEEN = (
    bytes.fromhex(VECTORS["transfers"][0][name][2:]) for name in ("sentMessage", "attestedMessage")
)
ATTESTED = Attested(SEEN, bytes(65))


@pytest.mark.parametrize("known_by", ["wrapper", "signed"])
async def test_it_is_attested_under_either_hash(known_by):
    burn = Proof(tx_hash="wrapper", event_id="signed:0", message=SENT)
    command = command_for(payout(State.ATTESTING, departure=burn), 10)
    heard, polls = asyncio.Queue(), AsyncMock(Polls)
    polls.take_due.return_value, polls.take_turns.return_value = [Poll(command, "")], 0

    async def messages(domain, tx_hash):
        return Answer([ATTESTED] * (tx_hash == known_by))

    settings = SimpleNamespace(
        retries=RETRIES,
        iris=SimpleNamespace(requests_per_second=25),
        networks={command.network: SimpleNamespace(domain=27)},
    )
    iris = SimpleNamespace(messages=messages)
    await Poller(polls, iris, heard.put, settings, lambda: START).ask_due()

    letter = await asyncio.wait_for(heard.get(), 10)
    assert EVENTS.read(letter.body).outcome == ATTESTED
