"""The sellers and buyers of channels, and the stranger who copies their calls."""

import asyncio
from contextlib import suppress
from itertools import count

from msgspec.structs import replace

from tests.simulation import rotation
from tests.simulation.channel_contract import (
    CONTRACT,
    EndWithdrawal,
    StartWithdrawal,
    call_for,
    id_of,
)
from tests.simulation.channel_node import authorizer_of
from tests.simulation.holds import hold_for
from tests.simulation.ledger import BLOCK_SECONDS, Transaction, hash_of, last_height_of
from tollway.chains.channel_ports import RefundRequest, SweepRequest, VoucherRequest
from tollway.chains.ports import Offer, Refusal
from tollway.loops import Outage
from tollway.messages.calls import Payment
from tollway.saga.channels.calls import ChannelRefund, Claim, ClaimRow, Sweep
from tollway.saga.channels.contract import ChannelConfig, Voucher

CHANNELS = "seller: takes channels"
REFUNDS = "seller: refunds a channel"
TRESPASSES = "seller: names another's channel"
WITHDRAWS = "buyer: withdraws"
HOLDS = "operator: holds what is leaving"
COPIES = "stranger: copies a call"
SWEEPS = "stranger: sweeps"

# The contract's shortest is 900. `run.py` shortens what is measured against it alike.
WITHDRAW_DELAY = 120
PRICES = (500, 4000, 20_000)
PRICES_PER_DEPOSIT = 3
SALES = (2, 5)
MOST_TRIES = 7
SHARE_DIRECT = 0.5
SHARE_OF_OWN_AUTHORIZERS = 0.4
PATIENCE_SECONDS = 45
RETRY_SECONDS = 10
HOLD_SECONDS = 25
# What a seller puts in place of a signature by its own authorizer.
SELLERS_SIGNATURE = b"seller"
_NO_ANSWER = (Outage, Refusal, TimeoutError)


def serve_on_one_network(sim):
    """Gives the ledger that has channels, if any can. A treasury that is replaced comes first."""
    ledgers = [ledger for ledger in sim.ledgers.values() if ledger.family == "evm"]
    if not (ledgers and sim.strikes(CHANNELS)):
        return None
    ledger = max(ledgers, key=lambda ledger: len(ledger.network.other_treasuries))
    ledger.answer_depth = sim.random.choice((1, 2))
    ledger.largest_claim = max(PRICES) * PRICES_PER_DEPOSIT * MOST_TRIES
    fees = replace(sim.settings.fees, channel_gas=sim.random.random() < 0.5)
    sim.settings = replace(sim.settings, fees=fees)
    return ledger


