"""JetStream's work queues, at their worst."""

import asyncio
from collections import defaultdict

from tollway.bus.streams import DEDUPE_SECONDS
from tollway.loops import Outage


class Bus:
    def __init__(self, sim, ack_wait_seconds):
        self.sim, self.ack_wait_seconds = sim, ack_wait_seconds
        self.waiting = defaultdict(list)
        self.takers = defaultdict(list)
        self.generation = 0
        self._seen = {}

    def accept(self, letter):
        sim, now = self.sim, self.sim.loop.now
        if now < self._seen.get(letter.message_id, 0):
            return
        self._seen[letter.message_id] = now + DEDUPE_SECONDS
        if sim.strikes("bus: dropped", letter.message_id):
            return
        for _ in range(1 + sim.strikes("bus: repeated", letter.message_id)):
            late = sim.strikes("bus: delayed", letter.message_id)
            delay = sim.random.choice((2, 10, 40, DEDUPE_SECONDS + 5)) if late else 0.02
            self.offer_later(delay, letter, 1)

    def offer_later(self, delay, letter, count):
        arguments = (letter, count, self.generation)
        return self.sim.outside(delay, self._offer, *arguments)

    def _offer(self, letter, count, generation):
        if generation != self.generation:
            return
        self.waiting[letter.subject].append((letter, count))
        takers = self.takers[letter.subject]
        takers[:] = [taker for taker in takers if not taker.done()]
        if takers:
            self.sim.random.choice(takers).set_result(None)

    def lose_stream(self):
        self.generation += 1
        self.waiting.clear()
        self._seen.clear()


class Connection:
    """One process's `Publisher`."""

    def __init__(self, bus, process):
        self._bus, self._process = bus, process

    async def publish(self, letter):
        sim = self._bus.sim
        await self._process.hop()
        fails = sim.strikes("bus: publish fails", letter.message_id)
        if not fails or sim.random.random() < 0.5:
            self._bus.accept(letter)
        await self._process.hop()
        if fails:
            raise Outage("NATS did not answer")

    async def announce(self, subject, body):
        await self._process.hop()

    def inbox(self, subject):
        return Inbox(self._bus, self._process, subject)


class Inbox:
    def __init__(self, bus, process, subject):
        self._bus, self._process, self._subject = bus, process, subject

    async def take(self, most):
        bus, subject = self._bus, self._subject
        while not bus.waiting[subject]:
            self._process.check_pulse()
            bus.takers[subject].append(taker := asyncio.get_running_loop().create_future())
            await taker
        self._process.check_pulse()
        return [Delivery(bus, self._process, *taken) for taken in bus.waiting.pop(subject)]

    async def close(self):
        self._process.check_pulse()


class Delivery:
    def __init__(self, bus, process, letter, count):
        self.letter, self.count = letter, count
        self._bus, self._process = bus, process
        self._again = bus.offer_later(bus.ack_wait_seconds, letter, count + 1)

    async def finish(self):
        await self._process.hop()
        if not self._bus.sim.strikes("bus: ack lost", self.letter.message_id):
            self._again.cancel()

    async def heartbeat(self):
        self._put_off(self._bus.ack_wait_seconds)

    async def hand_back(self):
        self._put_off(0)

    def _put_off(self, seconds):
        self._process.check_pulse()
        self._again.cancel()
        self._again = self._bus.offer_later(seconds, self.letter, self.count + 1)
