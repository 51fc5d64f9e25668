"""A stack with buyers, set up as `tollway init` would, whose money is judged by the chains."""

import tomllib
from contextlib import asynccontextmanager

from benchmarks.buyers import Buyers
from benchmarks.callers import drive
from benchmarks.compare import VERDICTS
from benchmarks.measuring import CENT, NOT_FINAL, all_settled, until_none
from benchmarks.targets.run import expect
from tests.support.mainnet import MAINNET, open_mainnet
from tests.support.world import ARBITRUM, BASE, open_world
from tollway.cli.init import configuration
from tollway.devnet import files

NETWORKS = (BASE, ARBITRUM)
# Paid only when the benchmark says so.
ON_REQUEST = {"threshold": 10**12, "maxAgeSeconds": 86400}
# A window of a minute must not hold all of a job that runs every five.
NO_AUDIT = {"audit": {"periodSeconds": 10**8}}
# Below `limits.maxBacklog`.
CALLERS = {"verify": 128, "settle": 1500}
# Where things are, and the keys to them, are for the local stack to say.
OF_THE_STACK = {
    "database": {"url": None},
    "nats": {"urls": None},
    "webhooks": {"encryptionKeys": None},
    "gateway": dict.fromkeys(("listen", "adminListen", "adminToken")),
    "networks": {
        network: dict.fromkeys(
            ("rpcUrls", "treasury", "treasuryKey", "gasAddresses", "gasKeys", "authorizerKeys")
        )
        | {"finalDepth": None}
        for network in NETWORKS
    },
}
# anvil's gas costs a thousand times a rollup's, so at init's price a cent would not pay its fee.
CHEAP_GAS = {"prices": {"dollars": {"ethereum": 2.5}}}


def as_init_writes(*changes):
    settings = tomllib.loads(configuration(NETWORKS))
    for each in (OF_THE_STACK, CHEAP_GAS, *changes):
        settings = files.merged(settings, each)
    return settings


def on_each_network(**settings):
    return {"networks": dict.fromkeys(NETWORKS, settings)}


class Market:
    """One merchant, paid on the other chain. Beside a second, `fairShares` would pace its load."""

    def __init__(self, world, buyers, seller):
        self.world, self.buyers, self.seller = world, buyers, seller
        # How many payments were answered with success.
        self.sold = 0
        self._treasury_held = None

    @classmethod
    async def open(cls, world, payout):
        seller = await world.seller(ARBITRUM, **({"payout": payout} if payout else {}))
        market = cls(world, await Buyers.funded(world), seller)
        market._treasury_held = await market._treasury()
        return market

    async def sign(self, count):
        return await self.buyers.sign(self.seller, count)

    async def send(self, route, bodies, callers=None, seller=None):
        """Gives the seconds to the last reply."""
        callers, seller = min(callers or CALLERS[route], len(bodies)), seller or self.seller
        url = f"{seller.url}/{route}"
        seconds, _ = await drive(url, seller.key, bodies, callers, VERDICTS[route])
        self.sold += len(bodies) if route == "settle" else 0
        return seconds

    async def warm_up(self, count=1):
        """The treasury's first burn comes with an approval, and caches start empty."""
        await self.send("settle", await self.sign(count))
        await self.pay_out()

    async def pulls_not_final(self):
        return (await self.world.sql(f"SELECT count(*) FROM {NOT_FINAL}"))[0][0]

    async def until_final(self):
        await until_none(self.world, NOT_FINAL)

    async def pay_out(self):
        await self.until_final()
        await self.seller.pay_now()
        await all_settled(self.world)
        await self.check_paid()

    async def check_pulled(self):
        """The buyers are poorer by each success, and by nothing else."""
        spent = await self.buyers.spent()
        expect(spent == self.sold * CENT > 0, f"{self.sold} cents were sold, and {spent} left")

    async def check_paid(self):
        """What the buyers lost, the seller holds, but for fees that are in the treasury."""
        await self.check_pulled()
        received = await self.seller.balance()
        fees, gross = await self._treasury() - self._treasury_held, self.sold * CENT
        is_exact = received + fees == gross and 0 <= fees < received
        expect(is_exact, f"of {gross}, the seller has {received} and the treasury {fees}")

    async def _treasury(self):
        chain = self.world.chains[BASE]
        return await chain.balance(chain.genesis.treasury)


def local_market(folder, settings, *, payout=ON_REQUEST, **options):
    """1 s blocks, and finality after three."""
    stack = {"networks": NETWORKS, "block_seconds": 1} | options
    return _market(open_world(folder, settings=settings, **stack), payout)


def mainnet_market(folder, *changes, payout=ON_REQUEST, profile=MAINNET):
    settings = as_init_writes(*changes)
    return _market(open_mainnet(folder, profile, settings=settings, networks=NETWORKS), payout)


def finalize_at_once(world):
    for node in world.proxies.values():
        node.tag.lag_blocks = 0


async def finalize_late(world):
    """Back to the profile's lag, with all so far final. It is slow on a chain with much state."""
    for node in world.proxies.values():
        node.tag.lag_blocks = node.profile.lag_blocks
        await node.skip_ahead()


@asynccontextmanager
async def _market(opening, payout):
    async with opening as world:
        try:
            yield await Market.open(world, payout)
        finally:
            # Nothing is kept, so no service need drain, and no chain save its blocks.
            for name in reversed(world.stack.supervisor.names):
                if name != "postgres":
                    await world.stack.kill(name, hold=True)
