"""An EVM treasury pays once, whatever its database forgets and whatever its journal believes."""

import pytest

from tests.stack.audit.backups import approvals_landed, dump, histories_read, restore
from tests.stack.audit.operating import account, closed_books, tollway, unknown
from tests.support import evm_rules
from tests.support.journaling import journaled_command
from tests.support.processes import killed
from tests.support.rpc_proxy import answering, error, result
from tests.support.world import BASE, QUICK, holds, open_world, until

BATCHING = {"threshold": "9000000000", "maxAgeSeconds": 86400}
THOUSAND = 1_000_000_000
TRANSFER = bytes.fromhex("a9059cbb")
NO_RECEIPTS = answering("eth_getTransactionReceipt", result(None))


@pytest.fixture(scope="module")
async def base(tmp_path_factory):
    settings = QUICK | {"networks": {BASE: {"treasuryWatchSeconds": 1, "resendSeconds": 2}}}
    folder = tmp_path_factory.mktemp("once")
    async with open_world(folder, networks=[BASE], settings=settings, proxied=True) as world:
        await approvals_landed(world)
        # Another merchant's money, out of which a second payment could be made.
        await owed(world, 3 * THOUSAND)
        yield world


@pytest.fixture(autouse=True)
def honest_again(base):
    yield
    base.proxies[BASE].reset()


async def owed(world, amount=THOUSAND):
    """A payment that is final, and waits in the treasury for "pay now"."""
    payment = await world.pay(await world.seller(BASE, payout=BATCHING), BASE, amount)
    return await payment.accrues()


async def transfer_of(payment):
    """The journal's row of its payout's first attempt, once there is one."""
    sql = """SELECT a.* FROM attempts a, settlements s
             WHERE s.id = $1 AND effect_key = payout_id || ':transfer' AND number = 1"""
    [row] = await until(lambda: payment.world.sql(sql, payment.id))
    return row


def sends_to(call, payment):
    if call["method"] != evm_rules.SEND:
        return False
    data = evm_rules.sent_in(call).data
    return data[:4] == TRANSFER and data[16:36].hex() == payment.seller.wallet[2:].lower()


async def settles_once(world, *payments):
    """Lifts any halt as the runbook says."""

    async def settled():
        if await unknown(world, BASE):
            await tollway(world, "treasury", "account", "--auto", "--json")
        return {(await payment.status())["status"] for payment in payments} == {"settled"}

    async def balances():
        return [await payment.seller.balance() for payment in payments]

    await until(settled, "the payouts")
    assert await balances() == (due := [await payment.quote() for payment in payments])
    # One more payout uses the nonce under which a forgotten transaction could still wait.
    extra = await world.sign(await world.seller(BASE), BASE)

    async def is_welcome():
        return (await extra.verify())["isValid"]

    await until(is_welcome, "the gateway to see that the halt is lifted")
    await (await extra.succeeds()).reaches("settled")
    assert await balances() == due


@pytest.mark.parametrize("survivor", ["is replaced", "lands"])
async def test_a_forgotten_payout_behind_a_nonce_gap_is_paid_once(base, tmp_path, survivor):
    proxy, queued, replaced = base.proxies[BASE], [], []
    first, second = await owed(base), await owed(base)
    await dump(base, tmp_path / "dump")

    async def drops_the_first(call, forward):
        if sends_to(call, first):
            return result("0x" + "00" * 32)
        reply = await forward(call)
        if sends_to(call, second):
            queued.append(call)
        return reply

    async def is_queued():
        return queued

    async def keeps_the_second(call, forward):
        sent = call["method"] == evm_rules.SEND and evm_rules.sent_in(call)
        if sent and sent[:2] == evm_rules.sent_in(queued[0])[:2]:
            return error("replacement transaction underpriced")
        return await forward(call)

    async def replaces_the_second_first(call, forward):
        """The forgotten transaction could be mined the moment that the gap is filled."""
        if replaced or call["method"] != evm_rules.SEND:
            return await forward(call)
        sent, forgotten = evm_rules.sent_in(call), evm_rules.sent_in(queued[0])
        if sent[:2] == (forgotten.sender, forgotten.nonce - 1):
            return result("0x" + "00" * 32)
        reply = await forward(call)
        if sent[:2] == forgotten[:2] and "result" in reply:
            replaced.append(call)
        return reply

    proxy.rules.append(drops_the_first)
    await first.seller.pay_now()
    await transfer_of(first)
    await second.seller.pay_now()
    await until(is_queued)
    lost = (await transfer_of(second))["tx_hash"]
    async with killed(base, "burner", "coordinator"):
        await restore(base, tmp_path / "dump")
        proxy.rules = [keeps_the_second] if survivor == "lands" else [replaces_the_second_first]
        if survivor == "is replaced":
            # The fence bids more than the forgotten transaction did.
            proxy.rules.append(answering("eth_maxPriorityFeePerGas", result(hex(50 * 10**9))))
    await second.seller.pay_now()

    await settles_once(base, second)
    assert ((await second.status())["transferTxHash"] == lost) == (survivor == "lands")
    await first.seller.pay_now()
    await settles_once(base, first)
    await closed_books(base)


