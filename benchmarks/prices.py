"""Fees earned against gas spent on all sixteen routes, while gas moves a hundredfold."""

import argparse
import asyncio
import sys
import tempfile
from itertools import product
from pathlib import Path

import uvloop

from tests.support.gas_market import open_market
from tests.support.world import NETWORKS
from tollway.chains.solana.chain import PRICE_AGE_SECONDS


async def main(steps):
    routes, rounds = list(product(NETWORKS, repeat=2)), []
    with tempfile.TemporaryDirectory() as folder:
        async with open_market(Path(folder), NETWORKS) as market:
            names = {id: chain.network.name.split()[0] for id, chain in market.world.chains.items()}
            await market.warm_up(NETWORKS)
            for times in steps:
                await market.move_to(times)
                await asyncio.sleep(PRICE_AGE_SECONDS)  # Solana's senders keep a price this long.
                rounds.append(await market.sell(routes))
    print("| Route | " + " | ".join(f"Gas at {times}: spent, earned" for times in steps) + " |")
    print("|---|" + "---:|" * len(steps))
    for route, *sales in zip(routes, *rounds, strict=True):
        cells = (f"${float(s.spent) / 1e6:.4f}, {float(s.earned / s.spent):.0%}" for s in sales)
        print(f"| {' to '.join(map(names.get, route))} | {' | '.join(cells)} |")
    sales = [sale for each in rounds for sale in each]
    uncovered = sum(sale.earned < sale.spent for sale in sales)
    misquoted = sum(sale.received != sale.quoted for sale in sales)
    print(f"\n{len(sales)} payments: {uncovered} at a loss, {misquoted} unlike their quote")
    return bool(uncovered or misquoted)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 100, 1])
    sys.exit(uvloop.run(main(parser.parse_args().times)))
