"""/settle with keys in memory, and with the same load on a signer that takes 50 ms a call.

The signer is the real client of AWS KMS, and a stand-in that shares this process with the load.
"""

import argparse
import tempfile
from pathlib import Path

import uvloop

from benchmarks.measuring import BATCHING, CENT, all_settled, drive, signed
from benchmarks.settle import report
from tests.support.signers.aws import ENVIRONMENT, aws_kms
from tests.support.world import ARBITRUM, BASE, open_world
from tollway.chains.remote_keys import Curve
from tollway.config.secrets import keys_in

LEAST_SHARE = 0.5


def moved_to(kms, config):
    for table in config["networks"].values():
        for name in ("treasuryKey", "gasKeys"):
            secrets = (bytes.fromhex(key[2:]) for key in keys_in(table[name]))
            table[name] = ", ".join(kms.create(Curve.SECP256K1, each)[0] for each in secrets)
    return {}


async def rate(name, settings, options):
    stack = {"networks": (BASE, ARBITRUM), "block_seconds": 1, "replicas": options.replicas}
    with tempfile.TemporaryDirectory() as folder:
        async with open_world(Path(folder), settings=settings, env=ENVIRONMENT, **stack) as world:
            seller, chain = await world.seller(ARBITRUM, payout=BATCHING), world.chains[BASE]
            bodies = await signed(world, seller, options.payments)
            buyers = list(map(chain.local.address_of, chain.genesis.buyer_keys))
            before = sum([await chain.balance(buyer) for buyer in buyers])
            url = f"{seller.url}/settle"
            seconds, latencies = await drive(url, seller.key, bodies, options.callers, "success")
            await all_settled(world)
            after = sum([await chain.balance(buyer) for buyer in buyers])
            if before - after != CENT * len(bodies) or not await seller.balance():
                raise RuntimeError("the chains do not show each payment made once")
    report(name, seconds, latencies)
    return len(latencies) / seconds


async def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--payments", type=int, default=6000)
    parser.add_argument("--callers", type=int, default=600)
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--milliseconds", type=float, default=50)
    options = parser.parse_args(arguments)
    in_memory = await rate("/settle, keys in memory", {}, options)
    async with aws_kms() as kms:
        kms.conditions.delay_seconds = options.milliseconds / 1000
        name = f"/settle, a signer of {options.milliseconds:g} ms"
        share = await rate(name, lambda config: moved_to(kms, config), options) / in_memory
        calls = kms.conditions.served / options.payments
    print(f"It keeps {share:.0%} of the rate, with {calls:.2f} calls to the signer a payment.")
    return share >= LEAST_SHARE


if __name__ == "__main__":
    raise SystemExit(0 if uvloop.run(main()) else 1)
