"""The audit, the ledger and withdrawals. Each test leaves the books closed."""

import asyncio
import csv
import io
import re
from contextlib import asynccontextmanager
from datetime import timedelta

import asyncpg
import pytest
from eth_abi import encode
from eth_hash.auto import keccak

from tests.stack.audit.backups import approvals_landed, send_forgotten_bump
from tests.stack.audit.operating import account, closed_books, differences, tollway, unknown
from tests.support.processes import stopped
from tests.support.refunds import refund
from tests.support.world import ARBITRUM, BASE, QUICK, open_world, until
from tollway.config.load import load_settings
from tollway.devnet.evm.calls import call, transact
from tollway.operations.audit import run
from tollway.store import audits, ledger
from tollway.store.attempts import UNFOUNDED_REFUND
from tollway.store.database import open_database

# Where FiatToken keeps its balances.
BALANCES_SLOT = 9


@pytest.fixture(scope="module")
async def audited(tmp_path_factory):
    """Its scheduled audit runs beside every test."""
    settings = QUICK | {"audit": {"periodSeconds": 2}, "retries": {"transfer": {"attempts": 2}}}
    folder = tmp_path_factory.mktemp("books")
    async with open_world(folder, networks=[BASE, ARBITRUM], settings=settings) as world:
        await approvals_landed(world)
        await asyncio.gather(sale(world, BASE), sale(world, ARBITRUM))
        yield world


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(run, "ROWS_PER_SCAN", 7)
    monkeypatch.setattr(run, "REFERENCES_PER_BATCH", 5)
    monkeypatch.setattr(ledger, "ROWS_PER_SUM", 3)
    monkeypatch.setattr(ledger, "ROWS_PER_PAGE", 3)


async def sale(world, destination, **options):
    payment = await world.pay(await world.seller(destination), BASE, **options)
    await payment.reaches("settled")
    return payment


async def behind_the_trigger(world, sql):
    connection = await asyncpg.connect(world.stack.database)
    try:
        await connection.execute(f"SET session_replication_role = replica; {sql}")
    finally:
        await connection.close()


@asynccontextmanager
async def tampered(world, sql, table="ledger"):
    await behind_the_trigger(world, f"CREATE TABLE intact AS TABLE {table}; {sql}")
    try:
        yield
    finally:
        await behind_the_trigger(
            world,
            f"""DELETE FROM {table}; INSERT INTO {table} OVERRIDING SYSTEM VALUE TABLE intact;
                DROP TABLE intact""",
        )


async def send_usdc(world, sender, recipient, amount):
    chain = world.chains[BASE]
    await chain.rpc.call("anvil_impersonateAccount", [sender])
    await chain.rpc.call("anvil_setBalance", [sender, hex(10**20)])
    transfer = call(chain.network.usdc, "transfer(address,uint256)", recipient, amount)
    [receipt] = await transact(chain.rpc, transfer, sender=sender)
    return receipt["transactionHash"]


async def accounts(world):
    _, books = await tollway(world, "ledger", "--json")
    return {name: int(amount) for name, amount in books["networks"][BASE]["accounts"].items()}


async def metrics(world):
    async with world.http.get(f"{world.stack.ops['recorder-0']}/metrics") as response:
        return dict(re.findall(r"^(tollway_audit\S+) (\S+)$", await response.text(), re.MULTILINE))


async def test_traffic_and_a_lagging_recorder_make_no_difference(audited):
    chain = audited.chains[BASE]
    wallet = await chain.new_wallet()
    direct = await audited.seller(BASE, wallet)
    pooled = await audited.seller(ARBITRUM, payout={"threshold": "9000000", "maxAgeSeconds": 9999})

    async def refunded():
        payment = await audited.pay(pooled, BASE)
        await payment.signal("refund")
        await payment.reaches("refunded")

    async def recorded(seller, **options):
        await (await audited.pay(seller, BASE, **options)).reaches("recording", "RECORD_PENDING")

    await audited.stack.kill("recorder-0", hold=True)
    sellers = [await audited.seller(network) for network in (BASE, ARBITRUM) * 3]
    traffic = asyncio.gather(refunded(), recorded(direct, pay_to=wallet), *map(recorded, sellers))
    while not traffic.done():
        assert await differences(audited) == []
    await traffic
    _, report = await tollway(audited, "audit", "--json")
    assert (report["ok"], report["pending"] > 0) == (True, True)
    await audited.stack.start("recorder-0")

    books = (await closed_books(audited))[BASE]
    assert books["came"] == {"opening": "0", "pulled": "1000000", "unattributed": "0"}
    assert (books["went"]["refunded"], books["went"]["owed"]) == ("100000", "0")
    assert sum(map(int, books["went"].values())) == 1_000_000
    assert int(books["held"]) == await chain.balance(chain.genesis.treasury)


