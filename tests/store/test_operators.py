"""What an operator decides from one read and commits later, on the SQL store."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from msgspec.structs import replace

from tests.store.rows import (
    NETWORK,
    NOW,
    OTHER_NETWORK,
    TRANSFER,
    at,
    merchant,
    open_payout,
    payout,
    settlement,
    signing,
)
from tests.store.stores import SqlStore
from tests.support.locks import blocks_another, is_blocking
from tests.support.world import until
from tollway.chains.ports import History, Outflow
from tollway.chains.sender.attempts import End, Ending
from tollway.config.changes import Changes
from tollway.config.settings import Settings
from tollway.messages.calls import Proof
from tollway.messages.steps import Step
from tollway.operations.errors import ApiError
from tollway.operations.merchants import MerchantChange, Merchants
from tollway.operations.treasury.accounting import Accountant, AccountingRefused
from tollway.operations.treasury.matching import OutflowMatcher
from tollway.saga.table import State
from tollway.store import halts, merchants

KEY = "pay_1:transfer"
PROOF = Proof(tx_hash="pay_1-1", event_id="pay_1-1:0", amount=TRANSFER.amount)


@pytest.fixture
async def store(database):
    store = await SqlStore.emptied(database)
    await store.save(merchant())
    await store.book().open(History(cursor="0", balance=0))
    return store


@pytest.fixture
def matcher(store):
    """On a chain where `PROOF` is final."""
    treasury = SimpleNamespace(
        outflow=AsyncMock(return_value=Outflow(amount=PROOF.amount, recipient="seller", slot=0)),
        prove=AsyncMock(return_value=PROOF),
    )
    return OutflowMatcher(None, store.database, NETWORK, treasury)


@pytest.fixture
def accountant(matcher):
    return Accountant(matcher, "key", "operator", lambda: NOW)


async def halt(store):
    book = store.book()
    assert await book.compare(await book.read(), [PROOF.tx_hash], "1", clear=False)


async def halts_on_a_void_attempt_whose_bump_proves(store, proof):
    """As on Stellar, where a fee bump also shows under the hash that it wraps."""
    await store.put(payout(gross=PROOF.amount))
    journal = store.journal(treasury=True)
    await journal.append([signing()])
    await journal.append_replacement(signing(number=2)[1])
    await journal.conclude([Ending("pay_1-1", End.VOID)], {}, NOW)
    await halt(store)
    await journal.conclude([Ending("pay_1-2", End.LANDED)], {KEY: proof}, NOW)


async def test_a_halt_can_be_lifted_after_a_sender_has_stored_its_proof(store, matcher, accountant):
    await halts_on_a_void_attempt_whose_bump_proves(store, replace(PROOF, tx_hash="pay_1-2"))
    [match] = await matcher.matches(PROOF.tx_hash)
    assert (match.id, match.certain) == ("pay_1", True)
    await accountant.as_saga(PROOF.tx_hash, match.id)
    assert (await store.book().read()).state == "open"


async def test_a_step_that_another_event_proves_lifts_no_halt(store, matcher, accountant):
    other = replace(PROOF, tx_hash="pay_1-2", event_id="pay_1-2:0")
    await halts_on_a_void_attempt_whose_bump_proves(store, other)
    assert await matcher.matches(PROOF.tx_hash) == []
    with pytest.raises(AccountingRefused, match="pay_1-2, which has landed"):
        await accountant.as_saga(PROOF.tx_hash, "pay_1")
    assert (await store.book().read()).state == "halted"


@pytest.mark.parametrize("member", ["stays", "leaves"])
async def test_a_payout_is_credited_only_while_it_has_all_its_members(
    store, matcher, accountant, member
):
    """One that left would be refunded, though the transaction paid it out."""
    await store.put(settlement(1), settlement(2, claim="told"))
    await store.claim("stl_1", "key/1")
    await store.end_holds(at(1))
    await open_payout(store, gross=PROOF.amount)
    await halt(store)
    if member == "stays":
        assert [match.id for match in await matcher.matches(PROOF.tx_hash)] == ["pay_1"]
        await accountant.as_saga(PROOF.tx_hash, "pay_1")
    await store.give_back("stl_1", "key/1", at(600))
    if member == "leaves":
        # `--merchant` refuses a transaction that has a match.
        assert await matcher.matches(PROOF.tx_hash) == []
        with pytest.raises(AccountingRefused, match="--with-unclaimed"):
            await accountant.as_saga(PROOF.tx_hash, "pay_1")
    states = (await store.get("stl_1")).state, (await store.book().read()).state
    assert states == {"stays": ("in_payout", "open"), "leaves": ("unclaimed", "halted")}[member]


async def test_the_guard_does_not_wait_for_a_halt_that_is_being_lifted(store):
    """The guard holds the attempt's row, which the operator locks next."""
    await store.put(payout())
    journal = store.journal(treasury=True)
    await journal.append([signing()])
    await journal.conclude([Ending("pay_1-1", End.VOID)], {}, NOW)
    await halt(store)

    async with store.database.transaction() as operator:
        assert await halts.lift(operator, NETWORK.id, "pay_1-1", "operator", "a payout")
        guard = asyncio.create_task(halt(store))

        async def is_done_or_waits():
            return guard.done() or await is_blocking(store.database.fetch, operator)

        await until(is_done_or_waits, "the guard")
        has_waited = not guard.done()
    await asyncio.wait([guard])
    assert not has_waited
    guard.result()


