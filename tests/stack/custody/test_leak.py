"""The runbook's "A leaked key", step by step. The test steals with the local treasury's key."""

import asyncio

from solders.keypair import Keypair as SolanaKey
from solders.pubkey import Pubkey
from spl.token.instructions import approve, transfer
from spl.token.models import ApproveParams, TransferParams

from tests.stack.audit.operating import closed_books, differences
from tests.stack.custody.words import deposit, done, journaled, on_each_family, refusal
from tests.stack.faults.families.chains import NEXT, hasten_expiry, keeping_sends
from tests.stack.safeguards.acts import new_buyer
from tests.support.wallets import evm_call, send_usdc, solana_send
from tests.support.world import BASE, SOLANA, until
from tollway.chains.solana.addresses import TOKEN, token_account
from tollway.devnet.evm.genesis import address_of, new_key

IN_BATCHES = {"payout": {"threshold": "900000000", "maxAgeSeconds": 9999}}
EXPIRED_PULLS = """SELECT FROM attempts WHERE network = $1 AND effect_key LIKE '%:pull'
                   AND ending = 'void' AND detail LIKE 'its time bounds have passed%'"""


class Thief:
    def __init__(self, chain, wallet):
        self.chain, self.wallet, self.key = chain, wallet, chain.genesis.treasury_key
        # By hash: what each of its transactions took.
        self.taken = {}

    async def take(self, amount):
        self.taken[await send_usdc(self.chain, self.key, self.wallet, amount)] = amount

    async def take_by_allowance(self, amount):
        """Grants another key an allowance, and spends it. On Stellar it takes the money itself."""
        chain, network = self.chain, self.chain.network
        if network.id == BASE:
            spender, usdc = new_key(), network.usdc
            grant = ("approve(address,uint256)", address_of(spender), 2 * amount)
            spend = ("transferFrom(address,address,uint256)", network.treasury, self.wallet, amount)
            granted = await evm_call(chain, self.key, usdc, *grant)
            spent = await evm_call(chain, spender, usdc, *spend)
        elif network.id == SOLANA:
            owner, spender = SolanaKey.from_base58_string(self.key), SolanaKey()
            mint, wallet = map(Pubkey.from_string, (network.usdc, self.wallet))
            source, loot = token_account(owner.pubkey(), mint), token_account(wallet, mint)
            grant = ApproveParams(
                program_id=TOKEN,
                source=source,
                delegate=spender.pubkey(),
                owner=owner.pubkey(),
                amount=2 * amount,
            )
            spend = TransferParams(
                program_id=TOKEN, source=source, dest=loot, owner=spender.pubkey(), amount=amount
            )
            granted = await solana_send(chain, owner, approve(grant))
            spent = await solana_send(chain, spender, transfer(spend))
        else:
            await self.take(amount)
            return
        self.taken |= {granted: 0, spent: amount}


async def signed(world, network, step, condition):
    """Waits for a transaction of that step, for a saga that meets the SQL condition."""
    table = "settlements" if step == "pull" else "payouts"
    query = f"""SELECT FROM {table} s JOIN attempts ON effect_key = id || ':{step}'
                WHERE s.network = $1 AND {condition}"""
    await until(lambda: world.sql(query, network), f"a signed {step} on {network}")


