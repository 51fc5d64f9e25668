"""The burner's screening, on real holds."""

import asyncio
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.store.rows import NETWORK, merchant, open_payout, payout, settlement
from tests.store.stores import SqlStore
from tests.support.screening import down, open_vendor, publish
from tests.support.world import until
from tollway.burner.hits import AccrualWatch
from tollway.burner.screening import NOT_CLEARED, PayoutScreening
from tollway.chains.ports import Unavailable
from tollway.config.screening import Screening
from tollway.runtime.outbound import http_client
from tollway.saga.table import State
from tollway.screening.hook import Hook
from tollway.screening.list_file import ListFile
from tollway.screening.sources import Sources
from tollway.store import holds

WALLET, TREASURY, *PAYERS = (f"0x{number:038x}Ab" for number in range(6))


def now():
    return datetime.now(UTC)


def paid_by(number, state=State.ACCRUING):
    made = settlement(number, state)
    return replace(made, payment=replace(made.payment, payer=PAYERS[number]))


class Scene:
    def __init__(self, store, database, path, vendor, http):
        self.store, self.database, self.vendor, self._http = store, database, vendor, http
        self.listed = ListFile(path, 3600, now)
        self.lists()
        self.start_burner()

    def start_burner(self, **options):
        options = Screening(hook_url=self.vendor.url, hook_cache_seconds=0, **options)
        network = SimpleNamespace(id=NETWORK.id, treasury_addresses=(TREASURY,))
        settings = SimpleNamespace(screening=options, networks={NETWORK.id: network})
        sources = Sources(self.listed, Hook(self.vendor.url, options, self._http))
        self.screening = PayoutScreening(settings, sources, self.database, now)

    def lists(self, *addresses):
        publish(self.listed.path, *addresses)

    async def passes(self, saga_id):
        """One whole screening, however many rounds a busy machine makes of it."""
        while True:
            try:
                await self.screening.check(saga_id)
            except Unavailable as error:
                if str(error) != NOT_CLEARED:
                    raise
                if (task := self.screening._progress[saga_id].task) is None:
                    return False
                await task
            else:
                return True

    async def held(self):
        rows = await self.database.fetch("SELECT subject, reason FROM holds")
        return dict(map(tuple, rows))

    async def release(self, subject):
        async with self.database.transaction() as connection:
            assert await holds.remove(connection, subject, None)


@pytest.fixture
async def scene(database, tmp_path):
    store = await SqlStore.emptied(database)
    await store.save(merchant(wallet=WALLET))
    await store.put(*map(paid_by, range(3)), paid_by(3, State.REFUNDING))
    async with open_vendor() as vendor, http_client() as http:
        yield Scene(store, database, tmp_path / "list", vendor, http)


@pytest.fixture
async def batch(scene):
    return (await open_payout(scene.store, wallet=WALLET)).id


async def test_a_payout_is_asked_about_by_its_wallet_and_every_payer(scene, batch):
    assert await scene.passes(batch)
    assert sorted(body["address"] for body in scene.vendor.asked) == [WALLET, *PAYERS[:3]]
    assert await scene.held() == {}


async def test_only_the_member_that_is_a_hit_is_held_and_its_release_sticks(scene, batch):
    assert await scene.passes(batch)
    scene.lists(PAYERS[1].lower())
    assert not await scene.passes(batch)
    assert await scene.held() == {"stl_1": f"the payer {PAYERS[1]}: it is on the list"}

    await scene.release("stl_1")
    scene.start_burner()
    assert await scene.passes(batch)
    assert await scene.held() == {}


async def test_a_member_is_screened_by_the_frozen_list_until_its_payout_is_void(scene, batch):
    scene.lists(PAYERS[1])
    await scene.database.execute("UPDATE settlements SET payout_id = NULL, state = 'accruing'")
    await scene.database.execute("UPDATE payouts SET state = 'voided'")
    assert await scene.passes(batch)
    await scene.database.execute("UPDATE payouts SET state = 'transferring'")
    assert not await scene.passes(batch)


async def test_a_wallet_that_is_a_hit_holds_its_merchant(scene, batch):
    scene.vendor.flagged = {WALLET}
    assert not await scene.passes(batch)
    assert await scene.held() == {"mer_1": f"the wallet {WALLET}: the hook flags it (mixer)"}


@pytest.mark.parametrize(("address", "subject"), [(PAYERS[3], "stl_3"), (WALLET, "mer_1")])
async def test_a_refund_is_held_for_either_party(scene, address, subject):
    scene.lists(address)
    assert not await scene.passes("stl_3")
    assert list(await scene.held()) == [subject]


