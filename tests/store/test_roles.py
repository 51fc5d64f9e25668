"""Logs in as each role. What it may do is written out here, apart from the table of grants."""

from contextlib import AsyncExitStack
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import asyncpg
import pytest
from msgspec.structs import replace

from tests.store.rows import (
    NETWORK,
    NOW,
    apply_signals,
    merchant,
    open_payout,
    payout,
    settlement,
    signing,
    states,
)
from tests.store.stores import SqlStore
from tests.support.installations import Installation
from tests.support.sagas import RULES
from tollway.chains.sender.attempts import End, Ending
from tollway.config.roles import Role
from tollway.gateway.settle.overdue import cancel_unsigned
from tollway.messages.calls import Proof
from tollway.messages.steps import Step
from tollway.operations.audit.report import DifferenceKind
from tollway.operations.audit.run import Auditor
from tollway.saga.engine import DecisionInputs
from tollway.saga.merchants import OwnPrices
from tollway.saga.records import Purpose, settlement_id
from tollway.saga.signals import SignalKind
from tollway.saga.table import State
from tollway.store import ledger, merchants, proofs, signals
from tollway.store.attestations import Polls
from tollway.store.database import MissingGrant, open_database

# The tables in which each role can insert, change or delete anything at all, besides `readings`.
WRITES = {
    "seller": """settlements signals journal replies_in_doubt challenge_answers payer_totals
        request_buckets daily_volumes listings ledger_marks wallet_changes webhook_endpoints
        webhook_changes webhook_deliveries refunds reserves
        channels channel_calls allowance_holds zero_charges deployed_kinds""",
    "admin": """merchants api_keys discoverable_merchants bars holds wallet_changes signals journal
        parked console_sessions console_submissions webhook_endpoints webhook_deliveries scoped_keys
        ledger_marks closed_months closed_month_merchants refunds reserves webhook_changes
        report_drafts report_draft_merchants""",
    "coordinator": """settlements payouts payout_members releases journal signals outbox parked
        replies_in_doubt unrecorded webhook_changes refunds reserves
        channel_claims daily_volumes advance_candidates advance_totals wakeups""",
    "puller": """attempts proofs gas_ledger parked webhook_changes authorizers channels
        channel_calls channel_claims channel_receivers waits watches wakeups""",
    "minter": "attempts proofs gas_ledger parked waits watches wakeups",
    "burner": """attempts proofs gas_ledger parked treasuries later_treasuries treasury_standings
        treasury_progress halts burn_terms holds screening_hits journal payouts signals
        movements waits watches wakeups""",
    "poller": "attestation_polls iris_budget bridge_rates parked",
    "recorder": """ledger unrecorded movements audited_postings audited_balances audit_schedule
        settlements attempts proofs treasuries later_treasuries journal outbox parked
        retention_cursor retention_postponed webhook_endpoints webhook_changes
        webhook_deliveries gas_keys coin_prices step_costs series series_progress
        channels channel_calls channel_receivers""",
}
# Each statement, and the only services that can run it.
ONLY = {
    "UPDATE merchants SET wallet = 'thief'": "admin",
    "UPDATE merchants SET prices = '{}'": "admin",
    "UPDATE step_costs SET pull = 0": "recorder",
    "INSERT INTO coin_prices (network, price) VALUES ('a', 1)": "recorder",
    "INSERT INTO coin_prices VALUES ('a', '2000-01-01', 1)": "",
    "UPDATE merchants SET target = '{}'": "admin",
    "UPDATE wallet_changes SET wallet = 'thief'": "admin",
    "DELETE FROM holds": "admin",
    "UPDATE holds SET reason = 'another'": "admin",
    "UPDATE holds SET subject = 'another'": "",
    "DELETE FROM bars": "admin",
    "UPDATE scoped_keys SET scopes = '{refund}'": "",
    "UPDATE halts SET accounted_at = now()": "",
    "DELETE FROM halts": "",
    "INSERT INTO ledger (kind) SELECT '' WHERE false": "recorder",
    "INSERT INTO payouts (id) SELECT '' WHERE false": "coordinator burner",
    "UPDATE payouts SET wallet = 'thief'": "",
    "UPDATE payouts SET amount = 1": "",
    "UPDATE settlements SET merchant_id = 'thief'": "",
    "UPDATE settlements SET amount = 1": "",
    "UPDATE settlements SET payment = '{}'": "",
    "UPDATE settlements SET pulled_at = now()": "coordinator",
    "UPDATE settlements SET advance_id = NULL": "coordinator",
    "UPDATE advance_totals SET outstanding = 0": "coordinator",
    "UPDATE advance_totals SET written_off = 0": "",
    "UPDATE channels SET merchant_id = 'thief'": "",
    "UPDATE channels SET config = '{}'": "",
    "UPDATE channels SET credited = 0": "puller",
    "UPDATE channel_receivers SET swept = claimed": "recorder",
    "DELETE FROM channel_claims": "",
    "DELETE FROM settlements": "",
    "DELETE FROM attempts": "",
    "DELETE FROM proofs": "",
    "UPDATE proofs SET amount = 1": "",
    "UPDATE treasuries SET address = 'thief'": "",
    "DELETE FROM signals": "coordinator",
    "SELECT secret FROM webhook_endpoints": "seller admin recorder",
    "SELECT FROM advance_totals, audited_balances, audited_postings, movements": (
        "admin coordinator burner recorder"
    ),
    "SELECT after FROM journal": "admin recorder",
    "SELECT mac FROM console_sessions": "admin",
    "SELECT secret FROM challenge_secret": "seller",
}
NO_ONE = (
    "UPDATE ledger SET amount = 1",
    "DELETE FROM ledger",
    "TRUNCATE holds",
    "DELETE FROM migrations",
    "CREATE TABLE own ()",
    "CREATE TEMPORARY TABLE attempts ()",
    "CREATE SCHEMA own",
    "CREATE FUNCTION own() RETURNS int LANGUAGE sql AS 'SELECT 1'",
    "ALTER TABLE settlements DISABLE TRIGGER intake_update",
    "SET session_replication_role = replica",
    "SELECT setval('journal_id_seq', 1)",
    "CREATE ROLE own",
)
REFUSED = (asyncpg.InsufficientPrivilegeError, asyncpg.CheckViolationError, asyncpg.RaiseError)


