"""The real adapter on a busy chain, behind a provider with far worse odds than usual."""

from contextlib import suppress
from random import Random

import pytest

from tests.chains.stellar.test_treasury import pay_classically
from tests.support.hostile.provider import Odds, hostile_provider, skip_throttle_pauses
from tests.support.stellar_model import BUYER, CHANNELS, OTHER, TREASURY
from tollway.chains.ports import Mined, Unavailable, Unseen, Void
from tollway.chains.stellar import calls, ledgers, node
from tollway.messages.calls import Transfer

ODDS = Odds(lagging=0.3, wrong_reply=0.3, throttled=0.05, seconds_between_outages=10**6)
# A status that takes more looks than this counts as never settled.
MOST_LOOKS = 60


@pytest.fixture(params=[1, 2])
def seed(request):
    return request.param


@pytest.fixture
async def provider(model, seed, monkeypatch):
    monkeypatch.setattr(node, "MIN_POLL_SECONDS", 0)
    skip_throttle_pauses(monkeypatch)
    monkeypatch.setattr(node, "EVENTS_PER_PAGE", 4)
    monkeypatch.setattr(ledgers, "TRANSACTIONS_PER_PAGE", 4)
    async with (
        hostile_provider("stellar", model.url, seed, ODDS) as provider,
        model.reached_at(provider.url),
    ):
        yield provider
    assert provider.struck["lagging backend"]


async def answer_to(ask, *arguments):
    for _ in range(MOST_LOOKS):
        with suppress(Unavailable):
            return await ask(*arguments)
    raise AssertionError("the provider never answered")


def close_busily(model):
    pay_classically(model, BUYER, TREASURY.public_key, "1")


async def settled(model, ask, *arguments):
    """The first status that is not open, with a ledger between two looks."""
    for _ in range(MOST_LOOKS):
        with suppress(Unavailable):
            if not isinstance(status := await ask(*arguments), Unseen | None):
                return status
        close_busily(model)
    raise AssertionError("it was never settled")


async def test_what_landed_is_never_void_and_what_did_not_is_void_in_the_end(model, provider, seed):
    random, channel = Random(seed), CHANNELS[0]
    model.open(channel.public_key, usdc=0)
    stories = ["sent", "wrapped", "lost", "overtaken", "reused"] * 3
    for slot, story in enumerate(random.sample(stories, len(stories))):
        before = await model.balance(OTHER)
        payout = Transfer(recipient=OTHER.public_key, amount=1)
        attempt = await answer_to(model.sign, payout, model.only(channel, slot))
        if story == "sent":
            await answer_to(model.chain.broadcast, [attempt.signed])
        elif story == "wrapped":
            raw = attempt.signed.raw
            model.submit(model.bump(raw))
        if story != "overtaken":
            model.close(7 if story == "reused" else random.choice((1, 1, 7)))
        for _ in range(0 if story == "lost" else random.randrange(3)):
            model.run(model.transfer(channel, OTHER.public_key, 0), channel)

        status = await settled(model, model.status, attempt)

        provider.hostile = False
        await model.chain.broadcast([attempt.signed])
        provider.hostile = True
        model.close()
        assert await model.balance(OTHER) - before == isinstance(status, Mined), (story, status)


async def test_a_pull_is_void_exactly_if_no_one_made_it(model, provider, seed):
    random = Random(seed)
    for nonce, story in enumerate(["made", "unused", "spent elsewhere"] * 3, start=1000):
        provider.hostile = False
        pull = await model.pull(ledgers=4, nonce=nonce)
        other = await model.pull(7, OTHER.public_key, nonce=nonce)
        provider.hostile = True
        model.close(random.randrange(4))
        if story != "unused":
            model.run(calls.pull((pull if story == "made" else other).payment))
        model.close(random.randrange(4))

        status = await settled(model, model.chain.find, pull)

        assert isinstance(status, Mined if story == "made" else Void), (story, status)


async def test_history_and_signings_miss_nothing(model, provider, seed):
    random = Random(seed)
    page = opening = await answer_to(model.treasury.opening)
    cursor, moved, signed, expected = opening.cursor, [], [], []
    for _ in range(15):
        # Equal amounts in and out, so that no sum would show what is missing.
        for _ in range(random.randrange(3)):
            pay_classically(model, BUYER, TREASURY.public_key, "1", close=random.random() < 0.5)
            expected.append(pay_classically(model, TREASURY, BUYER.public_key, "1"))
        model.close(random.choice((0, 1, 70)))
        for _ in range(random.randrange(3)):
            page = await answer_to(model.treasury.history, page.cursor)
            signings = await answer_to(model.treasury.signings, cursor)
            moved, signed = [*moved, *page.movements], [*signed, *signings.tx_hashes]
            cursor = signings.cursor
    while min(int(page.cursor), int(cursor)) < model.latest:
        page = await answer_to(model.treasury.history, page.cursor)
        signings = await answer_to(model.treasury.signings, cursor)
        moved, signed = [*moved, *page.movements], [*signed, *signings.tx_hashes]
        cursor = signings.cursor

    assert signed == expected
    assert [movement.tx_hash for movement in moved if movement.amount < 0] == expected
    assert len(moved) == 2 * len(expected)
    assert page.balance == opening.balance
    assert provider.struck["no events"]
