"""Buyers and sellers who carry on through any outage, and remember what they were told."""

import asyncio
import secrets
from collections import Counter
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import cycle

import aiohttp

from tests.stack.chaos.permits import KINDS, Permits
from tests.support.receiver import open_receiver
from tests.support.world import holds, until

BATCHING = {"threshold": 2_000_000, "maxAgeSeconds": 8}
# The seller cannot tell from these whether it was paid, so it asks again.
UNDECIDED = {None, "settlement_pending", "unexpected_settle_error", "unexpected_verify_error"}
MAX_REFUSALS_IN_A_ROW = 10
TOGETHER = 10
SHARED = "pulls that shared a transaction"
# A gateway may keep a node's wrong word on the seller's wallet for 15 s.
PAUSE_AFTER_REFUSAL_SECONDS = 2
# These blame the payment. Other refusals are about its seller's wallet or about us.
PAYERS_FAULT = ("invalid_", "permit2_", "insufficient_")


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
    # Served, though no call heard of success. Only a seller without a key can be left so.
    unheard: int = 0
    # How often each thing happened that the run is meant to show.
    events: Counter = field(default_factory=Counter)
    answers: Counter = field(default_factory=Counter)
    refusals: list = field(default_factory=list)
    # On Solana, as it was last advertised.
    fee_payer: str | None = None

    receivers: dict = field(default_factory=dict)
    # By EVM network.
    permits: dict = field(default_factory=dict)
    _with_first_terms: int = 0
    _told: Counter = field(default_factory=Counter)
    # On EVM, every other purchase is an EIP-3009 authorization.
    _kinds: object = field(default_factory=lambda: cycle(k for n in KINDS for k in (n, None)))

    @property
    def sellers(self):
        return self.immediate + self.batching + self.direct

    async def open_shops(self, exits):
        for network in self.world.chains:
            self.immediate.append(await self.world.seller(network))
            self.batching.append(await self.world.seller(network, payout=BATCHING))
        for network in (each for each in self.world.chains if "eip155" in each):
            self.permits[network] = Permits(self.world, network, self.random)
            await self.permits[network].approve()
            # Only on EVM can a new wallet be paid directly without being set up first.
            self.direct.append(await self.world.seller(network))
        for seller in self.sellers:
            receiver = await exits.enter_async_context(open_receiver())
            self.receivers[seller.id] = await receiver.subscribe(seller)

    async def update_all_sellers(self):
        """Returns once no purchase uses the addresses that its seller was first given."""
        self.up_to_date_share = 1
        await holds(lambda: not self._with_first_terms, "the purchases on the first terms")

    async def buy_together(self):
        """Enough authorizations at once, on one EVM network, for each puller to get several."""
        if self.permits:
            network = self.random.choice(list(self.permits))
            await asyncio.gather(*(self.buy(network) for _ in range(TOGETHER)))

    def count_shared_pulls(self):
        """By the hashes that sellers were told."""
        self.events[SHARED] = sum(count for count in self._told.values() if count > 1)

    async def buy(self, network=None):
        """One purchase. The buyer signs anew when a payment is refused."""
        is_up_to_date = self.random.random() < self.up_to_date_share
        with nullcontext() if is_up_to_date else self._first_terms():
            await self._buy(is_up_to_date, network)

    @asynccontextmanager
    async def treasury(self, network):
        """Gives the address for a new channel, which its seller uses for as long as it sells."""
        seller, first = self.immediate[0], self.world.chains[network].genesis.treasury
        # One that has asked may have been told the first address too.
        with self._first_terms():
            is_up_to_date = self.random.random() < self.up_to_date_share
            address = (
                (await self._advertised(seller, network))["pay_to"] if is_up_to_date else first
            )
        with self._first_terms() if address == first else nullcontext():
            yield address

    @contextmanager
    def _first_terms(self):
        self._with_first_terms += 1
        yield
        self._with_first_terms -= 1

    async def supported(self, seller, network, scheme):
        """The `extra` of a kind."""

        async def listed():
            with suppress(aiohttp.ClientError, TimeoutError):
                kinds = (await seller.api("GET", "/supported"))[1].get("kinds", ())
                return [k for k in kinds if (k["scheme"], k["network"]) == (scheme, network)]

        return (await until(listed, f"{scheme} on {network}"))[0]["extra"]

    async def _advertised(self, seller, network):
        url = f"{self.world.stack.gateway}/discover?merchantId={seller.id}"

        async def discovered():
            with suppress(aiohttp.ClientError, TimeoutError):
                return (await self.world.request("GET", url))[1].get("acceptedNetworks")

        [terms] = [each for each in await until(discovered, url) if each["network"] == network]
        if network in self.permits:
            named = (await self.supported(seller, network, "upto"))["facilitatorAddress"]
        else:
            named = self.fee_payer = terms["extra"].get("feePayer", self.fee_payer)
        return {"pay_to": terms["payTo"], "fee_payer": named}

    async def _buy(self, is_up_to_date, together_on):
        sellers = [
            s for s in self.sellers if s not in self.direct or together_on in (None, s.network)
        ]
        seller = self.random.choice(sellers)
        direct = seller in self.direct
        network = seller.network if direct else self.random.choice(list(self.world.chains))
        network = together_on or network
        units = self.world.chains[network].network.units_per_millionth
        amount = self.random.randrange(10_000 * units, 500_000 * units)
        kind = next(self._kinds) if network in self.permits and not together_on else None
        if direct and kind and kind.is_preempted:
            # Into a merchant's wallet, a pull from before /settle is rightly refused.
            seller, direct = self.random.choice(self.immediate), False
        for _ in range(MAX_REFUSALS_IN_A_ROW):
            terms = await self._advertised(seller, network) if is_up_to_date else {}
            terms |= {"pay_to": seller.wallet} if direct else {}
            if kind:
                is_paid = await self._pay_by_permit2(kind, seller, network, amount, terms)
            else:
                is_paid = await self._pay(await self.world.sign(seller, network, amount, **terms))
            if is_paid:
                return
        raise AssertionError(f"a buyer was refused again and again: {self.refusals[-1]}")

    async def _pay_by_permit2(self, kind, seller, network, amount, terms):
        permits = self.permits[network]
        async with permits.buyer(kind) as key:
            payment, offered = await permits.sign(kind, key, seller, amount, **terms)
            if not await self.verify(seller, network, offered):
                return False
            if kind.is_preempted:
                await permits.submit_as_stranger(payment)
            is_paid = await self._pay(payment, is_spent=kind.is_preempted)
        self.events[kind.event] += is_paid
        return is_paid

    async def _pay(self, payment, *, is_spent=False):
        self.signed.append(payment)
        replies = await self.sell(payment.seller, payment.network, payment.body, is_spent=is_spent)
        # A charge of zero makes no settlement.
        if replies and payment.amount:
            payment.id = replies[0]["extra"]["settlementId"]
            self.paid.append(payment)
            self._told.update({reply["transaction"] for reply in replies if reply["success"]})
        return bool(replies)

    async def sell(self, seller, network, body, *, is_spent=False):
        """Settles a payment or a deposit. Gives the replies for which the seller serves.

        If a stranger has spent it, the buyer has paid, so it must be served in the end.
        """
        for _ in range(MAX_REFUSALS_IN_A_ROW):
            replies = await self._present(seller, network, body)
            if (served := [r for r in replies if answer_in(r) in self.SERVED]) or not is_spent:
                return served
            if any(answer_in(reply).startswith(PAYERS_FAULT) for reply in replies):
                break
            await asyncio.sleep(PAUSE_AFTER_REFUSAL_SECONDS)
        raise AssertionError(f"the buyer has paid, and was refused: {replies}")

    async def _present(self, seller, network, body):
        is_keyless = self.random.random() < self.keyless_share
        # A third are presented twice at once.
        callers = self.random.choice((1, 1, 2))
        keys = [None if is_keyless else secrets.token_hex(16) for _ in range(callers)]
        replies = await asyncio.gather(*(self.ask(seller, "settle", body, key) for key in keys))
        answers = [self._note(network, reply) for reply in replies]
        assert answers.count("success") <= 1, f"two successes: {replies}"
        if "success" not in answers and "duplicate_settlement" in answers:
            assert is_keyless, f"a success was lost despite its key: {replies}"
            self.unheard += 1
        return replies

    async def verify(self, seller, network, body):
        """Gives the reply if it says valid."""
        if (reply := await self.ask(seller, "verify", body))["isValid"]:
            return reply
        self._note(network, reply)
        await asyncio.sleep(PAUSE_AFTER_REFUSAL_SECONDS)
        return None

    async def ask(self, seller, route, body, key=None):
        """Repeats the request until its reply decides something."""
        url, headers = f"{seller.url}/{route}", {"Idempotency-Key": key} if key else {}
        while True:
            with suppress(aiohttp.ClientError, TimeoutError):
                _, reply = await self.world.request("POST", url, seller.key, body, headers)
                if answer_in(reply) not in UNDECIDED:
                    return reply
            await asyncio.sleep(0.5)

    def _note(self, network, reply):
        self.answers[answer := answer_in(reply)] += 1
        if answer not in self.SERVED:
            self.refusals.append((network, reply.get("errorMessage", reply.get("invalidMessage"))))
        return answer


def answer_in(reply):
    if reply.get("success") or reply.get("isValid"):
        return "success"
    return reply.get("errorReason", reply.get("invalidReason"))