@pytest.fixture(scope="module")
async def hosted(postgres_url, tmp_path_factory):
    installation = await Installation.made(postgres_url, tmp_path_factory.mktemp("roles"))
    await installation.migrate()
    return installation


@pytest.fixture
async def stores(hosted):
    """An empty store with one merchant: as each role, and as the superuser in `root`."""
    async with AsyncExitStack() as exits:
        settings = replace(hosted.settings().database, url=hosted.as_superuser)
        root = await SqlStore.emptied(await exits.enter_async_context(open_database(settings, "")))
        await root.save(merchant())
        pools = {role: await exits.enter_async_context(hosted.service(role)) for role in Role}
        yield SimpleNamespace(root=root, **{role: SqlStore(pool) for role, pool in pools.items()})


async def can(connection, statement):
    await connection.execute("BEGIN")
    try:
        await connection.execute(statement)
    except REFUSED:
        return False
    finally:
        await connection.execute("ROLLBACK")
    return True


def new(number=1, **changes):
    """A settlement as the gateway makes it."""
    made = settlement(number, State.NEW, pulled_at=None)
    return replace(made, **{"id": settlement_id(made.payment)} | changes)


@pytest.mark.parametrize("role", WRITES)
async def test_each_role_writes_its_own_tables_and_no_other(hosted, stores, role):
    columns = await stores.root.database.fetch(
        """SELECT table_name, column_name FROM information_schema.columns
           WHERE table_schema = 'public' AND is_identity = 'NO' AND is_generated = 'NEVER'"""
    )
    tries = {(table, f"DELETE FROM {table} WHERE false") for table, _ in columns}
    for table, column in columns:
        tries.add(
            (table, f"INSERT INTO {table} ({column}) SELECT (NULL::{table}).{column} LIMIT 0")
        )
        tries.add((table, f"UPDATE {table} SET {column} = NULL WHERE false"))

    async with hosted.logged_in(role) as connection:
        written = {table for table, statement in tries if await can(connection, statement)}

    assert written == {*WRITES[role].split(), "readings"}