class ChannelUsers:
    def __init__(self, people):
        self.people, self.sim, self.random = people, people.sim, people.random
        self.ledger = people.sim.channel_ledger
        self.gateways, self.sessions = {}, {}
        self.numbers, self._busy = count(1), 0

    def start(self):
        """Two merchants share a buyer, and one has a second."""
        one, other = self.random.sample(list(self.people.merchants), 2)
        pairs = ((one, "buyer-a"), (other, "buyer-a"), (one, "buyer-b"))
        for merchant_id, payer in pairs[: self.random.choice((1, 2, 2, 3))]:
            self.later(self.random.uniform(1, 15), self._open, merchant_id, payer)

    def unfinished(self):
        return ["a channel is in use"] if self._busy else []

    def later(self, delay, action, *arguments):
        async def act():
            await asyncio.sleep(delay)
            with suppress(*_NO_ANSWER):
                await action(*arguments)
            self._busy -= 1

        self._busy += 1
        self.people.process.spawn(act())

    async def _open(self, merchant_id, payer):
        random, network, merchant = (
            self.random,
            self.ledger.network,
            self.people.merchants[merchant_id],
        )
        direct = merchant.network == network.id and random.random() < SHARE_DIRECT
        signs_itself = direct and random.random() < SHARE_OF_OWN_AUTHORIZERS
        config = ChannelConfig(
            payer=payer,
            payer_authorizer=payer,
            receiver=merchant.wallet if direct else rotation.pay_to(self.sim, network),
            receiver_authorizer=merchant.wallet if signs_itself else authorizer_of(merchant_id),
            token="usdc",
            withdraw_delay=WITHDRAW_DELAY,
            salt=b"",
        )
        session = self.sessions[id_of(config)] = Session(self, merchant_id, config, direct)
        self.ledger.channels.configs[session.id] = config
        await session.run()

    async def verify(self, merchant_id, request):
        return await self._ask(merchant_id, request, None)

    async def settle(self, merchant_id, request):
        key = f"key-{next(self.numbers)}" if self.sim.strikes("seller: sends a key") else None
        if self.sim.strikes("seller: repeats"):
            delay = self.random.choice((0, self.random.uniform(0, 30)))
            self.later(delay, self._ask, merchant_id, request, self._caller(key))
        return await self._ask(merchant_id, request, self._caller(key))

    def _caller(self, key):
        number = next(self.numbers)
        return f"{key or f'claim-{number}'}/call-{number}"

    async def _ask(self, merchant_id, request, caller):
        gateway = self.random.choice(list(self.gateways.values()))
        if gateway.service.dead:
            raise Outage("the gateway is down")
        is_a_sale = isinstance(request, VoucherRequest)
        price = self.sessions[request.row.channel_id].price if is_a_sale else 0
        leaves = caller and self.sim.strikes("seller: leaves before the reply")
        try:
            async with asyncio.timeout(self.random.uniform(4, 12) if leaves else PATIENCE_SECONDS):
                return await gateway.ask(merchant_id, request, caller, price)
        except Refusal as refusal:
            self.sim.reach(f"channel refusal: {refusal.code}", refusal.detail)
            raise

    def overhear(self, work):
        """A call is signed. The stranger sends it first, or half of a refund, or sends it late."""
        if isinstance(work, ChannelRefund) and self.sim.strikes(HOLDS):
            hold = (hold_for, self.people.store, work.config.payer, HOLD_SECONDS)
            self.later(self.random.choice((0, 2)), *hold)
        if self.sim.strikes(COPIES):
            if isinstance(work, ChannelRefund):
                halves = [replace(work, claim=Claim()), *([work.claim] if work.claim.rows else [])]
                work = self.random.choice([work, *halves])
            self.later(self.random.choice((0, 0, 0, 20)), self.send, "stranger", work)

    def claimed(self, receiver):
        if self.sim.strikes(SWEEPS):
            sweep = Sweep(receiver=receiver, until=0)
            self.later(self.random.choice((0, 6, 20)), self.send, "stranger", sweep)

    async def send(self, signer, work):
        """Returns once the transaction is in a block, or lost."""
        memo = str(next(self.numbers))
        transaction = Transaction(signer=signer, call=call_for(work), price=9, memo=memo)
        self.ledger.submit(transaction)
        while hash_of(transaction) in self.ledger.pool:  # noqa: ASYNC110
            await asyncio.sleep(BLOCK_SECONDS)


