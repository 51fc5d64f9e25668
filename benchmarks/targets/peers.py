"""/verify and /settle beside the facilitators of the x402 SDKs, each with one gas key."""

from statistics import median

from benchmarks import facilitators
from benchmarks.measuring import CENT
from benchmarks.targets.markets import CALLERS, as_init_writes, local_market
from benchmarks.targets.run import Target, expect, spread

ROUTES = ("verify", "settle")
BOUNDS = {"Python": 20, "TypeScript": 10}
RATIOS = {
    (sdk, route): Target(f"`/{route}` a second, beside the {sdk} SDK's", "{}×", bound, True)
    for sdk, bound in BOUNDS.items()
    for route in ROUTES
}
TARGETS = tuple(RATIOS.values())

PROGRAMS = {"Python": "Python", "TypeScript": "TypeScript, batching"}
# For each route, the payments in a run and the callers with which that side does best.
LOADS = {
    "Tollway": {"verify": (6000, CALLERS["verify"]), "settle": (4500, CALLERS["settle"])},
    "Python": {"verify": (256, 64), "settle": (256, 64)},
    "TypeScript": {"verify": (1024, 256), "settle": (1536, 512)},
}


async def measure(run):
    folder = run.folder / "peers"

    def settings(config):
        facilitators.keep_one_gas_key(config, folder)
        return as_init_writes()

    async with local_market(folder, settings) as market:
        ours = await _rates(run, market, market.seller, LOADS["Tollway"])
        await market.pay_out()
        for sdk, program in PROGRAMS.items():
            async with facilitators.reference(market.world, program) as other:
                sold = market.sold
                theirs = await _rates(run, market, other, LOADS[sdk])
            await market.check_pulled()
            expect(await other.balance() == (market.sold - sold) * CENT, f"{sdk} did not pay")
            for route in ROUTES:
                ratio = median(ours[route]) / median(theirs[route])
                detail = f"{spread(ours[route])} against {spread(theirs[route])}"
                run.record(RATIOS[sdk, route], ratio, detail)


async def _rates(run, market, seller, loads):
    async def rate(route, count, callers):
        bodies = await market.buyers.sign(seller, run.sized(count))
        seconds = await market.send(route, bodies, callers, seller)
        await market.until_final()
        return len(bodies) / seconds

    rates = {}
    for route, (count, callers) in loads.items():
        await rate(route, count // 4, callers)
        rates[route] = [await rate(route, count, callers) for _ in run.rounds(3)]
    return rates
