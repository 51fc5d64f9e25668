"""How long an operator's searches take with a million settlements stored."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import asyncpg
import uvloop

from tests.ecosystem.console.seeding import hex_of, payer_of, seed
from tests.support.world import BASE, open_world

LIMIT_MS = 100
STUCK = "step=attestation&buyerNetwork=solana&sellerNetwork=stellar&since=1h"
SEARCHES = {
    "stuck attestations, a route, an hour": f"/settlements?{STUCK}",
    "  in the console": f"/console/settlements?{STUCK}",
    "newest": "/settlements",
    "failed": "/settlements?status=failed",
    "one error code": "/settlements?error=MINT_PENDING",
    "a status that nothing has": "/settlements?status=refunding",
    "accruing": "/settlements?status=accruing",
    "settled": "/settlements?status=settled",
    "refunded": "/settlements?status=refunded",
    "unclaimed": "/settlements?unclaimed=true",
    "a route": "/settlements?buyerNetwork=solana&sellerNetwork=stellar",
    "a protocol, a week ago": "/settlements?protocol=mpp&until=7d",
    "a merchant": "/settlements?merchantId=mer_17",
    "a merchant's failures": "/settlements?merchantId=mer_17&status=failed",
    "an order": "/settlements?externalId=order-77777",
    "an order, among the settled": "/settlements?externalId=order-77777&status=settled",
    "a payer": f"/settlements?payer={payer_of(5, BASE)}",
    "a pull's hash": f"/settlements?txHash=0x{hex_of('pull5')}",
    "one settlement, by its mint": f"/settlements/0x{hex_of('mint5')}",
    "counts of an hour": "/settlements/counts?since=1h",
    "counts of a day": "/settlements/counts?since=24h",
    "counts of all failures": "/settlements/counts?status=failed",
    "console: overview": "/console/",
    "console: payouts": "/console/payouts",
}
# These read every row, and have no target.
SCANS = {
    "counts of everything": "/settlements/counts",
    "a route without traffic, no window": f"/settlements?buyerNetwork=stellar&sellerNetwork={BASE}",
}


async def timings(world, path, headers, runs):
    found = []
    for _ in range(runs):
        began = time.perf_counter()
        async with world.http.get(world.stack.admin + path, headers=headers) as response:
            body = await response.read()
        found.append((time.perf_counter() - began) * 1e3)
        if response.status != 200 or response.history:
            raise RuntimeError(f"{path}: {response.status} {body[:300]}")
    return found, body.count(b'"settlementId"') or body.count(b"<tr class")


async def measure(world, options):
    connection = await asyncpg.connect(world.stack.database)
    await seed(connection, options.settlements)
    await connection.execute("VACUUM ANALYZE")
    await connection.close()

    token = world.stack.admin_token
    sign_in = f"{world.stack.admin}/console/sign-in"
    async with world.http.post(sign_in, data={"token": token}, allow_redirects=False) as response:
        cookie = response.headers["Set-Cookie"].partition(";")[0]
    headers = {"Authorization": f"Bearer {token}", "Cookie": cookie}

    print(f"{options.settlements:,} settlements{'rows':>26}{'first ms':>10}{'median ms':>11}")
    slow = []
    for name, path in (SEARCHES | SCANS).items():
        # More than five, after which PostgreSQL may stop planning for the values at hand.
        spent, rows = await timings(world, path, headers, 15 if name in SEARCHES else 3)
        print(f"{name:42}{rows or '':5}{spent[0]:10.0f}{median(spent):11.0f}", flush=True)
        if name in SEARCHES and median(spent) >= LIMIT_MS:
            slow.append(name)
    if slow:
        raise SystemExit(f"over {LIMIT_MS} ms: {'; '.join(slow)}")


async def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settlements", type=int, default=1_000_000)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(Path(folder), settings={}, services=["gateway"]) as world:
            await measure(world, options)


if __name__ == "__main__":
    uvloop.run(main())