@pytest.mark.parametrize("payout_has", ["all members", "lost one", "lost one, and a live bump"])
async def test_a_lost_payout_waits_for_a_halted_one_unless_that_cannot_be_credited(
    store, matcher, accountant, payout_has
):
    """Two that have each lost a member would otherwise wait for one another."""
    matcher.settings = Settings(database=None, nats=None, networks={})
    await store.put(settlement(1), settlement(2, claim="told"))
    await store.claim("stl_1", "key/1")
    await store.end_holds(at(1))
    await open_payout(store, gross=PROOF.amount)
    journal = store.journal(treasury=True)
    await journal.append([signing()])
    await journal.conclude([Ending("pay_1-1", End.VOID)], {}, NOW)
    if payout_has != "all members":
        await store.give_back("stl_1", "key/1", at(600))
    if "bump" in payout_has:
        assert await journal.append_replacement(signing(number=2)[1])
    await halt(store)

    with nullcontext() if payout_has == "lost one" else pytest.raises(AccountingRefused):
        async with store.database.transaction() as connection:
            await accountant._void_payouts(connection, merchant(), "another")

    assert (await store.get("pay_1")).state == "transferring"
    assert (await store.get("stl_2")).payout_id == "pay_1"


async def lock_unclaimed(store):
    async with store.database.transaction() as connection:
        found = await halts.lock_accruals(connection, "mer_1", NETWORK.id, unclaimed=True)
    return [accrual.settlement_id for accrual in found]


async def test_a_proven_refund_is_no_member_of_a_lost_payout(store):
    await store.put(settlement(1, State.REFUNDING), settlement(2, State.REFUNDING))
    await store.journal().conclude([], {"stl_1:refund": PROOF}, NOW)
    assert await lock_unclaimed(store) == ["stl_2"]


async def test_a_refund_that_is_being_signed_is_no_member_of_a_lost_payout(store):
    await store.put(settlement(1, State.REFUNDING), settlement(2, State.REFUNDING))
    async with store.database.transaction() as burner:
        await burner.execute("SELECT FROM settlements WHERE id = 'stl_1' FOR SHARE")
        locking = asyncio.create_task(lock_unclaimed(store))
        await blocks_another(store.database, burner)
        await store.journal().insert(burner, [signing("stl_1", Step.REFUND)[1]], replacement=False)
    assert await locking == ["stl_2"]


@pytest.mark.parametrize(
    ("change", "meanwhile", "outcome"),
    [
        ({"network": OTHER_NETWORK.id}, {"wallet": "new"}, "refused"),
        ({"wallet": "mine"}, {"network": OTHER_NETWORK.id}, "refused"),
        ({"wallet": "mine"}, {"wallet": "new"}, "made"),
    ],
)
async def test_a_change_of_destination_undoes_no_other_change(store, change, meanwhile, outcome):
    async def slow_node(destination):
        await store.save(merchant(**meanwhile))

    networks = {
        id: SimpleNamespace(id=id, name=id, x402_v1_name=None)
        for id in (NETWORK.id, OTHER_NETWORK.id)
    }
    verifier = SimpleNamespace(wallet=str, mint_target=lambda wallet: merchant().target)
    chains = Mock(verifiers=dict.fromkeys(networks, verifier), room=slow_node)
    changing = Merchants(
        Mock(networks=networks, changes=Changes()), store.database, chains, lambda: NOW
    ).change("mer_1", MerchantChange(**change), "operator")
    if outcome == "made":
        await changing
    else:
        with pytest.raises(ApiError, match="changed meanwhile"):
            await changing
    expected = merchant(**(change if outcome == "made" else meanwhile))
    assert await merchants.get(store.database, "mer_1") == expected
