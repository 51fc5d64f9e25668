"""Changes of wallet that wait: who can move one on, and who hears of it."""

import asyncio
import json
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from tests.store.rows import NETWORK, OTHER_NETWORK, at, merchant, open_payout, settlement
from tests.store.stores import SqlStore
from tollway.chains.ports import Refusal
from tollway.config.changes import Changes
from tollway.config.webhooks import Webhooks
from tollway.messages.calls import MintTarget
from tollway.operations import wallet_notices
from tollway.operations.errors import ApiError
from tollway.operations.merchants import MerchantChange, Merchants
from tollway.operations.webhooks import EndpointChange, Endpoints, NewEndpoint
from tollway.store import deliveries, merchants

DAY = 86400
SHOP, ELSEWHERE = "https://shop.example/hook", "https://elsewhere.example/hook"


class Desk:
    """The operations on one merchant, with a clock and a chain that the test sets."""

    def __init__(self, store):
        self.store, self.database, self.seconds = store, store.database, 0
        verifier = SimpleNamespace(wallet=str, mint_target=target_of)
        ids = (NETWORK.id, OTHER_NETWORK.id)
        self.chains = Mock(verifiers=dict.fromkeys(ids, verifier), room=AsyncMock(return_value=1))
        networks = {id: SimpleNamespace(id=id, name=id, x402_v1_name=None) for id in ids}
        self.settings = Mock(networks=networks, changes=Changes(wallet_delay_seconds=DAY))
        self.merchants = Merchants(self.settings, self.database, self.chains, self.now)
        self.changes = self.merchants.wallet_changes
        self.endpoints = Endpoints(
            Webhooks(), self.database, self.now, "mer_1", "ada", keeps_former=True
        )

    def now(self):
        return at(self.seconds)

    async def ask(self, name="ada", token="ada's", **change):
        change = MerchantChange(**change or {"wallet": "new"})
        view = await self.merchants.change("mer_1", change, name, token=token)
        return view.pending_wallet_change

    async def wallet_at(self, seconds):
        self.seconds = seconds
        await self.changes.apply_due()
        return (await self.merchants.show("mer_1")).wallet

    async def journal(self):
        sql = "SELECT event, sender FROM journal WHERE event LIKE 'wallet%' ORDER BY id"
        return [
            (e.removeprefix("wallet_change_"), who) for e, who in await self.database.fetch(sql)
        ]

    async def sent(self):
        """What the recorder would send now: URL, secrets and event."""
        now = self.now()
        due = await deliveries.take_due(self.database, now, now, {}, per_endpoint=99, limit=999)
        return [(d.endpoint.url, d.endpoint.secrets(now), json.loads(d.delivery.body)) for d in due]


def target_of(wallet):
    return MintTarget(recipient=wallet.encode().ljust(32))


def refused(code):
    return pytest.raises(ApiError, check=lambda error: error.problem.error == code)


@pytest.fixture
async def desk(database):
    store = await SqlStore.emptied(database)
    await store.save(merchant())
    return Desk(store)


async def test_a_change_waits_and_then_applies_once_on_racing_replicas(desk):
    await desk.store.put(settlement(claim="told"))
    await open_payout(desk.store)
    await desk.endpoints.add(NewEndpoint(url=SHOP, types=["payout.paid"]))
    pending = await desk.ask(wallet="new", network=OTHER_NETWORK.id, keyless=True)

    assert await desk.wallet_at(DAY - 1) == "seller"
    assert await merchants.get(desk.database, "mer_1") == merchant(keyless=True)
    assert not await desk.database.fetch("SELECT FROM signals")

    # Each replica takes it after the last one's lease has ended, and all go on together.
    together = asyncio.Barrier(3)

    async def slow_node(_):
        desk.seconds += 60
        if together.n_waiting < 2:
            replicas.create_task(desk.changes.apply_due())
        return await together.wait()

    desk.chains.room, desk.seconds = slow_node, pending.due_at.timestamp() - at(0).timestamp()
    async with asyncio.TaskGroup() as replicas:
        replicas.create_task(desk.changes.apply_due())

    moved = merchant(keyless=True, wallet="new", network=OTHER_NETWORK.id, target=target_of("new"))
    assert await merchants.get(desk.database, "mer_1") == moved
    assert await desk.journal() == [("requested", "ada"), ("applied", "ada")]
    assert [*map(tuple, await desk.database.fetch("SELECT saga_id, kind FROM signals"))] == [
        ("pay_1", "void")
    ]
    heard = sorted(event["type"] for *_, event in await desk.sent())
    assert heard == ["wallet_change.applied", "wallet_change.requested"]


async def test_a_cancel_during_the_final_check_wins(desk):
    pending = await desk.ask()

    async def slow_node(_):
        await desk.changes.cancel(pending.change_id, "mer_1", merchant_id="mer_1")
        return 1

    desk.chains.room = slow_node
    assert await desk.wallet_at(DAY) == "seller"
    assert await desk.journal() == [("requested", "ada"), ("cancelled", "mer_1")]


async def test_another_merchant_cannot_cancel(desk):
    pending = await desk.ask()
    with refused("not_found"):
        await desk.changes.cancel(pending.change_id, "mer_2", merchant_id="mer_2")
    assert await desk.wallet_at(DAY) == "new"


