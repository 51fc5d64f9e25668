"""Holds against real connections, older burners and the operator's words. On PostgreSQL alone."""

import asyncio
from types import SimpleNamespace

import asyncpg
import msgspec
import pytest

from tests.store.rows import (
    NETWORK,
    NOW,
    OTHER_NETWORK,
    at,
    hold,
    merchant,
    open_payout,
    payout,
    settlement,
    signing,
)
from tests.store.stores import SqlStore
from tests.support.locks import blocks_another
from tests.support.sagas import PROOF
from tollway.chains.ports import History
from tollway.chains.sender.attempts import IS_HELD, End, Ending
from tollway.config.connections import Database as DatabaseSettings
from tollway.config.holds import Holds as HoldSettings
from tollway.messages.steps import Step
from tollway.operations.errors import ApiError
from tollway.operations.holds import Holds, NewHold, Release, place
from tollway.saga.records import HELD
from tollway.saga.table import State
from tollway.store import gauges, held
from tollway.store.attempts import SqlAttemptStore
from tollway.store.database import open_database
from tollway.store.held import HoldRules
from tollway.store.holds import Cause, Kind

WHY = NewHold(reason="why")
# What the last release runs.
OLD_INSERT = """INSERT INTO attempts (tx_hash, network, service, effect_key, number, signer,
                                      replacement, body, signed_at, tend_at)
                VALUES ('0x', $1, 'burner', $2, 1, 'key', false, '', now(), now())"""


@pytest.fixture
async def store(database):
    store = await SqlStore.emptied(database)
    await store.book().open(History(cursor="10", balance=0))
    await store.save(merchant())
    return store


@pytest.fixture
def operator(database):
    ids = (NETWORK.id, OTHER_NETWORK.id)
    networks = {
        id: SimpleNamespace(name=id, x402_v1_name=None, aliases_of=lambda wallet: {wallet})
        for id in ids
    }
    settings = SimpleNamespace(networks=networks, holds=HoldSettings(deny_list=True))
    return Holds(settings, database, lambda: NOW)


async def refusal(call):
    with pytest.raises(ApiError) as raised:
        await call
    return raised.value.status, raised.value.problem.error, raised.value.problem.message


@pytest.mark.parametrize("subject", ["mer_1", NETWORK.id, "stl_1"])
async def test_bytes_wait_for_a_hold_that_is_being_placed(store, database, subject):
    await store.put(settlement())
    await open_payout(store)
    async with database.transaction() as admin:
        await place(admin, hold(subject))
        storing = asyncio.create_task(store.journal(treasury=True).append([signing()]))
        await blocks_another(database, admin)
    assert await storing == {"pay_1:transfer": IS_HELD}


@pytest.mark.parametrize(
    ("kind", "subject"), [(Kind.MERCHANT, "mer_1"), (Kind.NETWORK, NETWORK.id)]
)
async def test_a_hold_waits_for_bytes_that_are_being_stored(
    store, database, operator, kind, subject
):
    await store.put(payout())
    journal = store.journal(treasury=True)
    async with database.transaction() as burner:
        assert await journal._refusals(burner, [signing()]) == {}
        holding = asyncio.create_task(operator.hold(kind, subject, WHY, "ann"))
        await blocks_another(database, burner)
        await journal.insert(burner, [signing()[1]], replacement=False)
    reply = await holding
    assert [(late.tx_hash, late.state) for late in reply.too_late] == [("pay_1-1", "signed")]
    assert "can still land" in reply.message


async def test_bytes_see_a_new_hold_whatever_isolation_the_server_defaults_to(
    store, database, postgres_url
):
    await store.put(payout())
    one_session = DatabaseSettings(url=postgres_url, pool_size=1)
    async with open_database(one_session, "test") as strict:
        await strict.execute("SET default_transaction_isolation = 'repeatable read'")
        burner = SqlAttemptStore(strict, NETWORK, "burner", treasury=True)
        async with database.transaction() as admin:
            await place(admin, hold("mer_1"))
            storing = asyncio.create_task(burner.append([signing()]))
            await blocks_another(database, admin)
        assert await storing == {"pay_1:transfer": IS_HELD}


@pytest.mark.parametrize("subject", ["stl_1", "mer_1", NETWORK.id, OTHER_NETWORK.id])
async def test_a_burner_from_before_holds_cannot_sign_for_held_money(store, database, subject):
    await store.put(settlement())
    await open_payout(store, state=State.BURNING, seller_network=OTHER_NETWORK.id)
    await store.hold(subject)
    with pytest.raises(asyncpg.RaiseError, match="older than the database"):
        await database.execute(OLD_INSERT, NETWORK.id, "pay_1:burn")
    await database.execute(OLD_INSERT.replace("0x", "0y"), NETWORK.id, "upkeep:eip155:1:approve")
    await store.release(subject)
    await database.execute(OLD_INSERT, NETWORK.id, "pay_1:burn")


