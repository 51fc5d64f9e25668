"""A database restored from an older dump never pays twice, and the operator can go on."""

import asyncio
import shutil

import pytest

from tests.stack.audit.backups import dump, histories_read, restore
from tests.stack.audit.operating import account, closed_books, differences, tollway, unknown
from tests.support.channels import DEPOSIT, FUNDS, is_paid, open_channel, quoted
from tests.support.journaling import journaled
from tests.support.processes import killed
from tests.support.refunds import ask, refund
from tests.support.world import BASE, QUICK, SOLANA, STELLAR, open_world, until
from tollway.devnet.stack import SERVICES

# Each source network, and where its burns go.
ROUTES = {BASE: STELLAR, SOLANA: BASE, STELLAR: SOLANA}
SAVINGS = 2_000_000
BATCHING = {"threshold": "250000", "maxAgeSeconds": 86400}


@pytest.fixture(scope="module")
async def dumped(tmp_path_factory):
    settings = QUICK | {"networks": {network: {"treasuryWatchSeconds": 1} for network in ROUTES}}
    folder = tmp_path_factory.mktemp("restore")
    async with open_world(folder, networks=list(ROUTES), settings=settings) as world:
        # Another merchant's money, out of which a second payment could be made.
        saver = await world.seller(BASE, payout={"threshold": "99000000", "maxAgeSeconds": 86400})
        await each_network(lambda network: sale(world, saver, network, "accruing", SAVINGS))
        yield world


async def burners_have_tried(world):
    async def tried():
        return not await world.sql(
            "SELECT FROM payouts WHERE state = 'transferring' AND reason = ''"
        )

    await until(tried, "each open transfer to be made or held back")


async def sale(world, seller, network, status, millionths=100_000):
    amount = millionths * world.chains[network].network.units_per_millionth
    payment = await world.pay(seller, network, amount)
    await (payment.accrues() if status == "accruing" else payment.reaches(status))
    return payment


async def each_network(story):
    return dict(zip(ROUTES, await asyncio.gather(*map(story, ROUTES)), strict=True))


async def hash_of(payment, leg):
    return (await payment.status())[f"{leg}TxHash"]