class Rehearsal:
    def __init__(self, world, network):
        self.world, self.network, self.chain = world, network, world.chains[network]
        self.usdc = 10**self.chain.network.decimals
        self.old, self.new = (
            self.chain.network.treasury,
            self.chain.genesis.spare_treasuries[0].address,
        )
        self.on = ("--network", network)

    async def report(self):
        return (await done(self.world, "leak", "report", *self.on))["networks"][self.network]

    async def trade(self):
        world, network, usdc = self.world, self.network, self.usdc
        self.near, self.far, self.hasty = [
            await world.seller(where, **IN_BATCHES) for where in (network, NEXT[network], network)
        ]
        sales = ((self.near, 3), (self.near, 4), (self.far, 5), (self.hasty, 2))
        self.refunded_key = await new_buyer(world, network, 6 * usdc)
        self.refunded, *self.payments = await asyncio.gather(
            world.pay(self.near, network, 6 * usdc, key=self.refunded_key),
            *(world.pay(seller, network, amount * usdc) for seller, amount in sales),
        )
        for payment in (self.refunded, *self.payments):
            await payment.accrues()

    async def leak_and_rescue(self):
        """The thief strikes while a pull, a payout and then the rescue are signed and not sent."""
        world, network, usdc = self.world, self.network, self.usdc
        self.thief = thief = Thief(self.chain, await self.chain.new_wallet())
        late, too_late = [await world.sign(self.near, network, usdc) for _ in range(2)]
        with keeping_sends(world.proxies[network]):
            await self.hasty.pay_now()
            settling = asyncio.create_task(late.answer())
            await signed(world, network, "transfer", f"merchant_id = '{self.hasty.id}'")
            await signed(world, network, "pull", "state = 'pulling'")
            # On EVM the first takes the payout's nonce, and the second one that the journal lacks.
            await thief.take(4 * usdc)
            await thief.take(3 * usdc)

            await journaled(world, "leak declare", self.old, *self.on)
            assert (await too_late.settle())["errorReason"] == "treasury_unavailable"
            assert "no treasury is current" in await refusal(world, "leak", "resume", *self.on)
            await done(
                world, "treasury", "replace", *self.on, "--to", self.new, "--overlap-seconds=0"
            )

            await signed(world, network, "transfer", "purpose = 'move'")
            await thief.take_by_allowance(2 * usdc)
        # A busy machine can outlast a Solana payment, or a Stellar transaction's time bounds.
        self.is_late_pulled = (await settling)["success"]
        has_expired = bool(await world.sql(EXPIRED_PULLS, network))
        assert self.is_late_pulled or network == SOLANA or has_expired
        self.payments += [late] * self.is_late_pulled
        await self.refunded.signal("refund")
        self.payments.append(await world.pay(self.far, network, usdc, pay_to=self.new))

        async def is_empty():
            return not await self.chain.balance(self.old)

        # Before anything is booked.
        await until(is_empty, f"the rescue on {network}")

    async def state_the_loss(self):
        world, usdc, thief = self.world, self.usdc, self.thief
        await self.payments[-1].accrues()

        async def is_all_found():
            found = [t for t in (await self.report())["transactions"] if t["status"] != "not_final"]
            return len(found) == len(thief.taken)

        await until(is_all_found, "the thief's transactions")
        assert "unbooked" in await refusal(world, "leak", "resume", *self.on)
        await journaled(world, "leak book", *self.on)

        async def at_rest():
            await hasten_expiry(world, self.network)
            report = await self.report()
            is_paid = bool(await self.hasty.balance())
            is_owed = any(each["merchantId"] == self.hasty.id for each in report["merchants"])
            is_booked = (await self.payments[3].status())["status"] == "settled"
            is_moving = report["signed"] or report["arriving"] or int(report["left"])
            return not is_moving and is_paid == is_booked != is_owed

        await until(at_rest, f"the last transactions on {self.network}")
        report = await self.report()
        taken = {t["txHash"]: int(t["amount"]) for t in report["transactions"]}
        assert taken == thief.taken
        assert int(report["taken"]) == await self.chain.balance(thief.wallet) == 9 * usdc
        holds = await self.chain.balance(self.new)
        assert int(report["saved"]) == holds - usdc
        owed = {self.near.id: (7 + self.is_late_pulled) * usdc, self.far.id: 6 * usdc}
        if not await self.hasty.balance():
            owed[self.hasty.id] = 2 * usdc
        assert {m["merchantId"]: int(m["amount"]) for m in report["merchants"]} == owed
        assert report["payers"] == [
            {"payer": self.refunded.payer, "payments": 1, "amount": str(6 * usdc)}
        ]
        self.shortfall = int(report["shortfall"])
        assert self.shortfall == sum(owed.values()) + 6 * usdc + int(report["unattributed"]) - holds
        assert f"{self.shortfall} is missing" in await refusal(world, "leak", "resume", *self.on)
        assert await self.chain.balance(self.refunded.payer) == 0

    async def make_good(self):
        world, network = self.world, self.network
        key = await new_buyer(world, network, self.shortfall)
        top_up = await deposit(world, network, key, self.shortfall)
        await done(world, "deposits", "assign", top_up["depositId"], "--operator")
        assert (await self.report())["shortfall"] == "0"
        await journaled(world, "leak resume", *self.on)
        for seller in (self.near, self.far):
            await seller.pay_now()

    async def check_wallets(self):
        await self.refunded.reaches("refunded")
        for payment in self.payments:
            await payment.reaches("settled")
        assert await self.chain.balance(self.refunded.payer) == 6 * self.usdc
        for seller, gross in ((self.near, 7 + self.is_late_pulled), (self.far, 6), (self.hasty, 2)):
            _, statement = await seller.api("GET", "/balance")
            [books] = statement["networks"]
            assert int(books["paid"]) + int(books["fees"]) + int(books["owed"]) == gross * self.usdc
            assert int(books["paid"]) > (gross - 0.1) * self.usdc
            theirs = 10 ** self.world.chains[seller.network].network.decimals
            assert await seller.balance() == int(books["paid"]) * theirs // self.usdc
        await done(self.world, "treasury", "close", *self.on, "--address", self.old)


async def test_a_leaked_key_on_each_family(custody):
    rehearsals = {network: Rehearsal(custody, network) for network in custody.chains}

    async def each(*steps):
        async def story(_, network):
            for step in steps:
                await step(rehearsals[network])

        await on_each_family(custody, story)

    await each(Rehearsal.trade)
    await each(Rehearsal.leak_and_rescue, Rehearsal.state_the_loss)
    short = [(each["kind"], each["network"]) for each in await differences(custody)]
    assert sorted(short) == [("treasury_short", network) for network in sorted(rehearsals)]

    await each(Rehearsal.make_good, Rehearsal.check_wallets)
    await closed_books(custody)
    for network, books in (await done(custody, "ledger"))["networks"].items():
        assert int(books["accounts"]["stolen"]) == 9 * rehearsals[network].usdc