async def test_a_burner_from_before_holds_waits_for_one_that_is_being_placed(store, database):
    await store.put(settlement(1, State.REFUNDING))
    async with database.transaction() as admin:
        await place(admin, hold("stl_1"))
        storing = asyncio.create_task(database.execute(OLD_INSERT, NETWORK.id, "stl_1:refund"))
        await blocks_another(database, admin)
    with pytest.raises(asyncpg.RaiseError):
        await storing


async def test_a_member_that_is_cut_loose_from_its_payout_still_holds_it(store, database):
    await store.put(settlement())
    await open_payout(store)
    await store.hold("stl_1")
    await database.execute("UPDATE settlements SET payout_id = NULL, state = 'unclaimed'")
    assert await store.journal(treasury=True).append([signing()]) == {"pay_1:transfer": IS_HELD}


async def test_a_signed_settlement_is_too_late_and_stays_held_in_case(store, operator):
    await store.put(settlement(1, State.REFUNDING))
    burner = store.journal(treasury=True)
    await burner.append([signing("stl_1", Step.REFUND)])
    status, code, message = await refusal(operator.hold(Kind.SETTLEMENT, "stl_1", WHY, "ann"))
    assert (status, code) == (409, "too_late_if_it_lands")
    assert "stl_1-1" in message

    await burner.conclude([Ending("stl_1-1", End.VOID)], {}, NOW)
    assert await burner.append([signing("stl_1", Step.REFUND, number=2, slot=1)])
    assert (await operator.hold(Kind.SETTLEMENT, "stl_1", WHY, "ann")).too_late is None


@pytest.mark.parametrize(
    ("rows", "code", "words"),
    [
        ([settlement(1, State.REFUNDED, refund_tx="0xback")], "too_late", "0xback"),
        ([settlement(1, State.PULLING, direct=True)], "too_late", "direct"),
        ([settlement(1, State.PULL_FAILED)], "too_late", "no money"),
        (
            [
                settlement(1, State.IN_PAYOUT, payout_id="pay_1"),
                payout(1, State.MINTING, departure=PROOF),
            ],
            "too_late",
            PROOF.tx_hash,
        ),
        ([payout()], "hold_refused", "hold its settlements"),
    ],
)
async def test_what_cannot_be_held(store, operator, rows, code, words):
    await store.put(*rows)
    status, given, message = await refusal(operator.hold(Kind.SETTLEMENT, rows[0].id, WHY, "ann"))
    assert (status, given) == (409, code)
    assert words in message
    assert (await operator.standing()).total == 0


async def test_a_reply_warns_while_the_journal_may_be_behind(store, operator):
    await store.restart()
    assert "may lack" in (await operator.hold(Kind.MERCHANT, "mer_1", WHY, "ann")).message


async def test_a_release_never_ends_a_screening_hold_by_accident(store, database, operator):
    await operator.hold(Kind.MERCHANT, "mer_1", WHY, "ann")
    async with database.transaction() as burner:
        assert await place(burner, hold("mer_1", Cause.SCREENING))
        assert not await place(burner, hold("mer_1", Cause.SCREENING))
    refused = await refusal(operator.release(Kind.MERCHANT, "mer_1", Release(), "ann"))
    assert refused[:2] == (409, "several_holds")

    reply = await operator.release(Kind.MERCHANT, "mer_1", Release(cause=Cause.OPERATOR), "ann")
    assert (reply.released.cause, reply.held.cause) == (Cause.OPERATOR, Cause.SCREENING)
    assert (await operator.release(Kind.MERCHANT, "mer_1", Release(), "bob")).held is None
    journal = await database.fetch("SELECT event, sender FROM journal ORDER BY id")
    assert list(map(tuple, journal)) == [("held", "ann")] * 2 + [
        ("released", "ann"),
        ("released", "bob"),
    ]


async def test_a_pasted_reason_and_a_cause_in_capitals_are_understood(store, operator):
    new = msgspec.convert({"reason": "case\t4711\r\nsee the ticket\n"}, NewHold)
    reply = await operator.hold(Kind.MERCHANT, "mer_1", new, "ann")
    assert reply.held.reason == "case 4711 see the ticket"
    release = msgspec.convert({"cause": " Operator "}, Release)
    assert (await operator.release(Kind.MERCHANT, "mer_1", release, "ann")).released


async def test_the_list_has_denials_that_stop_money_and_marks_money_that_left(store, operator):
    await store.put(settlement(1), settlement(2, State.REFUNDED, refund_tx="0x"))
    for subject in ("seller", "owed nothing", "stl_1", "stl_2"):
        await store.hold(subject)
    listed = {item.subject: item.money_has_left for item in (await operator.standing()).items}
    assert listed == {"seller": False, "stl_1": False, "stl_2": True}


async def test_a_held_saga_is_owed_but_not_old(store, database):
    await store.put(payout(created_at=at(-(10**10)), reason_code=HELD))
    [group] = await gauges.state_counts(database)
    assert (group.usdc, group.oldest_seconds) == (0.001, 0)


async def test_with_the_setting_off_a_denied_wallet_is_paid(store, database):
    await store.put(payout())
    await store.hold("seller")
    assert (
        await SqlAttemptStore(database, NETWORK, "burner", treasury=True).append([signing()]) == {}
    )
    assert await held.tallies(database, HoldRules()) == []
