"""How long an operator's searches by API take with a million settlements stored."""

import argparse

import uvloop

from benchmarks.serving import HEADING, open_planted, slow_paths, time_path
from tests.ecosystem.console.seeding import LARGEST_MERCHANT, hex_of, payer_of
from tests.support.world import BASE

LIMIT_MS = 100
SEARCHES = (
    "/settlements?step=attestation&buyerNetwork=solana&sellerNetwork=stellar&since=1h",
    "/settlements",
    "/settlements?status=failed",
    "/settlements?error=MINT_PENDING",
    "/settlements?status=refunding",
    "/settlements?status=accruing",
    "/settlements?status=settled",
    "/settlements?status=refunded",
    "/settlements?unclaimed=true",
    "/settlements?buyerNetwork=solana&sellerNetwork=stellar",
    "/settlements?protocol=mpp&until=7d",
    f"/settlements?merchantId={LARGEST_MERCHANT}",
    "/settlements?merchantId=mer_17&status=failed",
    "/settlements?externalId=order-77777",
    "/settlements?externalId=order-77777&status=settled",
    f"/settlements?payer={payer_of(5, BASE)}",
    f"/settlements?txHash=0x{hex_of('pull5')}",
    f"/settlements/0x{hex_of('mint5')}",
    "/settlements/counts?since=1h",
    "/settlements/counts?since=24h",
    "/settlements/counts?status=failed",
)
# These read every row, and have no target. The route has no traffic.
SCANS = ("/settlements/counts", f"/settlements?buyerNetwork=stellar&sellerNetwork={BASE}")


async def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settlements", type=int, default=1_000_000)
    options = parser.parse_args(arguments)
    async with open_planted(options.settlements, merchants=10_000) as world:
        headers = {"Authorization": f"Bearer {world.stack.admin_token}"}
        print(HEADING)
        slow = await slow_paths(world, SEARCHES, headers, LIMIT_MS)
        for path in SCANS:
            await time_path(world, path, headers, runs=3)
    if slow:
        raise SystemExit(f"over {LIMIT_MS} ms: {'; '.join(slow)}")


if __name__ == "__main__":
    uvloop.run(main())