@pytest.mark.parametrize("role", WRITES)
async def test_what_moves_money_is_for_one_role_or_none(hosted, stores, role):
    async with hosted.logged_in(role) as connection:
        possible = {statement for statement in ONLY if await can(connection, statement)}
    assert possible == {statement for statement, roles in ONLY.items() if role in roles.split()}


@pytest.mark.parametrize("role", Role)
async def test_no_role_rewrites_the_ledger_changes_the_schema_or_becomes_another(hosted, role):
    others = [f"SET ROLE {hosted.name}_{other}" for other in (*Role, "owner") if other != role]
    async with hosted.logged_in(role) as connection:
        assert await connection.fetchval("SELECT session_user") == f"{hosted.name}_{role}"
        assert [sql for sql in (*NO_ONE, *others) if await can(connection, sql)] == []


async def test_the_roles_together_take_a_payment_to_the_ledger(stores):
    async with stores.admin.database.transaction() as connection:
        await merchants.get(connection, "mer_1", lock=True)
        await merchants.save(connection, merchant(wallet="new"))
    payment = new()
    assert await stores.seller.accept(payment)
    await stores.coordinator.database.execute("UPDATE settlements SET state = 'pulling'")
    assert await stores.puller.journal().append([signing(payment.id, Step.PULL)]) == {}
    tx_hash = f"{payment.id}-1"
    pulled = {f"{payment.id}:pull": Proof(tx_hash=tx_hash, event_id=tx_hash, amount=1000)}
    await stores.minter.journal().conclude([Ending(tx_hash, End.LANDED, cost=7)], pulled, NOW)
    await stores.coordinator.database.execute(
        "UPDATE settlements SET state = 'accruing', pulled_at = now(), pull_tx = $1", tx_hash
    )
    assert (await stores.seller.claim(payment.id, "caller")).claim == "caller"
    made = await open_payout(stores.coordinator)
    await stores.burner.book().open(SimpleNamespace(balance=0, cursor="", next_slot=0))
    transfer = signing(made.id, signer=NETWORK.treasury)
    assert await stores.burner.journal(treasury=True).append([transfer]) == {}
    await Polls(stores.poller.database, []).pause(1)

    assert await ledger.record(stores.recorder.database, [payment.id], 10) == {payment.id}
    assert await stores.operator.database.fetchval("SELECT max(amount) FROM ledger") == 1000
    assert await stores.recorder.database.fetchval("SELECT cost FROM gas_ledger") == 7


async def test_the_burner_opens_moves_and_no_other_payout(stores):
    move = payout(1, State.NEW, merchant_id=None, purpose=Purpose.MOVE, treasury="old")
    for change in ({"purpose": None}, {"treasury": None}, {"merchant_id": "mer_1"}):
        with pytest.raises(MissingGrant, match="no payout but a move"):
            await stores.burner.put(replace(move, **change))
    await stores.burner.put(move)
    assert await stores.root.get(move.id) == move


async def test_the_seller_cancels_gives_back_and_asks_for_a_refund(stores):
    seller, root = stores.seller, stores.root
    await root.put(settlement(1, State.PULLING), settlement(2, claim="a"), settlement(3, claim="b"))
    await cancel_unsigned(seller.sagas, ["stl_1"], DecisionInputs(now=NOW, rules=RULES))
    made = await open_payout(stores.coordinator)

    await seller.give_back("stl_2", "a", NOW)
    assert await signals.send(seller.database, "stl_3", SignalKind.REFUND, "mer_1", NOW) is None
    await apply_signals(stores.coordinator)

    ended = [State.PULL_CANCELLED, State.UNCLAIMED, State.REFUNDING, State.VOIDED]
    assert await states(root, "stl_1", "stl_2", "stl_3", made.id) == ended