async def test_a_restart_costs_one_window_of_empty_transactions(base):
    chain, payment = base.chains[BASE], await owed(base, 5000)
    window = base.stack.config["networks"][BASE]["treasuryWindow"]

    async def nonces():
        count = await chain.rpc.call("eth_getTransactionCount", [chain.genesis.treasury, "latest"])
        return int(count, 16)

    before = await nonces()
    await base.stack.kill("postgres")
    await base.stack.start("postgres")
    await histories_read(base)
    assert await nonces() == before + window

    await until(lambda: base.sql("SELECT FROM merchants"))
    await payment.seller.pay_now()
    await payment.reaches("settled")
    assert await payment.seller.balance() == await payment.quote()
    await closed_books(base)


def dry_runs_a_transfer(call):
    return TRANSFER.hex() in str(call["params"])


async def halted_on_a_void_transfer(world):
    """A payment whose transfer has landed, though the journal calls it void."""
    proxy, payment = world.proxies[BASE], await owed(world)
    sending = proxy.withhold(evm_rules.SEND, reply=True, when=lambda c: sends_to(c, payment))
    await payment.seller.pay_now()
    await sending.reached()
    async with killed(world, "burner"):
        tx_hash = (await transfer_of(payment))["tx_hash"]
        await world.sql("UPDATE attempts SET ending = 'void' WHERE tx_hash = $1", tx_hash)
        # Nothing may be signed in its place before the guard has read the block.
        proxy.drop("eth_call", times=10**6, when=dry_runs_a_transfer)

    await until(lambda: world.sql("SELECT FROM halts WHERE tx_hash = $1", tx_hash), "a halt")
    proxy.reset()
    return payment


async def test_a_landed_transaction_that_the_journal_calls_void_halts_the_treasury(base):
    payment = await halted_on_a_void_transfer(base)
    assert (await account(base, "--auto"))[0] == "accounted"
    await settles_once(base, payment)
    await closed_books(base)


async def test_a_transfer_drafted_before_the_operator_accounts_for_it_is_not_sent(base):
    payment = await halted_on_a_void_transfer(base)
    dry_run = base.proxies[BASE].withhold("eth_call", reply=True, when=dry_runs_a_transfer)
    await holds(lambda: dry_run.call, "the burner to draft the transfer again")
    assert (await account(base, "--auto"))[0] == "accounted"
    dry_run.release()
    await settles_once(base, payment)
    await closed_books(base)


async def test_without_a_receipt_money_waits_and_no_operator_can_void_what_landed(base):
    payment = await owed(base)
    with base.proxies[BASE].using(NO_RECEIPTS):
        await payment.seller.pay_now()

        async def doubted():
            _, listed = await tollway(base, "attempts", "list", "--json")
            return [each for each in listed["items"] if each["seenFinal"]]

        async def says_why():
            return "is in doubt" in str(await payment.journal())

        [doubt] = await until(doubted)
        await until(says_why)
        status, why = await tollway(base, "attempts", "void", doubt["txHash"], "--reason", "gone")
        assert (status, "is in a block" in why) == (1, True), why

    await settles_once(base, payment)
    assert (await tollway(base, "attempts", "list", "--json"))[1] == {"items": []}


async def test_an_operator_can_void_an_attempt_in_doubt_and_it_is_paid_once(base):
    """The nonce goes to another transaction of the treasury, which the guard cannot read yet."""
    proxy, chain, payment = base.proxies[BASE], base.chains[BASE], await owed(base)
    proxy.drop(evm_rules.SEND, times=10**6, when=lambda call: sends_to(call, payment))
    proxy.rules.append(answering("eth_getLogs", error("the node is busy")))
    await payment.seller.pay_now()
    tx_hash = (await transfer_of(payment))["tx_hash"]
    status, why = await tollway(base, "attempts", "void", tx_hash, "--reason", "it is slow")
    assert (status, "is not in doubt" in why) == (1, True), why
    treasury = chain.genesis.treasury
    await chain.rpc.call("anvil_impersonateAccount", [treasury])
    await chain.rpc.call("eth_sendTransaction", [{"from": treasury, "to": treasury}])
    await until(lambda: base.sql("SELECT FROM attempts WHERE doubt IS NOT NULL AND ending IS NULL"))

    await journaled_command(base, "attempts void", tx_hash[2:].upper(), "--reason", "looked")
    proxy.reset()
    await until(lambda: unknown(base, BASE), "the guard to halt on the other transaction")

    await settles_once(base, payment)
    [entry] = [each for each in await payment.journal() if each["event"] == "declared_void"]
    assert (entry["detail"], entry["sender"][:4]) == ("looked", "cli:")
