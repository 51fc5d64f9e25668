"""Buyers and sellers who carry on through any outage, and remember what they were told."""

import asyncio
import secrets
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp

from tests.support.receiver import open_receiver
from tests.support.world import holds, until

BATCHING = {"threshold": 2_000_000, "maxAgeSeconds": 8}
# The seller cannot tell from these whether it was paid, so it asks again.
UNDECIDED = {None, "settlement_pending", "unexpected_settle_error"}
MAX_REFUSALS_IN_A_ROW = 10


@dataclass
class Traffic:
    SERVED = frozenset({"success", "duplicate_settlement"})

    world: object
    random: object
    # Of the purchases, those whose seller sends no Idempotency-Key, as stock SDKs do not.
    keyless_share: float = 0
    # Those whose seller asks what to put in its terms. The others keep what they were first given.
    up_to_date_share: float = 0
    immediate: list = field(default_factory=list)
    batching: list = field(default_factory=list)
    direct: list = field(default_factory=list)
    # Every payment that was signed, and those for which the seller has served.
    signed: list = field(default_factory=list)
    paid: list = field(default_factory=list)
    # Paid, though no call heard of success. Only a seller without a key can be left so.
    unheard: list = field(default_factory=list)
    answers: Counter = field(default_factory=Counter)
    refusals: list = field(default_factory=list)
    # On Solana, as it was last advertised.
    fee_payer: str | None = None

    receivers: dict = field(default_factory=dict)
    _with_first_terms: int = 0

    @property
    def sellers(self):
        return self.immediate + self.batching + self.direct

    async def open_shops(self, exits):
        for network in self.world.chains:
            self.immediate.append(await self.world.seller(network))
            self.batching.append(await self.world.seller(network, payout=BATCHING))
        # Only on EVM can a new wallet be paid directly without being set up first.
        self.direct += [await self.world.seller(n) for n in self.world.chains if "eip155" in n]
        for seller in self.sellers:
            receiver = await exits.enter_async_context(open_receiver())
            self.receivers[seller.id] = await receiver.subscribe(seller)

    async def update_all_sellers(self):
        """Returns once no purchase uses the addresses that its seller was first given."""
        self.up_to_date_share = 1
        await holds(lambda: not self._with_first_terms, "the purchases on the first terms")

    async def buy(self):
        """One purchase. The buyer signs anew when a payment is refused."""
        is_up_to_date = self.up_to_date_share and self.random.random() < self.up_to_date_share
        self._with_first_terms += not is_up_to_date
        await self._buy(is_up_to_date)
        self._with_first_terms -= not is_up_to_date

    async def _advertised(self, seller, network):
        url = f"{self.world.stack.gateway}/discover?merchantId={seller.id}"

        async def discovered():
            with suppress(aiohttp.ClientError, TimeoutError):
                return (await self.world.request("GET", url))[1].get("acceptedNetworks")

        [terms] = [each for each in await until(discovered, url) if each["network"] == network]
        self.fee_payer = terms["extra"].get("feePayer", self.fee_payer)
        return {"pay_to": terms["payTo"], "fee_payer": self.fee_payer}

    async def _buy(self, is_up_to_date):
        seller = self.random.choice(self.sellers)
        direct = seller in self.direct
        network = seller.network if direct else self.random.choice(list(self.world.chains))
        units = self.world.chains[network].network.units_per_millionth
        amount = self.random.randrange(10_000 * units, 500_000 * units)
        is_keyless = self.random.random() < self.keyless_share
        for _ in range(MAX_REFUSALS_IN_A_ROW):
            terms = await self._advertised(seller, network) if is_up_to_date else {}
            terms |= {"pay_to": seller.wallet} if direct else {}
            payment = await self.world.sign(seller, network, amount, **terms)
            self.signed.append(payment)
            # A third of the payments are presented twice at once.
            callers = self.random.choice((1, 1, 2))
            keys = [None if is_keyless else secrets.token_hex(16) for _ in range(callers)]
            answers = await asyncio.gather(*(self._present(payment, key) for key in keys))
            self.answers.update(answers)
            assert answers.count("success") <= 1, f"{payment.id} got two successes"
            if "success" not in answers and "duplicate_settlement" in answers:
                assert is_keyless, f"the success of {payment.id} was lost despite its key"
                self.unheard.append(payment)
            if self.SERVED.intersection(answers):
                self.paid.append(payment)
                return
        raise AssertionError(f"a buyer was refused again and again: {answers}")

    async def _present(self, payment, key):
        seller, headers = payment.seller, {"Idempotency-Key": key} if key else {}
        while True:
            try:
                _, reply = await self.world.request(
                    "POST", f"{seller.url}/settle", seller.key, payment.body, headers
                )
            except (aiohttp.ClientError, TimeoutError):
                reply = {}
            payment.id = reply.get("extra", {}).get("settlementId", payment.id)
            answer = "success" if reply.get("success") else reply.get("errorReason")
            if answer not in UNDECIDED:
                if answer not in self.SERVED:
                    self.refusals.append((payment.network, reply.get("errorMessage")))
                return answer
            await asyncio.sleep(0.5)
