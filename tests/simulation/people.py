"""Buyers, sellers, strangers and operators, and the gateway that they talk to."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from itertools import count

from tests.simulation import charges, rotation
from tests.simulation.bus import Connection
from tests.simulation.chains import SHARES_PULLS, solana_pull
from tests.simulation.channel_contract import is_claim
from tests.simulation.channel_users import ChannelUsers
from tests.simulation.claims import Claims
from tests.simulation.holds import consider_holding
from tests.simulation.ledger import Transaction, kind_of
from tests.simulation.loop import Process
from tests.simulation.refunding import Refunding
from tollway.chains.ports import UPTO, Refusal
from tollway.config.pricing import PriceList
from tollway.gateway.settle import admission
from tollway.loops import Outage, repeat
from tollway.messages.calls import MintTarget, Payment, Pull
from tollway.messages.envelopes import Nudge, encode
from tollway.saga.merchants import Merchant, PayoutPolicy
from tollway.saga.records import is_refund_id, settlement_id
from tollway.saga.signals import SignalKind
from tollway.saga.table import ABANDONED_PULL, RESUMABLE, UNSENT, State
from tollway.store.settlements import claim_of

CLAIM_POLL_SECONDS = 3
# A seller that is told `settlement_pending` asks again.
SELLER_PATIENCE_SECONDS = 75
# Short, so that a claim that goes back late finds its payment in a payout.
REPLY_HOLD_SECONDS = 4


class People:
    def __init__(self, sim):
        self.sim, self.random = sim, sim.random
        self.process = Process(sim, "people", mortal=False)
        self.store = Claims(sim.database, self.process)
        self.merchants = sim.database.tables.merchants
        self.refunding, self.channels = Refunding(self), ChannelUsers(self)
        self._numbers = count(1)
        # By settlement: a caller that has left. It gives back as a payout takes it, if not before.
        self._leaving = {}
        for id in ("mer_a", "mer_b"):
            self.merchants[id] = Merchant(
                id=id,
                policy=self._policy(),
                pay_unclaimed=self.random.random() < 0.3,
                created_at=self.process.clock(),
                **self._destination(),
            )
        sim.outside(0, self.act, repeat, self._end_holds, REPLY_HOLD_SECONDS)

    def _destination(self):
        wallet = f"seller-{next(self._numbers)}"
        target = MintTarget(recipient=wallet.encode().ljust(32, b"\0"))
        network = self.random.choice(list(self.sim.ledgers))
        return {"network": network, "wallet": wallet, "target": target}

    def _policy(self):
        threshold = self.random.choice((None, None, 30_000, 10**7))
        return threshold and PayoutPolicy(threshold=threshold, max_age_seconds=30)

    def act(self, action, *arguments, **options):
        async def quietly():
            # A refusal or an outage is an answer. So is a saga that a restore took away.
            with suppress(Outage, Refusal, *([LookupError] if self.sim.restores else [])):
                await action(*arguments, **options)

        self.process.spawn(quietly())

    def buy(self, network=None, merchant_id=None, extra=0):
        sim, random = self.sim, self.random
        merchant = self.merchants[merchant_id or random.choice(list(self.merchants))]
        direct = network is None and random.random() < 0.3
        where = network.id if network else random.choice(list(sim.ledgers))
        ledger = sim.ledgers[merchant.network if direct else where]
        if network is None and ledger.family == "evm" and sim.strikes(SHARES_PULLS):
            for _ in range(6):
                sim.outside(random.random() / 2, self.buy, ledger.network)
        network, number = ledger.network, next(self._numbers)
        # Equal amounts are common, and their transfers must still be told apart.
        millionths = random.choice((900, 10_000, 10_000, 10_000, random.randint(3000, 10**6)))
        units = network.units_per_millionth
        payment = Payment(
            network=network.id,
            identity=f"authorization-{number}",
            payer=f"buyer-{number}",
            pay_to=merchant.wallet if direct else rotation.pay_to(sim, network),
            amount=millionths * units + random.randrange(units) + extra,
            authorization=b"%d" % (ledger.height + random.choice((4, 10, 20, 30))),
        )
        signed = charges.as_signed(sim, ledger, payment)
        ledger.balances[signed.payer] = signed.amount
        sim.checks.payments[settlement_id(signed)] = signed
        payment = charges.as_charged(sim, signed)
        waits = not sim.strikes("seller: never claims")
        key = f"key-{number}" if sim.strikes("seller: sends a key") else None
        self.act(self._settle, payment, merchant.id, 0, waits, key)
        if sim.strikes("seller: repeats") or (
            kind_of(signed) == UPTO and sim.odds[charges.CHARGES_ANEW]
        ):
            for delay in (0, random.uniform(0, 70)):
                other = random.choice((merchant.id, *self.merchants))
                again = charges.as_repeated(sim, signed, payment)
                self.act(self._settle, again, other, delay, True, random.choice((key, key, None)))
        self.meddle(ledger, payment)

    def meddle(self, ledger, payment):
        sim, soon = self.sim, self.random.expovariate
        if ledger.family != "solana" and sim.strikes("buyer: cancels"):
            sim.outside(soon(1 / 4), ledger.cancel, payment)
        if sim.strikes("buyer: empties wallet"):
            sim.outside(soon(1), ledger.balances.subtract, {payment.payer: payment.amount})
            sim.outside(soon(1 / 20), ledger.balances.update, {payment.payer: payment.amount})
        if sim.strikes("stranger: pulls"):
            self._pull_as_stranger(payment, soon(1 / 4))

    async def _settle(self, payment, merchant_id, delay, waits, key):
        await asyncio.sleep(delay)
        sim, id, merchant = self.sim, settlement_id(payment), self.merchants[merchant_id]
        if not payment.amount:
            claim = key or f"claim-{next(self._numbers)}"
            await charges.settle_for_nothing(self.store, payment, merchant, claim)
            return
        known = await self.store.find(id)
        if known is None and await self.store.accept(self._admit(payment, merchant)):
            nudge = encode(Nudge(saga_id=id, cause="accepted"))
            if not sim.strikes("gateway: dies after accepting"):
                self.act(Connection(sim.bus, self.process).publish, nudge)
        elif stored := sim.database.tables.sagas.get(id):
            admission.check_repeat(stored, payment, merchant)
        elif zero := sim.database.tables.zero_charges.get(id):
            sim.reach("upto: a charge is refused after zero")
            raise admission.refusal_after_zero(zero, merchant, payment.amount)
        else:
            raise Refusal("treasury_unavailable", "its overlap has just ended")
        if not waits:
            return
        number = next(self._numbers)
        told = await self._claim(id, f"{key or f'claim-{number}'}/call-{number}")
        if told:
            sim.checks.charged(id, payment.amount)
        if told is False and self.random.random() < 0.5:
            self.act(self._settle, payment, merchant_id, self.random.uniform(0, 20), True, key)

    async def _claim(self, id, caller):
        """As the gateway does. False if the seller heard nothing, and None if it was refused."""
        sim, in_doubt = self.sim, False
        deadline = sim.loop.now + SELLER_PATIENCE_SECONDS
        while sim.loop.now < deadline:
            await asyncio.sleep(CLAIM_POLL_SECONDS)
            with suppress(Outage):
                in_doubt = True
                if (row := await self.store.claim(id, caller)) is None:
                    break
                if row.claim == claim_of(caller):
                    return await self._reply(row, caller)
                in_doubt = False
                if admission.final_refusal(row):
                    break
        if in_doubt:
            await self._persist(self._give_back, id, caller)
        return None

    async def _reply(self, row, caller):
        sim = self.sim
        self.refunding.claimed(row)
        if sim.strikes("seller: leaves before the reply"):
            self._leaving[row.id] = caller
            delay = self.random.choice((0, self.random.uniform(0, 30), 60))
            sim.outside(delay, self.act, self._persist, self._give_back, row.id, caller)
            return False
        dies = sim.strikes("gateway: dies after claiming")
        if told := not dies or self.random.random() < 0.5:
            sim.checks.served(row)
        if not dies:
            await self._persist(self.store.record_replies, [row.id])
        return told

    def _give_back(self, id, caller):
        grace = timedelta(seconds=self.sim.settings.sagas.unclaimed_grace_seconds)
        return self.store.give_back(id, caller, self.process.clock() + grace)

    async def _persist(self, write, *arguments):
        while True:
            with suppress(Outage):
                return await write(*arguments)
            await asyncio.sleep(CLAIM_POLL_SECONDS)

    async def _end_holds(self):
        await self.store.end_holds(self.process.clock() - timedelta(seconds=REPLY_HOLD_SECONDS))

    def _admit(self, payment, merchant):
        sim, ledger = self.sim, self.sim.ledgers[payment.network]
        prices = PriceList(sim.settings, sim.rates, {payment.network: ledger.terms})
        percent = charges.PULL_PERCENT if kind_of(payment) else 100
        route = prices.route(payment.network, merchant.network, None, percent)
        treasury, now = rotation.treasury_for(sim, ledger.network, payment), self.process.clock()
        is_metered = kind_of(payment) == UPTO
        try:
            settlement = admission.admit(
                payment, merchant, route, treasury, "x402", now, is_metered
            )
        except Refusal as refusal:
            sim.checks.refused(payment, refusal)
            raise
        spender = ledger.spent.get(payment.identity)
        by_stranger = spender and spender.proof and spender.transaction.signer == "stranger"
        waiting = ledger.family == "solana" and solana_pull(payment) in ledger.pool.values()
        if waiting or (ledger.objection(Pull(payment)) and (settlement.direct or not by_stranger)):
            raise Refusal("invalid_payload", "the pull would fail")
        return settlement

    def manage(self):
        sim, id = self.sim, self.random.choice(list(self.merchants))
        if sim.strikes("seller: changes wallet", id):
            self.act(self.store.change_merchant, id, **self._destination())
        if sim.strikes("seller: changes policy", id):
            self.act(self.store.change_merchant, id, policy=self._policy())
        if sim.strikes("seller: pay now", id):
            self.act(self.store.change_merchant, id, pay_now_at=self.process.clock())
        self.refunding.manage()

    def react(self, saga):
        """People act hard on a change of state, where the races are."""
        sim, state = self.sim, saga.state
        if state is State.IN_PAYOUT and (caller := self._leaving.pop(saga.id, None)):
            delay = self.random.choice((0, 0, 4))
            sim.outside(delay, self.act, self._persist, self._give_back, saga.id, caller)
        if sim.strikes("operator: signals"):
            self._signal(
                saga, self.random.choice((SignalKind.RETRY, SignalKind.REFUND, SignalKind.CANCEL))
            )
        if state in RESUMABLE and sim.strikes("operator: retries"):
            self._signal(saga, SignalKind.RETRY)
        if state in UNSENT and sim.strikes("operator: refunds a payout"):
            self._signal(saga, SignalKind.REFUND)
        if state is State.NEW and sim.strikes("operator: cancels"):
            self._signal(saga, SignalKind.CANCEL)
        consider_holding(self, saga)
        self.refunding.react(saga)
        if state in (*ABANDONED_PULL, State.REPULLING) and sim.strikes("stranger: pulls late"):
            self._pull_as_stranger(saga.payment, self.random.uniform(0, 4))

    def payment_in(self, saga):
        """One that the saga pays out or refunds. Failing that, the saga itself."""
        own = getattr(saga, "settlement_id", None) or saga.id
        return self.random.choice(self.sim.checks.members.get(saga.id) or [own])

    def _signal(self, saga, kind):
        is_its_own = is_refund_id(saga.id) and kind is not SignalKind.REFUND
        id = saga.id if is_its_own else self.payment_in(saga)
        delay = self.random.choice((0, 0, 0, 0.5, 3, 10))
        self.sim.outside(delay, self.act, self.store.send_signal, id, kind)

    def _pull_as_stranger(self, payment, delay):
        ledger = self.sim.ledgers[payment.network]
        # Only we can countersign a Solana payment.
        if ledger.family != "solana" and not is_claim(payment):
            memo = str(next(self._numbers))
            theirs = Transaction(signer="stranger", call=Pull(payment), price=9, memo=memo)
            self.sim.outside(delay, ledger.submit, theirs)
