"""Runs the stock `@x402/stellar` buyer against a local chain, from an environment of its own."""

import asyncio
import json
import os
import shutil
import subprocess
from hashlib import sha256
from pathlib import Path

from tollway.devnet.cache import cached

FILES = [Path(__file__).with_name(n) for n in ("package.json", "package-lock.json", "buyer.mjs")]


def install():
    def fill(into):
        for file in FILES:
            shutil.copy(file, into)
        subprocess.run(
            ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=into, check=True
        )

    version = sha256(b"".join(file.read_bytes() for file in FILES)).hexdigest()[:12]
    return cached(f"x402-stellar-buyer-{version}", fill)


async def sign(chain, key, requirements):
    """The `payload` that the buyer makes for these x402 requirements."""
    return await _run(chain, key, requirements=requirements)


async def buy(chain, key, url):
    """Fetches a paid resource. Gives its `status`, `body` and `receipt`."""
    return await _run(chain, key, url=url)


async def _run(chain, key, **job):
    details = chain.local.details(chain.site)
    process = await asyncio.create_subprocess_exec(
        "node",
        await asyncio.to_thread(install) / "buyer.mjs",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # Nothing else, so that no proxy setting reaches it.
        env={"PATH": os.environ["PATH"], "NODE_EXTRA_CA_CERTS": details["caFile"]},
    )
    job |= {"key": key, "network": chain.site.network, "rpc": details["rpcTls"]}
    output, errors = await process.communicate(json.dumps(job).encode())
    assert process.returncode == 0, errors.decode()
    return json.loads(output)
