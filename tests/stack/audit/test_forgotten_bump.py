"""A replaced treasury still reprices what it has signed, and a restore can forget that."""

from tests.stack.audit.backups import approvals_landed, send_forgotten_bump
from tests.stack.audit.operating import account, closed_books, tollway, unknown
from tests.stack.faults.families.chains import keeping_sends
from tests.support.books import Books, signed
from tests.support.world import BASE, QUICK, open_world, until


async def test_the_successor_does_not_repeat_a_payout_whose_bump_the_journal_lost(tmp_path):
    settings = QUICK | {"networks": {BASE: {"treasuryWatchSeconds": 1, "resendSeconds": 2}}}
    options = {"networks": [BASE], "proxied": True, "spare_treasuries": 1}
    async with open_world(tmp_path, settings=settings, **options) as world:
        books, chain = Books(world), world.chains[BASE]
        new = chain.genesis.spare_treasuries[0].address
        await approvals_landed(world)
        payment = await books.accrued(BASE, BASE)
        amount, seller = await payment.quote(), payment.seller
        # Another merchant's money, out of which a second payment could be made.
        await books.accrued(BASE, BASE, amount=5 * payment.amount)
        await until(lambda: world.sql("SELECT FROM later_treasuries WHERE ready_at IS NOT NULL"))

        with keeping_sends(world.proxies[BASE]):
            await books.release(payment)
            first = await signed(payment, "transfer")
            words = ("--network", BASE, "--to", new, "--overlap-seconds", "0")
            assert (await tollway(world, "treasury", "replace", *words))[0] == 0
            bump_hash = await send_forgotten_bump(chain, first["slot"], seller.wallet, amount)
            await until(lambda: unknown(world, BASE), "the halt on the bump")
        in_doubt = "SELECT FROM attempts WHERE tx_hash = $1 AND doubt IS NOT NULL"
        await until(lambda: world.sql(in_doubt, first["tx_hash"]))

        # It is true that no explorer shows this hash.
        status, why = await tollway(world, "attempts", "void", first["tx_hash"], "--reason", "gone")
        assert (status, bump_hash in why) == (1, True), why

        assert (await account(world, "--auto"))[0] == "accounted"
        assert (await payment.reaches("settled"))["transferTxHash"] == bump_hash
        await closed_books(world)
        assert await seller.balance() == amount