@pytest.mark.parametrize(
    "changes",
    [
        {"state": State.ACCRUING},
        {"state": State.UNCLAIMED},
        {"state": State.REFUNDING},
        {"pulled_at": NOW},
        {"pull_tx": "0x1"},
        {"claim": "taken"},
        {"amount": 10**9},
        {"network": "eip155:2"},
        {"payout_fee": -(10**9)},
        {"merchant_id": "mer_2"},
        {"id": "pay_1"},
    ],
    ids=str,
)
async def test_the_seller_stores_no_payment_as_pulled_or_as_more_than_was_signed(stores, changes):
    with pytest.raises(asyncpg.CheckViolationError, match="only store a new payment"):
        await stores.seller.accept(new(**changes))


async def test_the_seller_stores_no_channels_claim(stores):
    payment = replace(new().payment, identity="channel:0xab:0:1000")
    for forged in (new(protocol="channel"), new(payment=payment, id=settlement_id(payment))):
        with pytest.raises(asyncpg.CheckViolationError, match="may not change that"):
            await stores.seller.accept(forged)


@pytest.mark.parametrize("old", [State.NEW, State.PULLING, State.PULL_FAILED, State.REFUNDED])
async def test_the_seller_moves_no_unpulled_or_refunded_payment_towards_money(stores, old):
    await stores.root.put(settlement(1, old))
    reached = set()
    async with stores.seller.database.connection() as connection:
        for state in set(State) - {old}:
            payout_id = "'pay_1'" if state is State.IN_PAYOUT else "NULL"
            change = f"UPDATE settlements SET state = '{state}', payout_id = {payout_id}"
            if await can(connection, change):
                reached.add(state)
    assert reached == ({State.PULL_CANCELLED} if old in (State.NEW, State.PULLING) else set())


LEAVE_PAYOUT = "UPDATE settlements SET state = 'unclaimed', payout_id = NULL, claim = NULL"
VOID = """INSERT INTO signals (saga_id, kind, sender, due_at)
          VALUES ('pay_1', 'void', 'a returned claim', now())"""


async def test_the_seller_cannot_have_a_payment_paid_twice(hosted, stores):
    root = stores.root
    await root.put(settlement(1, claim="a"))
    await open_payout(root)
    async with hosted.logged_in("seller") as seller:
        assert not await can(seller, LEAVE_PAYOUT), "its payout would still be signed"
        assert await can(seller, f"{VOID}; {LEAVE_PAYOUT}")

        await seller.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM attempts")
        assert await root.journal().append([signing()]) == {}
        with pytest.raises(asyncpg.CheckViolationError):
            await seller.execute(f"{VOID}; {LEAVE_PAYOUT}")
        await seller.execute("ROLLBACK")
        assert not await can(seller, f"{VOID}; {LEAVE_PAYOUT}"), "it is signed"


@pytest.mark.parametrize(
    ("kind", "saga_id", "sender"),
    [
        (SignalKind.RETRY, "stl_1", "mer_1"),
        (SignalKind.CANCEL, "pay_2", "mer_1"),
        (SignalKind.VOID, "pay_2", "a returned claim"),
        (SignalKind.REFUND, "stl_1", "admin"),
    ],
)
async def test_the_seller_sends_no_signal_of_an_operators(stores, kind, saga_id, sender):
    await stores.root.put(settlement(1), payout(2, merchant_id=None))
    with pytest.raises(asyncpg.CheckViolationError, match="may not send"):
        async with stores.seller.database.transaction() as connection:
            await signals.put(connection, [saga_id], kind, sender, NOW + timedelta(days=1))