class Story:
    """One network's sellers: each stands for one thing that a restore loses."""

    def __init__(self, world, network):
        self.world, self.network = world, network

    async def before_the_dump(self):
        world, here, there = self.world, self.network, ROUTES[self.network]
        self.near, self.far = await world.seller(here), await world.seller(there)
        self.pooled = await world.seller(there, payout=BATCHING)
        self.returned = await world.seller(here, payout=BATCHING)
        self.parted = await world.seller(here, payout=BATCHING)
        ordering = asyncio.create_task(sale(world, self.parted, here, "accruing", 200_000))
        self.transfer, self.twin, self.burn, self.member, _, self.refund = await asyncio.gather(
            sale(world, self.near, here, "transferring"),
            sale(world, self.near, here, "transferring"),
            sale(world, self.far, here, "burning"),
            sale(world, self.pooled, here, "accruing"),
            sale(world, self.pooled, here, "accruing"),
            sale(world, self.returned, here, "accruing", 77_000),
        )
        self.order = await ordering

    async def after_the_dump(self):
        world, here = self.world, self.network
        self.forgotten = await world.seller(here)
        assert (await self.refund.signal("refund"))[0] == 202
        part = await refund(self.order, self.order.amount // 4)
        await self.parted.pay_now()
        lost, *_ = await asyncio.gather(
            sale(world, self.forgotten, here, "settled", 55_000),
            self.order.reaches("settled"),
            sale(world, self.pooled, here, "settled"),
            self.refund.reaches("refunded"),
            *(payment.reaches("settled") for payment in (self.transfer, self.twin, self.burn)),
        )
        self.forgotten_tx = await hash_of(lost, "transfer")
        self.batch_tx = await hash_of(self.member, "burn")
        self.refund_tx = await hash_of(self.refund, "refund")
        self.part_tx = (await part.reaches("refunded"))["txHash"]
        self.rest_tx = await hash_of(self.order, "transfer")

    async def burn_that_is_never_minted(self):
        unminted = await sale(self.world, self.far, self.network, "minting", 33_000)
        self.unminted_tx, self.unminted = await hash_of(unminted, "burn"), await unminted.quote()

    async def balances(self):
        chain = self.world.chains[self.network]
        sellers = (self.near, self.far, self.pooled, self.returned, self.forgotten, self.parted)
        return [
            *[await seller.balance() for seller in sellers],
            await chain.balance(self.refund.payer),
            await chain.balance(self.order.payer),
            await chain.balance(chain.genesis.treasury),
        ]

    async def account_for_the_rest(self):
        world = self.world
        left = {each["txHash"]: each for each in await unknown(world, self.network)}
        assert left.keys() == {
            *(self.batch_tx, self.refund_tx, self.forgotten_tx, self.unminted_tx),
            *(self.part_tx, self.rest_tx),
        }
        assert self.order.id in left[self.part_tx]["partOf"]
        assert left[self.batch_tx]["merchants"] == [self.pooled.id]
        assert self.refund.id in left[self.refund_tx]["atRisk"]

        for tx_hash in (self.batch_tx, self.refund_tx, self.part_tx):
            result, why = await account(world, tx_hash, "--operator")
            assert (result, "paid twice" in why) == ("refused", True), why
        result, why = await account(world, self.refund_tx, "--refund", self.refund.id)
        assert (result, "settlements refund" in why) == ("refused", True), why
        result, why = await account(world, self.batch_tx, "--merchant", self.far.id)
        assert (result, "does not pay" in why) == ("refused", True), why

        result, why = await account(world, self.rest_tx, "--merchant", self.parted.id)
        assert (result, "makes a payout smaller" in why) == ("refused", True), why
        await accounted(world, self.part_tx, "--part-of", self.order.id)
        found = await accounted(world, self.rest_tx, "--merchant", self.parted.id)
        assert "1 known payments and 0 more" in found
        assert (await ask(self.order, {"amount": str(self.order.amount)}))[0] == 409

        await self.refund.signal("refund")
        await self.refund.reaches("refunding", "REFUND_PENDING")
        await accounted(world, self.refund_tx, "--refund", self.refund.id)
        assert "2 known" in await accounted(world, self.batch_tx, "--merchant", self.pooled.id)
        result, why = await account(world, self.unminted_tx, "--operator")
        assert (result, "nothing would mint it" in why) == ("refused", True), why
        await accounted(world, self.unminted_tx, "--merchant", self.far.id)
        await accounted(world, self.forgotten_tx, "--operator")


async def accounted(world, *words):
    result, detail = await account(world, *words)
    assert result == "accounted", detail
    return detail


async def nothing_is_open(world):
    async def closed():
        return not await world.sql(
            """SELECT id FROM payouts WHERE due_at IS NOT NULL UNION ALL
               SELECT id FROM settlements WHERE due_at IS NOT NULL
                   OR state = 'accruing' AND amount < $1""",
            SAVINGS,
        )

    await until(closed, "every saga to close")


async def test_a_restore_with_the_services_stopped(dumped, tmp_path):
    stories = {network: Story(dumped, network) for network in ROUTES}
    async with killed(dumped, "burner"):
        await each_network(lambda n: stories[n].before_the_dump())
        await dump(dumped, tmp_path / "dump")
    await each_network(lambda n: stories[n].after_the_dump())
    await dumped.stack.kill("minter-0", hold=True)
    await each_network(lambda n: stories[n].burn_that_is_never_minted())
    paid = await each_network(lambda n: stories[n].balances())

    async with killed(dumped, *SERVICES):
        await restore(dumped, tmp_path / "dump")
    await asyncio.gather(histories_read(dumped), burners_have_tried(dumped))

    assert await each_network(lambda n: stories[n].balances()) == paid
    halted = {d["network"] for d in await differences(dumped) if d["kind"] == "treasury_halted"}
    assert halted == set(ROUTES)
    for network, story in stories.items():
        reply = await (await dumped.sign(story.near, network)).settle()
        assert (reply["success"], reply["errorReason"]) == (False, "treasury_unavailable")

    _, plan = await tollway(dumped, "treasury", "account", "--auto", "--dry-run", "--json")
    assert plan["unknownCount"] == len(plan["items"])
    async with journaled(dumped, "treasury account"):
        status, done = await tollway(dumped, "treasury", "account", "--auto", "--json")
    assert (status, done["unknownCount"]) == (0, 6 * len(ROUTES)), done
    assert [i["result"] == "planned" for i in plan["items"]] == [
        i["result"] == "accounted" for i in done["items"]
    ]
    for story in stories.values():
        await story.account_for_the_rest()
    await nothing_is_open(dumped)

    for network, story in stories.items():
        paid[network][1] += story.unminted
        assert await story.balances() == paid[network], network
        [entry] = [e for e in await story.refund.journal() if e["event"] == "accounted"]
        assert entry["sender"].startswith("cli:")
    await closed_books(dumped)
    await each_network(lambda n: sale(dumped, stories[n].near, n, "settled"))


async def test_a_restore_under_running_services(dumped, tmp_path):
    sellers = await each_network(dumped.seller)
    served = await dumped.seller(BASE)
    async with killed(dumped, "burner"):
        payments = await each_network(lambda n: sale(dumped, sellers[n], n, "transferring"))
        # The dump has this one before its pull, and so without its claim.
        unclaimed = await dumped.sign(served, BASE)
        async with killed(dumped, "puller"):
            settling = asyncio.create_task(unclaimed.succeeds())
            await until(
                lambda: dumped.sql("SELECT FROM settlements WHERE merchant_id = $1", served.id)
            )
            await dump(dumped, tmp_path / "dump")
    await settling
    everything = [*payments.values(), unclaimed]
    await asyncio.gather(*(payment.reaches("settled") for payment in everything))
    served_tx = await hash_of(unclaimed, "transfer")

    await restore(dumped, tmp_path / "dump")
    await asyncio.gather(histories_read(dumped), burners_have_tried(dumped))
    for network, payment in payments.items():
        assert await payment.seller.balance() == await payment.quote(), network
        assert await unknown(dumped, network), network

    async def is_final():
        return await dumped.sql("SELECT FROM halts WHERE tx_hash = $1", served_tx) and (
            await dumped.sql("SELECT FROM settlements WHERE state = 'unclaimed'")
        )

    await until(is_final)
    assert (await tollway(dumped, "treasury", "account", "--auto", "--json"))[1][
        "unknownCount"
    ] == 1
    assert (await account(dumped, served_tx, "--operator"))[0] == "refused"
    result, why = await account(dumped, served_tx, "--merchant", served.id)
    assert (result, "--with-unclaimed" in why) == ("refused", True), why
    await accounted(dumped, served_tx, "--merchant", served.id, "--with-unclaimed")
    await nothing_is_open(dumped)

    for payment in everything:
        assert (await payment.status())["status"] == "settled"
        assert await payment.seller.balance() == await payment.quote()
    await closed_books(dumped)


async def test_a_result_that_outlives_the_restore_on_the_bus(dumped, tmp_path):
    async with killed(dumped, "burner"):
        payment = await sale(dumped, await dumped.seller(BASE), BASE, "transferring")
        await dump(dumped, tmp_path / "dump")
        await dumped.stack.kill("coordinator-0", hold=True)
    sql = """SELECT FROM proofs, settlements s
             WHERE s.id = $1 AND effect_key = payout_id || ':transfer'"""
    await until(lambda: dumped.sql(sql, payment.id))
    await dumped.stack.stop("burner-0")
    await restore(dumped, tmp_path / "dump")
    # With roles it would ignore the result, and the restore would be like any other.
    dumped.stack.reconfigure({"roles": {"enabled": False}})
    await dumped.stack.start("coordinator-0")
    dumped.stack.reconfigure({"roles": {"enabled": True}})
    await dumped.stack.start("burner-0")
    await payment.reaches("settled")

    [halt] = await until(lambda: unknown(dumped, BASE))
    assert [match["certain"] for match in halt["matches"]] == [True]
    assert (await account(dumped, halt["txHash"], "--operator", "--force"))[0] == "refused"
    await accounted(dumped, "--auto")
    await closed_books(dumped)
    assert await payment.seller.balance() == await payment.quote()
    # The halt comes before the check of the history ends, and the next test needs an open treasury.
    await histories_read(dumped)


async def withdrawn_in_the_ledger(world):
    _, ledger = await tollway(world, "ledger", "--json")
    return int(ledger["networks"][BASE]["accounts"]["withdrawn"])


async def test_a_restore_repeats_neither_a_withdrawal_nor_a_payout_as_a_refund(dumped, tmp_path):
    chain, seller = dumped.chains[BASE], await dumped.seller(BASE, payout=BATCHING)
    payment, wallet = (
        await sale(dumped, seller, BASE, "accruing", 61_000),
        await chain.new_wallet(),
    )
    await until(lambda: dumped.sql("SELECT FROM ledger WHERE reference = $1", payment.id))
    withdraw = ("treasury", "withdraw", "--network", BASE, "--to", wallet, "--amount", "all")
    booked_before = await withdrawn_in_the_ledger(dumped)
    await dump(dumped, tmp_path / "dump")
    status, why = await tollway(dumped, *withdraw)
    assert status == 0, why
    withdrawn = await until(lambda: chain.balance(wallet))
    await dumped.admin("POST", f"/merchants/{seller.id}/payouts")
    payout_tx = (await payment.reaches("settled"))["transferTxHash"]
    held = await chain.balance(payment.payer), await seller.balance()

    async with killed(dumped, *SERVICES):
        await restore(dumped, tmp_path / "dump")
        assert await tollway(dumped, *withdraw) == (1, f"the treasury on {BASE} is checking")
    await histories_read(dumped)
    assert (await payment.signal("refund"))[0] == 202
    await payment.reaches("refunding", "REFUND_PENDING")

    result, why = await account(dumped, payout_tx, "--merchant", seller.id)
    assert (result, "due a refund" in why) == ("refused", True), why
    await accounted(dumped, payout_tx, "--merchant", seller.id, "--with-unclaimed")
    [withdrawal] = await unknown(dumped, BASE)
    await accounted(dumped, withdrawal["txHash"], "--withdrawal")
    await payment.reaches("settled")
    await nothing_is_open(dumped)

    await closed_books(dumped)
    booked = await withdrawn_in_the_ledger(dumped) - booked_before
    assert booked == withdrawn == await chain.balance(wallet)
    assert (await chain.balance(payment.payer), await seller.balance()) == held


async def forget_messages(world):
    """A claim gets the same ids again, and for two minutes the bus would drop their commands."""
    await world.stack.kill("nats", hold=True)
    shutil.rmtree(world.stack.dir / "nats")
    await world.stack.start("nats")


async def test_a_restore_pays_no_channels_claim_twice(dumped, tmp_path):
    known = await (await open_channel(await dumped.seller(BASE))).funded()
    new = await open_channel(await dumped.seller(BASE))
    await dump(dumped, tmp_path / "dump")

    async def is_paid_out(channel, *claims):
        await channel.claims(sum(claims))
        await is_paid(channel.seller, await quoted(channel.seller, *claims))

    await asyncio.gather(is_paid_out(known, 60_000), is_paid_out(await new.funded(), 40_000))
    query = "SELECT merchant_id, departure->>'tx_hash' FROM payouts"
    await nothing_is_open(dumped)
    payout_txs = dict(await dumped.sql(query))

    async def both_are_unknown():
        return len(await unknown(dumped, BASE)) == 2

    async with killed(dumped, "puller"):
        async with killed(dumped, *set(SERVICES) - {"puller"}):
            await asyncio.gather(restore(dumped, tmp_path / "dump"), forget_messages(dumped))
        await until(both_are_unknown, "a halt for each payout")
        # Taken for a lost payment's now, it would be paid again once the claim is credited.
        result, why = await account(
            dumped, payout_txs[known.seller.id], "--merchant", known.seller.id
        )
        assert (result, "not credited yet" in why) == ("refused", True), why

    async def is_matched():
        _, done = await tollway(dumped, "treasury", "account", "--auto", "--json")
        return done["unknownCount"] == 1

    async def deposits():
        _, listed = await tollway(dumped, "deposits", "list", "--network", BASE, "--json")
        return [each for each in listed["items"] if each["amount"] == "40000"]

    await until(is_matched, "the known channel's payout to be matched")
    await until(deposits, "the new channel's claim to be a deposit")
    found = await accounted(dumped, payout_txs[new.seller.id], "--merchant", new.seller.id)
    assert "0 known payments" in found

    # Their sellers repeat the claims, and go on.
    await asyncio.gather(known.claims(60_000), new.claims(40_000))
    await asyncio.gather(is_paid_out(known, 60_000, 7_000), is_paid_out(new, 40_000, 9_000))
    await nothing_is_open(dumped)
    assert (await closed_books(dumped))[BASE]["unswept"] == "0"
    for channel, claims in ((known, (60_000, 7_000)), (new, (40_000, 9_000))):
        assert await channel.seller.balance() == await quoted(channel.seller, *claims)
        assert await channel.payers_balance() == FUNDS - DEPOSIT
