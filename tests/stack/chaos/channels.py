"""Buyers who pay through channels, and sellers who keep count of what they have served."""

import asyncio
from itertools import count, cycle

from tests.stack.chaos.traffic import MAX_REFUSALS_IN_A_ROW, PAUSE_AFTER_REFUSAL_SECONDS
from tests.support.hostile.channels import CLAIMED
from tests.support.world import until
from tollway.devnet.evm.channels import DEFAULT_WITHDRAW_DELAY, Channel
from tollway.devnet.evm.scheme_contracts import CHANNELS

EVENTS = (
    DEPOSIT := "deposits",
    EARLY_DEPOSIT := "deposits that a stranger made before /settle",
    TOP_UP := "top-ups",
    VOUCHER := "vouchers",
    BALANCE := "reported balances that were held against the chain",
    CLAIM := "claims",
    REFUND := "refunds from a channel",
    SHARED_BUYER := "buyers with channels to two merchants",
    DIRECT := "channels into a merchant's wallet",
    WITHDRAWAL := "withdrawals that Tollway met with the best voucher",
    FINISHED := "withdrawals that were finished",
)
PRICES = range(3_000, 20_000)
# Each is enough for all the vouchers that follow it.
DEPOSITS = range(200_000, 300_000)
PATIENCE_SECONDS = 600


class Account(Channel):
    """A channel, with what its seller was told and has served."""

    def __init__(self, traffic, seller, network, key, terms, salt):
        super().__init__(key, terms, salt=salt)
        self.seller, self.network = seller, network
        self.rpc = traffic.world.chains[network].rpc
        self.deposited = self.served = self.returned = self.refunds = 0
        self.has_withdrawn = False
        self._traffic, self._random, self._events = traffic, traffic.random, traffic.events

    @property
    def unspent(self):
        return self.deposited - self.returned - self.served

    async def takes_deposit(self, *, is_preempted=False):
        amount, total = self._random.choice(DEPOSITS), self.served + self._random.choice(PRICES)
        for _ in range(MAX_REFUSALS_IN_A_ROW):
            payload = self.deposit(amount, total)
            if is_preempted:
                await self.deposit_as_stranger(self.rpc, payload)
                self._events[EARLY_DEPOSIT] += 1
            sale = self.seller, self.network, self.body(payload)
            if replies := await self._traffic.sell(*sale, is_spent=is_preempted):
                break
            await asyncio.sleep(PAUSE_AFTER_REFUSAL_SECONDS)
        else:
            raise AssertionError(f"{self.id} takes no deposit: {self._traffic.refusals[-1]}")
        for reply in replies:
            if reply["success"]:
                await self._check_balance(reply["extra"]["channelState"])
        self._events[TOP_UP if self.deposited else DEPOSIT] += 1
        self.deposited, self.served = self.deposited + amount, total

    async def serves(self, requests):
        for _ in range(requests):
            self.served += self._random.choice(PRICES)
            await self.shows_voucher(self.served)

    async def shows_voucher(self, total):
        body = self.body(self.voucher(total))
        for _ in range(MAX_REFUSALS_IN_A_ROW):
            if reply := await self._traffic.verify(self.seller, self.network, body):
                await self._check_balance(reply["extra"])
                self._events[VOUCHER] += 1
                return
        raise AssertionError(f"{self.id} takes no voucher: {self._traffic.refusals[-1]}")

    async def claims(self):
        await self._has_sent(self.claim(self.row(self.served)))
        self._events[CLAIM] += 1

    async def sweeps(self):
        await self._has_sent(self.settle())

    async def gives_back(self, amount, **options):
        """Claims too, unless `claims` is empty."""
        payload = self.refund(self.served, amount, nonce=self.refunds, **options)
        reply = await self._has_sent(payload)
        assert reply["amount"] == str(amount), f"{self.id} refunded {reply}, not {amount}"
        await self._check_balance(reply["extra"]["channelState"])
        self.returned, self.refunds = self.returned + amount, self.refunds + 1
        self._events[REFUND] += 1

    async def claims_on_chain(self):
        """The amount of each."""
        asked = {"address": CHANNELS, "topics": [CLAIMED, self.id], "fromBlock": "0x0"}
        return [int(log["data"][:66], 16) for log in await self.rpc.call("eth_getLogs", [asked])]

    async def _has_sent(self, payload):
        """A seller's manager asks again after a failure."""
        for _ in range(MAX_REFUSALS_IN_A_ROW):
            reply = await self._traffic.ask(self.seller, "settle", self.body(payload))
            if reply["success"]:
                return reply
            self._events[f"{payload['type']}s refused with {reply['errorReason']}"] += 1
            await asyncio.sleep(PAUSE_AFTER_REFUSAL_SECONDS)
        raise AssertionError(f"no {payload['type']} on {self.id}: {reply}")

    async def _check_balance(self, reported):
        """Only this channel's own story changes its balance, and that waits for this check."""
        held = (await self.state(self.rpc)).balance
        assert int(reported["balance"]) <= held, f"the chain holds {held}, but we said {reported}"
        self._events[BALANCE] += 1