async def test_the_seller_journals_under_no_operators_name(hosted):
    entry = """INSERT INTO journal (saga_id, at, event, attempt, detail, sender)
               VALUES ('mer_1', now(), 'released', 0, '', '{}')"""
    async with hosted.logged_in("seller") as seller:
        senders = ("mer_1", "admin", "cli:root", "mer_1\nadmin")
        assert [name for name in senders if await can(seller, entry.format(name))] == ["mer_1"]


async def test_self_registration_makes_no_key_for_a_merchant_that_exists(hosted, stores):
    async def register(id, *, is_new):
        async with stores.seller.database.transaction() as connection:
            if is_new:
                await merchants.add(connection, merchant(id=id))
            await merchants.get(connection, id, lock=True)
            await merchants.add_key(connection, id, f"key of {id}")

    await hosted.migrate(discovery={"selfRegistration": True})
    try:
        await register("mer_2", is_new=True)
        with pytest.raises(asyncpg.CheckViolationError, match="a new merchant"):
            await register("mer_1", is_new=False)
        with pytest.raises(asyncpg.CheckViolationError, match="in merchants"):
            await merchants.add(stores.seller.database, merchant(id="m", prices=OwnPrices(pull=0)))
    finally:
        await hosted.migrate()


async def test_a_temporary_table_cannot_stand_in_for_one_that_a_trigger_reads(hosted, stores):
    await stores.root.put(settlement(1, claim="a"))
    await open_payout(stores.root)
    await stores.root.journal().append([signing()])
    await stores.root.database.execute(f"GRANT TEMPORARY ON DATABASE {hosted.name} TO PUBLIC")
    try:
        async with hosted.logged_in("seller") as seller:
            await seller.execute("CREATE TEMPORARY TABLE attempts (LIKE attempts)")
            assert not await can(seller, f"{VOID}; {LEAVE_PAYOUT}")
    finally:
        await hosted.migrate()


@pytest.mark.parametrize(
    ("saga", "table", "closed"),
    [(payout(), "payouts", "voided"), (settlement(1, State.REFUNDING), "settlements", "refunded")],
    ids=["payout", "refund"],
)
async def test_the_recorder_trims_no_attempt_that_a_sender_still_judges(
    hosted, stores, saga, table, closed
):
    root, trim = stores.root, "UPDATE attempts SET body = ''"
    await root.put(saga)
    await root.journal().append([signing(saga.id, saga.step)])
    async with hosted.logged_in("recorder") as recorder:
        await root.database.execute(f"UPDATE {table} SET state = $1", closed)
        assert not await can(recorder, trim), "it can still land"
        await root.journal().conclude([Ending(f"{saga.id}-1", End.MISSED)], {}, NOW)
        assert await can(recorder, trim)
        await root.database.execute(f"UPDATE {table} SET state = $1", saga.state)
        assert not await can(recorder, trim), "its slot would void the next attempt"


async def test_the_recorders_audit_reports_a_lost_proof_that_the_operators_stores(hosted, stores):
    await stores.root.put(settlement(1, pull_tx="0xa"))
    await ledger.record(stores.recorder.database, ["stl_1"], 0)
    proof = Proof(tx_hash="0xa", event_id="0xa:0", amount=1000)
    chains = {NETWORK.id: SimpleNamespace(check=AsyncMock(), prove=AsyncMock(return_value=proof))}

    async def unproven(store):
        auditor = Auditor(hosted.settings(), store.database, chains, lambda: NOW)
        report = await auditor.run(whole=True)
        return [d for d in report.differences if d.kind is DifferenceKind.EFFECT_UNPROVEN]

    assert await unproven(stores.recorder)
    await unproven(stores.operator)
    assert await proofs.find(stores.root.database, ["stl_1:pull"]) == [proof]


async def test_the_seller_takes_no_number_that_an_operators_signal_would_get(hosted, stores):
    await stores.root.put(settlement(1))
    numbered = """INSERT INTO signals OVERRIDING SYSTEM VALUE
                  VALUES (1000000, 'stl_1', 'refund', 'mer_1', now())"""
    async with hosted.logged_in("seller") as seller:
        assert not await can(seller, numbered)