FEE = "id = (SELECT min(id) FROM ledger WHERE kind = 'fee')"
FORGED = """INSERT INTO ledger OVERRIDING SYSTEM VALUE
            SELECT {id}, at, {reference}, 'gift', network, merchant_id, source, destination, 5,
                   decimals FROM ledger WHERE {row}"""


@pytest.mark.parametrize(
    ("sql", "kind"),
    [
        (f"UPDATE ledger SET amount = amount + 1 WHERE {FEE}", "posting_altered"),
        (f"UPDATE ledger SET merchant_id = 'other' WHERE {FEE}", "posting_altered"),
        (f"UPDATE ledger SET destination = 'elsewhere' WHERE {FEE}", "posting_altered"),
        (f"UPDATE ledger SET at = at - interval '1 microsecond' WHERE {FEE}", "posting_altered"),
        (f"DELETE FROM ledger WHERE {FEE}", "posting_missing"),
        ("TRUNCATE ledger", "posting_missing"),
        (FORGED.format(id=-7, reference="reference", row=FEE), "posting_unexpected"),
        (FORGED.format(id=2**63 - 1, reference="reference", row=FEE), "posting_unexpected"),
    ],
)
async def test_a_row_that_an_audit_passed_cannot_be_changed_unseen(audited, sql, kind):
    await closed_books(audited)
    [(reference,)] = await audited.sql(f"SELECT reference FROM ledger WHERE {FEE}")
    async with tampered(audited, sql):
        assert (kind, reference) in {(d["kind"], d["subject"]) for d in await differences(audited)}
    assert await differences(audited) == []


async def test_a_row_without_a_saga_is_named_by_the_command_and_counted_by_the_metric(audited):
    gauge = f'tollway_audit_differences{{network="{BASE}"}}'

    async def shows(count):
        return (await metrics(audited)).get(gauge) == count

    async with tampered(audited, FORGED.format(id=10**9, reference="'stl_none'", row=FEE)):
        await until(lambda: shows("1.0"), "the scheduled audit to find it")
        status, text = await audited.cli("audit")
        assert (status, "posting_unexpected" in text, "stl_none" in text) == (1, True, True)
    await until(lambda: shows("0.0"))
    assert float((await metrics(audited))["tollway_audit_last_run_timestamp_seconds"]) > 0


@pytest.mark.parametrize(
    ("sql", "kind"),
    [
        ("DELETE FROM ledger WHERE reference = '{}'", "posting_missing"),
        ("UPDATE ledger SET amount = 1 WHERE reference = '{}'", "posting_altered"),
    ],
)
async def test_a_row_cannot_be_changed_before_any_audit_sees_it(audited, sql, kind):
    await closed_books(audited)
    await audited.sql("UPDATE audit_schedule SET claimed_at = 'infinity'")
    payment = await sale(audited, BASE)
    async with tampered(audited, sql.format(payment.id)):
        assert (kind, payment.id) in {(d["kind"], d["subject"]) for d in await differences(audited)}
    await audited.sql("UPDATE audit_schedule SET claimed_at = NULL")
    await closed_books(audited)


async def test_one_of_many_recorders_takes_a_turn(audited):
    settings, hour = load_settings(audited.stack.config_file, {}), timedelta(hours=1)
    await audited.stack.kill("recorder-0", hold=True)
    await audited.sql("UPDATE audit_schedule SET claimed_at = now() - interval '61 minutes'")
    async with open_database(settings.database, "test") as database:
        turns = await asyncio.gather(*(audits.claim_turn(database, hour, hour) for _ in range(6)))
    await audited.stack.start("recorder-0")
    assert turns.count(None) == 5