class Channels:
    def __init__(self, traffic, *, is_rotating):
        self.accounts = []
        self._traffic, self._world = traffic, traffic.world
        self._is_rotating = is_rotating
        self._networks = cycle(traffic.permits)
        self._salts = count()
        # A buyer's transactions share a nonce.
        self._buyers_turn = asyncio.Lock()

    async def round(self):
        """Each story once, on the next EVM network."""
        if network := next(self._networks, None):
            async with asyncio.TaskGroup() as stories:
                for story in (self._two_merchants, self._own_wallet, self._withdrawal):
                    stories.create_task(story(network))

    async def _open(self, seller, network, key=None, pay_to=None):
        traffic, keys = self._traffic, self._world.chains[network].genesis.buyer_keys
        terms = self._world.terms(seller, network, PRICES.start, pay_to=pay_to)
        terms["scheme"] = "batch-settlement"
        terms["extra"] |= await traffic.supported(seller, network, "batch-settlement")
        key = key or traffic.random.choice(keys)
        self.accounts.append(Account(traffic, seller, network, key, terms, next(self._salts)))
        return self.accounts[-1]

    async def _two_merchants(self, network):
        traffic = self._traffic
        key = traffic.random.choice(self._world.chains[network].genesis.buyer_keys)
        async with traffic.treasury(network) as pay_to:
            first, second = [
                await self._open(traffic.random.choice(sellers), network, key, pay_to)
                for sellers in (traffic.immediate, traffic.batching)
            ]
            await asyncio.gather(self._topped_up(first), self._refunded_twice(second))
        traffic.events[SHARED_BUYER] += 1

    async def _topped_up(self, account):
        await account.takes_deposit()
        await account.serves(3)
        await account.claims()
        await account.takes_deposit()
        await account.serves(3)
        await account.gives_back(account.unspent)

    async def _refunded_twice(self, account):
        await account.takes_deposit(is_preempted=True)
        await account.serves(3)
        await account.gives_back(account.unspent // 3)
        # A backend that lags still shows the money that has just left.
        await account.serves(4)
        await account.gives_back(account.unspent)

    async def _own_wallet(self, network):
        [seller] = [each for each in self._traffic.direct if each.network == network]
        account = await self._open(seller, network, pay_to=seller.wallet)
        await account.takes_deposit()
        await account.serves(3)
        await account.claims()
        await asyncio.gather(account.sweeps(), account.gives_back(account.unspent, claims=()))
        self._traffic.events[DIRECT] += 1

    async def _withdrawal(self, network):
        """The seller never claims."""
        traffic, first = self._traffic, self._world.chains[network].genesis.treasury
        async with traffic.treasury(network) as pay_to:
            seller = traffic.random.choice(traffic.immediate + traffic.batching)
            account = await self._open(seller, network, pay_to=pay_to)
            await account.takes_deposit()
            await account.serves(3)
            await account.shows_voucher(account.served - 1)
        async with self._buyers_turn:
            await account.initiate_withdraw(account.rpc)
        account.has_withdrawn = True

        async def is_claimed():
            await asyncio.sleep(0.4)
            return (await account.state(account.rpc)).total_claimed

        claimed = await until(is_claimed, f"a claim on {account.id}", PATIENCE_SECONDS)
        assert claimed == account.served, f"the best voucher is {account.served}, not {claimed}"
        traffic.events[WITHDRAWAL] += 1
        if self._is_rotating and pay_to == first:
            # The old treasury stays open while one of its channels holds money.
            await account.gives_back(account.unspent, claims=())

    async def are_credited(self):
        query = """SELECT channel_id, sum(amount) FROM channel_claims
                   JOIN settlements ON id = settlement_id GROUP BY channel_id"""
        short = []

        async def credited():
            sums = dict(await self._world.sql(query))
            short[:] = [each.id for each in self.accounts if sums.get(each.id, 0) < each.served]
            return not short

        await until(credited, lambda: f"the claims on {short}", PATIENCE_SECONDS)

    async def finish_withdrawals(self):
        """Moves the chains' clocks for good, so nothing but balances can be judged after it."""
        for account in self.accounts:
            if (await account.state(account.rpc)).withdraw_amount:
                await account.rpc.call("evm_increaseTime", [DEFAULT_WITHDRAW_DELAY])
                await account.finalize_withdraw(account.rpc)
                self._traffic.events[FINISHED] += 1
