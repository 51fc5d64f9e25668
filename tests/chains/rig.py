"""One network's three ports on a local chain, with a journal in memory in the sender's place."""

import asyncio
from itertools import count

import msgspec

from tollway.chains.families import adapter_of
from tollway.chains.ports import Attempt, Depth, Mined, NeedsUpkeep, SignerState, Terms
from tollway.clock import wall_clock
from tollway.messages.calls import Pull

PATIENCE_SECONDS = 90


class Rig:
    def __init__(self, running, *, network=None, rpc=None, keys=None, clock=wall_clock):
        self.running = running
        self.network = network or running.network
        self.rpc = rpc or running.rpc
        self.keys = keys or running.keys
        self.clock = clock
        self.buyer_key = running.genesis.buyer_keys[0]
        self.next_slots = {}
        self.retired = set()
        self.attempts = []
        self._open = {}
        self._effects = count(1)
        self.restart()

    def restart(self):
        """New adapters that remember nothing, as in a process that has just started."""
        adapter, arguments = adapter_of(self.network), (self.network, self.rpc, self.clock)
        self.verifier = adapter.verifier(*arguments)
        self.chain = adapter.chain(*arguments, self.keys)
        self.treasury = adapter.treasury(*arguments)

    def units(self, millionths):
        return millionths * self.network.units_per_millionth

    # Buying

    @property
    def buyer(self):
        return self.running.local.address_of(self.buyer_key)

    def terms(self, amount, pay_to=None):
        extra = dict(self.verifier.supported_extra())
        if self.network.family == "evm":
            extra |= {"name": self.network.eip712_name, "version": self.network.eip712_version}
        return Terms(
            asset=self.network.usdc,
            pay_to=pay_to or self.network.treasury,
            amount=amount,
            max_timeout_seconds=300,
            extra=extra,
        )

    async def payload(self, terms):
        requirements = {
            "scheme": "exact",
            "network": self.network.id,
            "asset": terms.asset,
            "amount": str(terms.amount),
            "payTo": terms.pay_to,
            "maxTimeoutSeconds": terms.max_timeout_seconds,
            "extra": terms.extra,
        }
        return await self.running.local.sign_payment(self.running.rpc, self.buyer_key, requirements)

    async def verify(self, payload, terms):
        return await self.verifier.check(self.verifier.parse(payload, terms), terms)

    async def pull(self, amount, pay_to=None):
        terms = self.terms(amount, pay_to)
        return Pull(await self.verify(await self.payload(terms), terms))

    # Sending

    def lanes(self):
        signers = [attempt.signed.signer for attempt in self._open.values()]
        return {
            signer: SignerState(
                self.next_slots.get(signer, 0), signers.count(signer), signer in self.retired
            )
            for signer in self.chain.signers
        }

    def commit(self, effect_key, call, signed, number=1):
        """Through JSON and back, so that nothing is kept that a database would lose."""
        attempt = Attempt(
            effect_key=effect_key, number=number, call=call, signed=signed, signed_at=self.clock()
        )
        attempt = msgspec.json.decode(msgspec.json.encode(attempt), type=Attempt)
        if signed.slot is not None:
            used = self.next_slots.get(signed.signer, 0)
            assert signed.slot >= used or number > 1, "a slot was given out twice"
            self.next_slots[signed.signer] = max(used, signed.slot + 1)
        self._open[effect_key] = attempt
        self.attempts.append(attempt)
        return attempt

    async def sign(self, *calls):
        """An attempt for each call, committed and not sent."""
        keys = [f"effect-{next(self._effects)}" for _ in calls]
        drafts = await asyncio.gather(*map(self.chain.prepare, keys, calls))
        answers = await self.chain.sign(drafts, self.lanes())
        return [self.commit(*each) for each in zip(keys, calls, answers, strict=True)]

    async def send(self, *calls):
        attempts = await self.sign(*calls)
        await self.chain.broadcast([attempt.signed for attempt in attempts])
        return attempts

    async def fate(self, attempt):
        return (await self.chain.observe([attempt]))[attempt.signed.tx_hash]

    async def final(self, attempt):
        async def is_final():
            fate = await self.fate(attempt)
            return fate if isinstance(fate, Mined) and fate.depth is Depth.FINAL else None

        fate = await self.until(is_final)
        self._open.pop(attempt.effect_key, None)
        return fate

    async def land(self, call):
        """The call's final proof, after whatever chores it needs."""
        try:
            [attempt] = await self.send(call)
        except NeedsUpkeep as need:
            await self.land(need.upkeep)
            return await self.land(call)
        fate = await self.final(attempt)
        assert fate.proof, fate
        return fate.proof

    async def until(self, ask):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not (answer := await ask()):
                await self.tick()
        return answer

    async def tick(self):
        await self.chain.next_block()

    # Reading the treasury's past

    async def history_since(self, cursor):
        """Every page as one."""
        movements = []
        while True:
            page = await self.treasury.history(cursor)
            movements, cursor = [*movements, *page.movements], page.cursor
            if page.balance is not None:
                return msgspec.structs.replace(page, movements=movements)

    async def signings_since(self, cursor):
        hashes = []
        while True:
            page = await self.treasury.signings(cursor)
            hashes, cursor = [*hashes, *page.tx_hashes], page.cursor
            if page.caught_up:
                return msgspec.structs.replace(page, tx_hashes=hashes)
