"""What a stack has used: time, CPU, calls at its nodes, and gas."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass

from benchmarks.measuring import cpu_seconds
from benchmarks.targets.run import expect
from tests.support.gas import heights

SERVERS = ("postgres", "nats")


@dataclass
class Usage:
    seconds: float
    # Seconds, by service or server. The chains, Iris and the callers are no one's.
    cpu: Counter
    # By network and method. A batch counts as its members.
    calls: Counter

    @property
    def cores(self):
        return self.cpu.total() / self.seconds

    def calls_on(self, network):
        return sum(count for (on, _), count in self.calls.items() if on == network)

    def cpu_above(self, idle):
        """By process, less what it would have used at rest in that time."""
        share = self.seconds / idle.seconds
        return Counter({name: used - idle.cpu[name] * share for name, used in self.cpu.items()})

    def commonest_calls(self):
        methods = Counter()
        for (_, method), count in self.calls.items():
            methods[method] += count
        return ", ".join(f"{count:,} `{method}`" for method, count in methods.most_common(4))


class Meter:
    """Counts from when it is made."""

    def __init__(self, world):
        self._world = world
        self._names = [*world.stack.ops, *SERVERS]
        self._pids, self._cpu = self._running(), cpu_seconds(world)
        self._marks = {network: len(node.methods) for network, node in world.proxies.items()}
        self._began = time.perf_counter()

    def read(self):
        expect(self._running() == self._pids, "a process died, and its CPU time with it")
        cpu, calls = cpu_seconds(self._world), Counter()
        for network, node in self._world.proxies.items():
            calls.update((network, method) for method in node.methods[self._marks[network] :])
        used = Counter({n.removesuffix("-0"): cpu[n] - self._cpu[n] for n in self._names})
        return Usage(time.perf_counter() - self._began, used, calls)

    def _running(self):
        return [self._world.stack.supervisor.pid(name) for name in self._names]


async def used_in(world, seconds):
    meter = Meter(world)
    await asyncio.sleep(seconds)
    return meter.read()


async def receipts_since(world, earlier):
    """Of every transaction on each network after those heights."""
    receipts = []
    for network, height in (await heights(world, earlier)).items():
        for number in range(earlier[network] + 1, height + 1):
            receipts += await world.chains[network].rpc.call("eth_getBlockReceipts", [hex(number)])
    return receipts


def gas_of(receipts):
    return sum(int(receipt["gasUsed"], 16) for receipt in receipts)
