"""A repeat of a pause, a denial or a hold brings a new reason, and never wipes one."""

from itertools import count
from types import SimpleNamespace

import pytest

from tests.store.rows import NETWORK, at, merchant, settlement
from tests.store.stores import SqlStore
from tollway.operations import controls
from tollway.operations.controls import Controls
from tollway.operations.errors import ApiError
from tollway.operations.holds import LEAK_REASON, Holds, NewHold, Release
from tollway.operations.journal_search import JournalQuery, JournalSearch
from tollway.store.controls import Kind

MAIN = SimpleNamespace(id=NETWORK.id, name="Main", x402_v1_name=None, aliases_of=lambda w: {w})
SETTINGS = SimpleNamespace(networks={MAIN.id: MAIN}, holds=SimpleNamespace(deny_list=True))
CHAINS = SimpleNamespace(verifiers={MAIN.id: SimpleNamespace(address=str)})
PAYMENT = f"stl_{1:032x}"


@pytest.fixture
async def desk(database, monkeypatch):
    monkeypatch.setattr(controls, "FRESH_SECONDS", 0)
    store, clock = await SqlStore.emptied(database), map(at, count()).__next__
    await store.save(merchant())
    await store.put(settlement(id=PAYMENT))

    async def journal():
        page = await JournalSearch(SETTINGS, database, clock).page(JournalQuery())
        return [
            (item.action, item.who, item.before and item.before["reason"], item.after["reason"])
            for item in reversed(page.items)
        ]

    return SimpleNamespace(
        controls=Controls(SETTINGS, database, CHAINS, clock),
        holds=Holds(SETTINGS, database, clock),
        journal=journal,
    )


@pytest.mark.parametrize(
    ("kind", "subject", "event"),
    [
        (Kind.MERCHANT, "mer_1", "paused"),
        (Kind.NETWORK, MAIN.id, "paused"),
        (Kind.ADDRESS, "buyer", "denied"),
    ],
)
async def test_a_pause_or_a_denial(desk, kind, subject, event):
    await desk.controls.bar(kind, subject, "ada", "first")
    assert "replaces" in (await desk.controls.bar(kind, subject, "bob", "second")).message
    for reason in ("second", " second ", "", " "):
        assert "replaces" not in str((await desk.controls.bar(kind, subject, "cy", reason)).message)
    [bar] = await desk.controls.bars()
    assert (bar.reason, bar.sender, bar.since) == ("second", "ada", at(0))
    assert await desk.journal() == [
        (event, "ada", None, "first"),
        ("reason_changed", "bob", "first", "second"),
    ]


@pytest.mark.parametrize("subject", ["mer_1", MAIN.id, PAYMENT])
async def test_a_hold(desk, subject):
    kind = desk.holds.kind_of(subject)
    for sender, reason in (("ada", "first"), ("bob", "second"), ("cy", "second")):
        held = (await desk.holds.hold(kind, subject, NewHold(reason), sender)).held
    assert (held.reason, held.sender, held.since) == ("second", "ada", at(0))
    assert await desk.journal() == [
        ("held", "ada", None, "first"),
        ("reason_changed", "bob", "first", "second"),
    ]


async def test_a_new_reason_does_not_open_the_hold_of_a_leak_to_a_release(desk):
    kind = desk.holds.kind_of(MAIN.id)
    for reason in (LEAK_REASON, "maintenance"):
        await desk.holds.hold(kind, MAIN.id, NewHold(reason), "ada")
    with pytest.raises(ApiError, match="leak resume"):
        await desk.holds.release(kind, MAIN.id, Release(), "ada")