async def test_a_release_covers_only_the_hits_that_its_hold_named(scene):
    scene.vendor.flagged = {PAYERS[3]}
    assert not await scene.passes("stl_3")
    scene.lists(PAYERS[3])
    assert not await scene.passes("stl_3")
    await scene.release("stl_3")
    assert not await scene.passes("stl_3")
    assert await scene.held() == {"stl_3": f"the payer {PAYERS[3]}: it is on the list"}
    await scene.release("stl_3")
    assert await scene.passes("stl_3")


async def test_a_withdrawal_is_held_but_a_move_between_treasuries_is_not_screened(scene):
    own = {"merchant_id": None}
    await scene.store.put(payout(8, wallet=WALLET, **own), payout(9, wallet=TREASURY, **own))
    scene.lists(WALLET)
    scene.vendor.fault = down
    assert not await scene.passes("pay_8")
    assert await scene.passes("pay_9")
    assert list(await scene.held()) == ["pay_8"]


async def test_a_deposit_that_goes_to_another_wallet_is_screened_by_its_sender_too(scene):
    sql = """INSERT INTO movements (network, event_id, tx_hash, amount, counterparty)
             VALUES ($1, '0xa:0', '0xa', 1000, $2)"""
    await scene.database.execute(sql, NETWORK.id, PAYERS[0])
    await scene.store.put(payout(8, wallet=WALLET, merchant_id=None, deposit="0xa:0"))
    scene.lists(PAYERS[0])
    assert not await scene.passes("pay_8")
    assert list(await scene.held()) == ["pay_8"]


async def test_a_screening_that_outlasts_its_progress_is_not_begun_again(scene, batch, monkeypatch):
    monkeypatch.setattr("tollway.burner.screening.MAX_PROGRESS_SECONDS", 0)
    scene.start_burner(hook_timeout_seconds=10)
    answers = asyncio.Event()

    async def slow(_):
        await answers.wait()

    scene.vendor.fault = slow
    with pytest.raises(Unavailable):
        await scene.screening.check(batch)
    answers.set()
    await until(lambda: asyncio.sleep(0, scene.screening._progress[batch].task.done()))
    await scene.screening.check(batch)
    assert len(scene.vendor.asked) == 4


@pytest.mark.parametrize(("choice", "passes"), [("wait", False), ("allow", True)])
async def test_the_operator_chooses_what_a_failure_means_after_the_pull(
    scene, batch, choice, passes
):
    async def fails_for_one(body):
        return await down(body) if body["address"] == PAYERS[2] else None

    scene.start_burner(hook_failure_after_pull=choice)
    scene.vendor.fault = fails_for_one
    assert await scene.passes(batch) is passes
    assert await scene.held() == {}
    scene.vendor.reset()
    assert await scene.passes(batch)
    assert len(scene.vendor.asked) == (4 if passes else 1)


async def test_a_slow_hook_does_not_stop_the_round_or_outlast_a_newer_list(scene, batch):
    scene.start_burner(hook_timeout_seconds=10)
    answers = asyncio.Event()

    async def slow(_):
        await answers.wait()

    scene.vendor.fault = slow
    with pytest.raises(Unavailable):
        await scene.screening.check(batch)
    await until(lambda: asyncio.sleep(0, len(scene.vendor.asked) == 4))
    scene.lists(PAYERS[0])
    answers.set()
    assert not await scene.passes(batch)
    assert list(await scene.held()) == ["stl_0"]


async def test_accruing_money_is_held_when_the_list_changes(scene):
    watch = AccrualWatch(scene.database, NETWORK.id, scene.listed, now)

    async def held_with(*addresses):
        scene.lists(*addresses)
        await scene.listed.refresh()
        await watch.look()
        return set(await scene.held())

    assert await held_with() == set()
    assert await held_with(PAYERS[2]) == {"stl_2"}
    await scene.release("stl_2")
    assert await held_with(PAYERS[2], WALLET) == {"mer_1"}


async def test_a_listed_alias_holds_money_that_accrues_or_is_about_to_leave(scene):
    aliases = {PAYERS[2]: TREASURY, PAYERS[3]: TREASURY}
    network = SimpleNamespace(aliases_of=lambda wallet: {wallet, aliases.get(wallet, wallet)})
    scene.listed = ListFile(scene.listed.path, 3600, now, {NETWORK.id: network})
    scene.start_burner()
    scene.lists(TREASURY)
    assert not await scene.passes("stl_3")
    await AccrualWatch(scene.database, NETWORK.id, scene.listed, now).look()
    assert set(await scene.held()) == {"stl_2", "stl_3"}
