"""Judges stories by what the chains hold when they are over."""

import asyncio
from base64 import b64decode
from collections import Counter
from contextlib import asynccontextmanager, suppress

from tests.support.world import until
from tollway.chains.cctp import Message

# Nothing is paid to such a merchant before `release`.
HELD = {"payout": {"threshold": str(10**15), "maxAgeSeconds": 86_400}}
ENDS = ("settled", "refunded", "PULL_FAILED", "PULL_CANCELLED", "PULL_REVERSED")
# Left in each treasury, so that a second payout would not fail merely for lack of funds.
FLOAT_MILLIONTHS = 100_000_000


class Books:
    """Each payment has a seller of its own."""

    def __init__(self, world):
        self.world = world
        self.payments = []
        self._calls = {}

    async def sign(self, source, destination, amount=None, *, held=False, wallet=None, **options):
        seller = await self.world.seller(destination, wallet, **(HELD if held else {}))
        self.payments.append(payment := await self.world.sign(seller, source, amount, **options))
        return payment

    async def pay(self, source, destination, amount=None, **options):
        return await (await self.sign(source, destination, amount, **options)).succeeds()

    async def accrued(self, source, destination, **options):
        """A payment that is final and waits in the treasury for `release`."""
        payment = await self.pay(source, destination, held=True, **options)
        return await payment.accrues()

    async def release(self, *payments):
        """Returns once each is in a payout."""
        for payment in payments:
            await payment.seller.pay_now()
        for payment in payments:
            await until(lambda payment=payment: payout_id(payment), "a payout")

    async def accepted(self, payment):
        """Returns once it is stored, with its seller still waiting for the answer."""
        call = self._calls[payment.seller.id] = asyncio.create_task(payment.succeeds())

        async def stored():
            query = "SELECT id FROM settlements WHERE merchant_id = $1"
            rows = await self.world.sql(query, payment.seller.id)
            return rows or (call.done() and call.result() and None)

        [(payment.id,)] = await until(stored, "the settlement")
        return payment

    async def answered(self, payment):
        await self._calls.pop(payment.seller.id)

    async def hang_up(self, payment):
        call = self._calls.pop(payment.seller.id)
        call.cancel()
        with suppress(asyncio.CancelledError):
            await call

    async def balances(self):
        accounts = [
            (network, address)
            for network, chain in self.world.chains.items()
            for address in (
                chain.genesis.treasury,
                *map(chain.local.address_of, chain.genesis.buyer_keys),
            )
        ]
        amounts = await asyncio.gather(*(self.world.chains[n].balance(a) for n, a in accounts))
        return Counter(dict(zip(accounts, amounts, strict=True)))

    async def close(self, opening):
        """A payment either reached its seller, less the fees, or cost its payer nothing."""
        await asyncio.gather(*self._calls.values())
        ends = [await payment.reaches(*ENDS) for payment in self.payments]
        await nothing_can_land(self.world)
        expected = opening.copy()
        for payment, end in zip(self.payments, ends, strict=True):
            seller, network = payment.seller, payment.network
            owed = 0
            if end["status"] == "settled":
                quote = await self.world.quote(network, seller.network, payment.amount)
                # What Circle does not take of a fast transfer's allowance goes to the seller.
                allowance = int(quote["bridgeFee"])
                owed = int(quote["sellerReceives"]) + allowance - await circles_fee(payment)
                expected[network, payment.payer] -= payment.amount
                treasury = self.world.chains[network].genesis.treasury
                expected[network, treasury] += int(quote["totalDeduction"]) - allowance
            held = await seller.balance()
            assert held == owed, f"the seller holds {held}, not {owed}: {end}"
        found = await self.balances()
        off = {key: found[key] - expected[key] for key in found if found[key] != expected[key]}
        assert not off, f"these accounts are off: {off}"

    def abandon(self):
        for call in self._calls.values():
            call.cancel()


@asynccontextmanager
async def open_books(world):
    books = Books(world)
    opening = await books.balances()
    try:
        yield books
        await books.close(opening)
    finally:
        books.abandon()


async def fill_treasuries(world):
    books = Books(world)
    await asyncio.gather(
        *(
            books.accrued(n, n, amount=FLOAT_MILLIONTHS * chain.network.units_per_millionth)
            for n, chain in world.chains.items()
        )
    )


async def nothing_can_land(world):
    live = []

    async def none_live():
        live[:] = await world.sql("SELECT network, effect_key FROM attempts WHERE ending IS NULL")
        return not live

    await until(none_live, lambda: f"the end of {live}")


async def payout_id(payment):
    return (await payment.status()).get("payoutId")


async def circles_fee(payment):
    query = "SELECT attested->>'message' FROM payouts WHERE id = $1 AND attested ? 'message'"
    rows = await payment.world.sql(query, await payout_id(payment))
    return Message.decode(b64decode(rows[0][0])).fee_executed if rows else 0


async def effect_key(payment, step):
    return f"{payment.id if step in ('pull', 'refund') else await payout_id(payment)}:{step}"


async def attempts(payment, step):
    query = "SELECT * FROM attempts WHERE effect_key = $1 ORDER BY number"
    return await payment.world.sql(query, await effect_key(payment, step))


async def signed(payment, step):
    """Waits for the step's first attempt, and gives its row."""
    return (await until(lambda: attempts(payment, step), f"a signed {step}"))[0]


async def entries(payment, event):
    return [entry for entry in await payment.journal() if entry["event"] == event]


async def journaled(payment, event):
    """Waits for the event, and gives its first entry."""
    return (await until(lambda: entries(payment, event), f"{event} in the journal"))[0]


async def gives_reason(payment, words):
    async def given():
        return words in (await payment.status()).get("reason", "")

    await until(given, f"the reason {words!r}")


async def all_reach(payments, *wanted):
    return [await payment.reaches(*wanted) for payment in payments]


async def ask_for_refunds(payments):
    for payment in payments:
        assert (await payment.signal("refund"))[0] == 202


async def assert_too_late(payments):
    await all_reach(payments, "settled")
    for payment in payments:
        assert "already left" in (await journaled(payment, "refund_refused"))["detail"]
        assert not await attempts(payment, "refund")


async def reaches_code(payment, code):
    status = await payment.reaches(code)
    assert (status["status"], status["resumable"]) == ("failed", True)
    assert status["failedStep"] == code.partition("_")[0].lower()


async def put_off_the_slow_timer(payment):
    table, id = ("payouts", id) if (id := await payout_id(payment)) else ("settlements", payment.id)
    query = f"""UPDATE {table} SET due_at = now() + interval '1 hour'
                WHERE id = $1 AND phase = 'backing_off' RETURNING id"""
    await until(lambda: payment.world.sql(query, id), "a pause between attempts")