class Session:
    """One channel, as its seller and its buyer see it."""

    def __init__(self, users, merchant_id, config, direct):
        self.users, self.sim, self.random = users, users.sim, users.random
        self.ledger, self.contract = users.ledger, users.ledger.channels
        self.id, self.merchant_id, self.config, self.direct = (
            id_of(config),
            merchant_id,
            config,
            direct,
        )
        is_ours = config.receiver_authorizer == authorizer_of(merchant_id)
        self.signature = None if is_ours else SELLERS_SIGNATURE
        self.deposits = []
        self.price = self.random.choice(PRICES)
        # The balance that the seller was last told, and the last voucher that it served.
        self._balance, self._row = 0, self._row_for(0, 0)
        self._is_withdrawing = False

    @property
    def _state(self):
        return self.contract.newest.of(self.id)

    def _row_for(self, total, ceiling):
        voucher = Voucher(ceiling, b"buyer")
        return ClaimRow(channel_id=self.id, config=self.config, voucher=voucher, total=total)

    async def run(self):
        sales = self.random.randint(*SALES)
        for _ in range(MOST_TRIES):
            with suppress(*_NO_ANSWER):
                await self._sell()
                sales -= 1
                await self._manage()
            if not sales:
                break
            await asyncio.sleep(self.random.uniform(0, 6))
        await self._close()

    async def _sell(self):
        """The buyer signs for the price, and the seller may charge less."""
        users, charged = self.users, self._row.total
        row = self._row_for(charged + self.price, charged + self.price)
        if row.total > self._balance:
            request = VoucherRequest(row=row, deposit=Offer(self._sign_deposit(), True))
            await asyncio.sleep(self.random.choice((0, 0, BLOCK_SECONDS)))
            await users.verify(self.merchant_id, request)
            self._balance = (await users.settle(self.merchant_id, request)).states[self.id].balance
        elif self.random.random() < 0.6:
            try:
                self._balance = (
                    await users.verify(self.merchant_id, VoucherRequest(row=row))
                ).balance
            except Refusal:
                self._balance = 0
                raise
        self._row = replace(row, total=charged + self.price // self.random.choice((1, 1, 2)))
        self.sim.reach("channel: a sale", f"{self.id} {self._row.total}")

    def _sign_deposit(self):
        ledger = self.ledger
        payment = Payment(
            network=ledger.network.id,
            identity=f"deposit-{next(self.users.numbers)}",
            payer=self.config.payer,
            pay_to=CONTRACT,
            amount=self.price * PRICES_PER_DEPOSIT,
            authorization=b"%d" % (ledger.height + self.random.choice((8, 20, 30))),
        )
        ledger.balances[payment.payer] += payment.amount
        self.contract.funded_by[payment.identity] = self.id
        self.deposits.append(payment)
        self.users.people.meddle(ledger, payment)
        return payment

    async def _manage(self):
        sim, users, random = self.sim, self.users, self.random
        if not self._is_withdrawing and sim.strikes(WITHDRAWS, self.id):
            self._is_withdrawing = True
            users.later(0, self._withdraw)
        if sim.strikes(TRESPASSES, self.id):
            [rival] = users.people.merchants.keys() - {self.merchant_id}
            claim = Claim(rows=(self._row,), signature=self.signature)
            users.later(0, users.settle, rival, random.choice((claim, self._refund_request())))
        if not self._is_withdrawing and random.random() < 0.35:
            users.later(random.uniform(0, 4), self._claim)
        if sim.strikes(REFUNDS, self.id):
            await self._refund(random.choice((None, self.price)))

    async def _claim(self):
        """A seller claims all its channels at once. One with its own key needs no gateway."""
        users, claim = self.users, Claim(rows=(self._row,), signature=self.signature)
        if not self.signature:
            own = (s for s in users.sessions.values() if s.merchant_id == self.merchant_id)
            rows = (s._row for s in own if s._row.total and not (s.signature or s._is_withdrawing))
            claim = Claim(rows=tuple(rows)) if self.sim.stormy else claim
        elif self.random.random() < 0.3:
            await users.send("seller", claim)
        if claim.rows:
            await users.settle(self.merchant_id, claim)
        if self.random.random() < 0.3:
            await users.settle(self.merchant_id, SweepRequest(self.config.receiver))

    def _refund_request(self, amount=None):
        """Without an amount, a seller that leaves the signing to us asks for more than it may."""
        row, state = self._row, self._state
        most = state.balance - (row.total if self.signature else 0)
        refund = ChannelRefund(
            channel_id=self.id,
            config=self.config,
            amount=max(min(amount or most, most), 1),
            nonce=state.refund_nonce,
            signature=self.signature,
            claim=Claim(rows=(row,), signature=self.signature) if row.total else Claim(),
        )
        return RefundRequest(row=row, refund=refund)

    async def _refund(self, amount=None):
        self._balance = 0
        done = await self.users.settle(self.merchant_id, self._refund_request(amount))
        self._balance = done.states[self.id].balance

    async def _withdraw(self):
        """The seller does not notice. Half the buyers leave Tollway all the time that it needs."""
        users, payer, checks = self.users, self.config.payer, self.sim.checks.channels
        amount = self._state.unclaimed // self.random.choice((1, 1, 2))
        is_patient = self.random.random() < 0.5
        await users.send(payer, StartWithdrawal(self.id, amount))
        while started := self._state.withdrawal_started:
            is_due = self.ledger.time_of() >= started + WITHDRAW_DELAY
            if is_due and not (is_patient and checks.needs_time(self.id)):
                await users.send(payer, EndWithdrawal(self.id))
            await asyncio.sleep(BLOCK_SECONDS)
        self._is_withdrawing = False

    async def _close(self):
        """The seller claims until it has been paid. It empties a channel into an old treasury."""
        network = self.ledger.network
        empties = bool(network.other_treasuries) and self.config.receiver == network.treasury
        while True:
            state = self._state
            with suppress(*_NO_ANSWER):
                if self._is_withdrawing:
                    pass
                elif state.claimed < min(self._row.total, state.balance):
                    self._row = replace(self._row, total=min(self._row.total, state.balance))
                    await self._claim()
                elif empties and state.unclaimed:
                    await self._refund()
                elif self._is_at_rest():
                    return
            await asyncio.sleep(RETRY_SECONDS)

    def _is_at_rest(self):
        ledger = self.ledger
        return self._state == self.contract.at(ledger.final).of(self.id) and all(
            ledger.is_final(ledger.spent.get(each.identity)) or ledger.final >= last_height_of(each)
            for each in self.deposits
        )