async def test_a_mint_that_the_chain_does_not_bear_out_is_named(audited):
    await closed_books(audited)
    sql = """UPDATE proofs SET audited = false, event_id = event_id || 'x'
             WHERE tx_hash = (SELECT min(tx_hash) FROM proofs WHERE effect_key LIKE '%:mint')"""
    async with tampered(audited, sql, "proofs"):
        [found] = await differences(audited)
        assert (found["kind"], found["network"]) == ("effect_unproven", ARBITRUM)


async def test_a_treasury_whose_storage_was_changed_is_short(audited):
    chain = audited.chains[BASE]
    treasury = chain.genesis.treasury
    slot = "0x" + keccak(encode(["address", "uint256"], [treasury, BALANCES_SLOT])).hex()
    balance = await chain.balance(treasury)

    async def set_balance(amount):
        await chain.rpc.call("anvil_setStorageAt", [chain.network.usdc, slot, f"0x{amount:064x}"])
        await chain.rpc.call("evm_mine")

    await set_balance(balance - 1)
    status, report = await audited.cli("audit", "--json")
    await set_balance(balance)

    [found] = report["differences"]
    assert (status, found["kind"], found["network"]) == (1, "treasury_short", BASE)
    assert found["detail"].endswith("-1")
    await closed_books(audited)


async def test_a_chain_that_cannot_be_read_fails_the_audit(audited):
    await audited.stack.stop(ARBITRUM.replace(":", "-"))
    found = await differences(audited)
    await audited.stack.start(ARBITRUM.replace(":", "-"))
    assert [(d["kind"], d["network"]) for d in found] == [("chain_unreadable", ARBITRUM)]


async def test_the_database_refuses_to_change_or_unbalance_the_ledger(audited):
    for table, column in (("ledger", "amount"), ("gas_ledger", "cost")):
        for sql in (
            f"UPDATE {table} SET {column} = 1",
            f"DELETE FROM {table}",
            f"TRUNCATE {table}",
        ):
            with pytest.raises(asyncpg.RaiseError, match="append-only"):
                await audited.sql(sql)
    insert = """INSERT INTO ledger (reference, kind, network, source, destination, amount, decimals)
                VALUES ('r', 'k', 'n', $1, $2, $3, 6)"""
    for row in (("owed", None, 1), (None, "fees", 1), ("owed", "owed", 1), ("owed", "fees", -1)):
        with pytest.raises(asyncpg.IntegrityConstraintViolationError):
            await audited.sql(insert, *row)


async def test_the_gas_in_the_ledger_is_what_the_chain_charged(audited):
    rpc = audited.chains[ARBITRUM].rpc
    charged = 0
    for (tx_hash,) in await audited.sql("SELECT tx_hash FROM proofs WHERE network = $1", ARBITRUM):
        receipt = await rpc.call("eth_getTransactionReceipt", [tx_hash])
        charged += int(receipt["gasUsed"], 16) * int(receipt["effectiveGasPrice"], 16)

    _, books = await tollway(audited, "ledger", "--json")
    spent = books["networks"][ARBITRUM]["gasSpent"]
    assert int(spent["mint"]) + int(spent["upkeep"]) == int(spent["total"]) == charged
    _, rows = await tollway(audited, "ledger", "export", "--gas", "--network", ARBITRUM, "--json")
    assert sum(int(row["cost"]) for row in rows) == charged > 0
    async with tampered(audited, "UPDATE gas_ledger SET cost = -10e30", "gas_ledger"):
        assert {d["kind"] for d in await differences(audited)} == {"gas_misbooked"}