@pytest.mark.parametrize("answer", [None, Refusal("no", "it has no trustline", can_heal=True)])
async def test_a_wallet_that_cannot_be_paid_yet_waits_and_says_why(desk, answer):
    await desk.ask()
    desk.chains.room.return_value = answer
    assert await desk.wallet_at(DAY) == "seller"
    [pending] = (await desk.changes.page()).items
    assert ("trustline" if answer else "has not said") in pending.problem
    desk.chains.room.return_value = 1
    assert await desk.wallet_at(DAY + 60) == "new"


@pytest.mark.parametrize("cause", ["unpayable", "changed by hand"])
async def test_the_final_check_cancels(desk, cause):
    await desk.ask()
    if cause == "unpayable":
        desk.chains.room.return_value = Refusal("no", "it is one of our own")
    else:
        await desk.store.save(merchant(wallet="other"))
    assert await desk.wallet_at(DAY) != "new"
    assert (await desk.journal())[1:] == [("cancelled", "the final check")]


async def test_a_change_made_at_once_ends_one_that_was_left_pending(desk):
    await desk.ask()
    desk.settings.changes = Changes()
    assert await desk.ask(wallet="other") is None
    await desk.ask(wallet="seller")
    assert await desk.wallet_at(DAY) == "seller"


@pytest.mark.parametrize("delay", [0, DAY])
async def test_only_another_name_with_another_token_approves(desk, delay):
    desk.settings.changes = Changes(wallet_delay_seconds=delay, wallet_needs_approval=True)
    id = (await desk.ask()).change_id
    for name, token in (("ada", "ada's"), ("renamed", "ada's"), ("ADA", "her next")):
        with refused("same_admin"):
            await desk.changes.approve(id, name, token)
    assert await desk.wallet_at(1) == "seller"
    await desk.changes.approve(id, "bob", "bob's")
    assert await desk.wallet_at(2) == ("seller" if delay else "new")
    assert await desk.wallet_at(DAY) == "new"


async def test_the_command_line_counts_as_no_one(desk):
    desk.settings.changes = Changes(wallet_needs_approval=True)
    id = (await desk.ask("cli:root", None)).change_id
    await desk.changes.approve(id, "ada", "ada's")
    with refused("same_admin"):
        await desk.changes.approve(id, "ada", "ada's")
    assert await desk.wallet_at(DAY) == "seller"
    await desk.changes.approve(id, "bob", "bob's")
    assert await desk.wallet_at(DAY) == "new"


async def test_an_approval_is_of_the_change_that_was_seen(desk):
    desk.settings.changes = Changes(wallet_needs_approval=True)
    seen = await desk.ask()
    assert await desk.ask() == seen
    for swap in ({"wallet": "other"}, {"wallet": "new", "network": OTHER_NETWORK.id}):
        with refused("wallet_change_pending"):
            await desk.ask(**swap)
    await desk.changes.cancel(seen.change_id, "ada")
    await desk.ask(wallet="other")
    with refused("not_found"):
        await desk.changes.approve(seen.change_id, "bob", "bob's")
    assert await desk.wallet_at(DAY) == "seller"


async def rotate_twice(endpoints, id):
    await endpoints.rotate_secret(id)
    await endpoints.rotate_secret(id)


SILENCERS = {
    "redirect": lambda endpoints, id: endpoints.change(id, EndpointChange(url=ELSEWHERE)),
    "disable": lambda endpoints, id: endpoints.change(id, EndpointChange(enabled=False)),
    "remove": lambda endpoints, id: endpoints.remove(id),
    "new secrets": rotate_twice,
}


@pytest.mark.parametrize("when", ["weeks before", "just after"])
@pytest.mark.parametrize("how", SILENCERS)
async def test_no_edit_of_an_endpoint_silences_the_notice(desk, how, when):
    made = await desk.endpoints.add(NewEndpoint(url=SHOP))
    if when == "just after":
        await desk.ask()
    await SILENCERS[how](desk.endpoints, made.endpoint_id)
    if when == "weeks before":
        desk.seconds = 29 * DAY
        await desk.ask()

    sent = await desk.sent()
    event = next(event for url, secrets, event in sent if url == SHOP and made.secret in secrets)
    assert len((await desk.endpoints.list_all()).items) == (how != "remove")
    await desk.changes.cancel_with_token(event["data"]["cancelToken"])
    assert await desk.wallet_at(99 * DAY) == "seller"


async def test_a_former_endpoint_is_out_of_reach_and_ends(desk, monkeypatch):
    monkeypatch.setattr(wallet_notices, "MAX_FORMER_ENDPOINTS", 1)
    id = (await desk.endpoints.add(NewEndpoint(url=SHOP))).endpoint_id
    await desk.endpoints.change(id, EndpointChange(url=ELSEWHERE))
    copy = await desk.database.fetchval("SELECT id FROM webhook_endpoints WHERE id <> $1", id)
    with refused("not_found"):
        await desk.endpoints.remove(copy)
    with refused("too_many_edits"):
        await desk.endpoints.remove(id)
    desk.seconds = 30 * DAY
    await desk.ask()
    assert [url for url, *_ in await desk.sent()] == [ELSEWHERE]
