"""Gas per payment against batch size, from every block of both chains."""

import argparse
import asyncio
import tempfile
from pathlib import Path

import uvloop

from tests.support.gas import gas_since, heights
from tests.support.world import ARBITRUM, BASE, open_world

CENT = 10_000
AT_ONCE = 100


async def measure(world, size):
    """To a wallet that has never held USDC."""
    quote = await world.quote(BASE, ARBITRUM, CENT)
    net = CENT - int(quote["platformFee"]) - int(quote["pullFee"])
    seller = await world.seller(ARBITRUM, payout={"threshold": net * size, "maxAgeSeconds": 3600})
    before = await heights(world, [BASE, ARBITRUM])
    for paid in range(0, size, AT_ONCE):
        count = min(AT_ONCE, size - paid)
        payments = await asyncio.gather(*(world.pay(seller, BASE, CENT) for _ in range(count)))
    await payments[0].reaches("settled")
    gas, transactions = map(sum, zip(*(await gas_since(world, before)).values(), strict=True))
    fees = 1 - await seller.balance() / (size * CENT)
    return f"| {size:,} | {transactions:,} | {gas / size:,.0f} | {fees:.1%} |"


async def main(sizes):
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(Path(folder), settings={}, networks=[BASE, ARBITRUM]) as world:
            # The first burn is preceded by an approval, which is made once.
            await measure(world, 1)
            print("| Payments in the batch | Transactions | Gas a payment | Default fees |")
            print("|---:|---:|---:|---:|")
            for size in sizes:
                print(await measure(world, size), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 2, 5, 10, 50, 200, 1000])
    uvloop.run(main(parser.parse_args().sizes))