async def test_an_export_holds_each_posting_of_its_period_once(audited):
    stored = await audited.sql("SELECT id, at FROM ledger ORDER BY at, id")
    middle = stored[len(stored) // 2]["at"].isoformat()
    _, early = await tollway(audited, "ledger", "export", "--until", middle)
    _, late = await tollway(audited, "ledger", "export", "--since", middle, "--json")

    rows = [*csv.DictReader(io.StringIO(early)), *late]
    assert [int(row["id"]) for row in rows] == [row["id"] for row in stored]
    assert await tollway(audited, "ledger", "export", "--until", "2001-01-01", "--json") == (0, [])
    status, why = await tollway(audited, "ledger", "export", "--since", middle, "--until", middle)
    assert (status, "--since" in why) == (1, True)
    async with tampered(audited, "UPDATE ledger SET merchant_id = '=1+1'"):
        _, text = await tollway(audited, "ledger", "export")
    assert {row["merchantId"] for row in csv.DictReader(io.StringIO(text))} == {"'=1+1"}


async def test_a_withdrawal_that_cannot_land_is_cancelled_and_frees_its_fees(audited):
    chain = audited.chains[BASE]
    wallet = await chain.new_wallet()
    words = ("treasury", "withdraw", "--network", BASE, "--to", wallet, "--amount", "all")
    await audited.stack.stop("burner-0")
    assert (await tollway(audited, *words))[0] == 0
    await transact(chain.rpc, call(chain.network.usdc, "blacklist(address)", wallet))
    await audited.stack.start("burner-0")
    query = "SELECT id FROM payouts WHERE wallet = $1 AND state = $2"
    [[id]] = await until(lambda: audited.sql(query, wallet, "transfer_pending"))

    assert (await tollway(audited, "settlements", "cancel", id))[0] == 0

    await until(lambda: audited.sql(query, wallet, "voided"))
    await transact(chain.rpc, call(chain.network.usdc, "unBlacklist(address)", wallet))
    assert "less 0 withdrawn" in (await tollway(audited, *words[:-1], str(10**12)))[1]
    assert await chain.balance(wallet) == 0


async def test_fees_are_withdrawn_once_and_never_beyond_what_was_earned(audited):
    chain = audited.chains[BASE]
    earned, wallet = (await accounts(audited))["fees"], await chain.new_wallet()
    words = ("treasury", "withdraw", "--network", BASE, "--to", wallet, "--amount")

    status, why = await tollway(audited, *words, str(earned + 1))
    assert (status, f"{earned} can be withdrawn" in why) == (1, True)
    racers = await asyncio.gather(*(audited.cli(*words, str(earned - n)) for n in (1, 2)))
    assert sorted(status for status, _ in racers) == [0, 1], racers
    assert (await tollway(audited, *words, "all"))[0] == 0

    async def arrived():
        return (await accounts(audited))["withdrawn"] == earned

    await until(arrived)
    assert await chain.balance(wallet) == earned
    assert (await tollway(audited, *words, "1"))[0] == 1
    await closed_books(audited)


async def test_a_deposit_is_unattributed_until_a_payment_is_credited_with_it(audited):
    chain, seller = audited.chains[BASE], await audited.seller(BASE)
    payment = await audited.sign(seller, BASE, 40_000)
    payload = payment.body["paymentPayload"]["payload"]
    signed = payload["authorization"]
    pull = call(
        chain.network.usdc,
        "transferWithAuthorization(address,address,uint256,uint256,uint256,bytes32,bytes)",
        *(signed["from"], signed["to"]),
        *(int(signed[name]) for name in ("value", "validAfter", "validBefore")),
        *(bytes.fromhex(text[2:]) for text in (signed["nonce"], payload["signature"])),
    )
    await transact(chain.rpc, pull)

    async def unattributed(amount):
        return (await closed_books(audited))[BASE]["came"]["unattributed"] == amount

    await until(lambda: unattributed("40000"))
    await (await payment.succeeds()).reaches("settled")
    await until(lambda: unattributed("0"))
    assert (await accounts(audited))["unattributed"] == 0


async def test_a_fee_bump_that_the_journal_lost_ends_the_attempt_in_its_slot(audited):
    chain = audited.chains[BASE]
    treasury = chain.genesis.treasury
    seller = await audited.seller(BASE, payout={"threshold": "9000000", "maxAgeSeconds": 9999})
    payment = await audited.pay(seller, BASE)
    await payment.accrues()
    await chain.rpc.call("evm_setIntervalMining", [0])
    await audited.admin("POST", f"/merchants/{seller.id}/payouts")
    live = "SELECT slot FROM attempts WHERE service = 'burner' AND ending IS NULL"
    (nonce,), *_ = await until(lambda: audited.sql(live))
    amount = await payment.quote()
    await chain.rpc.call("anvil_setBalance", [treasury, hex(10**20)])
    fees = {"gas": hex(10**5), "gasPrice": hex(10**13)}
    tx_hash = await send_forgotten_bump(chain, nonce, seller.wallet, amount, **fees)
    await chain.rpc.call("evm_setIntervalMining", [1])

    [halt] = await until(lambda: unknown(audited, BASE))
    [match] = halt["matches"]
    assert (await account(audited, tx_hash, "--operator"))[0] == "refused"
    assert (await account(audited, tx_hash, "--payout", match["id"]))[0] == "accounted"

    assert (await payment.reaches("settled"))["transferTxHash"] == tx_hash
    assert (await seller.balance(), await audited.sql(live)) == (amount, [])
    await closed_books(audited)


async def test_a_transfer_behind_the_journals_back_halts_until_it_is_made_good(audited):
    chain = audited.chains[BASE]
    treasury, wallet = chain.genesis.treasury, await chain.new_wallet()
    pooled = await audited.seller(BASE, payout={"threshold": "9000000", "maxAgeSeconds": 9999})
    owed = await audited.pay(pooled, BASE)
    await owed.accrues()
    own = (await accounts(audited))["fees"]

    await chain.rpc.call("evm_setIntervalMining", [0])
    tx_hash = await send_usdc(audited, treasury, wallet, own + 500)
    found = await differences(audited)
    await chain.rpc.call("evm_setIntervalMining", [1])
    assert [(d["kind"], d["subject"]) for d in found] == [("outflow_unexplained", tx_hash)]

    [halt] = await until(lambda: unknown(audited, BASE))
    assert (halt["amount"], halt["recipient"], halt["matches"]) == (str(own + 500), wallet, [])
    assert "treasury_halted" in {d["kind"] for d in await differences(audited)}
    assert (await account(audited, tx_hash, "--operator"))[0] == "refused"
    await audited.stack.kill("recorder-0", hold=True)
    assert (await account(audited, tx_hash.upper(), "--operator", "--force"))[0] == "accounted"
    async with tampered(audited, f"DELETE FROM ledger WHERE tx_hash = '{tx_hash}'"):
        assert [d["kind"] for d in await differences(audited)] == ["posting_missing"]
    await audited.stack.start("recorder-0")
    [found] = await differences(audited)
    assert (found["kind"], found["detail"].split()[0]) == ("treasury_short", "500")

    await send_usdc(audited, owed.payer, treasury, 500)

    async def made_good():
        return not await differences(audited)

    await until(made_good)
    words = ("treasury", "withdraw", "--network", BASE, "--to", wallet, "--amount", "all")
    assert (await tollway(audited, *words))[0] == 1
    # The lane has moved past the stranger's nonce.
    await sale(audited, BASE)


async def test_a_refund_past_its_payment_is_not_signed_and_a_false_reserve_is_found(audited):
    seller = await audited.seller(BASE)
    await seller.api("PUT", f"/reserves/{BASE}", {"target": "300000"})
    payment, _ = await asyncio.gather(audited.pay(seller, BASE), audited.pay(seller, BASE, 300_000))
    spent = await audited.chains[BASE].balance(payment.payer)

    async def kinds():
        return {(each["kind"], each["subject"]) for each in await differences(audited)}

    async with stopped(audited, "burner-0"):
        part = await refund(payment, payment.amount)
        await part.reaches("refunding")
        # As a faulty coordinator might: one unit more than was paid, in request and transfer alike.
        one_more = "UPDATE refunds SET amount = amount + {0} WHERE id = '{1}'; UPDATE payouts SET "
        one_more += "amount = amount + {0}, from_reserve = from_reserve + {0} WHERE id = '{1}'"
        await behind_the_trigger(audited, one_more.format(1, part.id))
    assert ("reserve_misstated", seller.id) in await kinds()

    async def is_refused():
        return UNFOUNDED_REFUND in (await part.view()).get("detail", "")

    await until(is_refused, "the burner's refusal")
    assert await audited.chains[BASE].balance(payment.payer) == spent
    async with stopped(audited, "burner-0"):
        await behind_the_trigger(audited, one_more.format(-1, part.id))
    await part.reaches("refunded")
    await closed_books(audited)

    async with tampered(audited, "UPDATE refunds SET amount = amount - 1", "refunds"):
        await audited.sql("UPDATE proofs SET audited = false WHERE effect_key LIKE 'ref%'")
        assert await kinds() == {("refund_unfounded", part.id)}
    await closed_books(audited)
