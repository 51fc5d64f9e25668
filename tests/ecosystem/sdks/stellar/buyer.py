"""Runs the stock `@x402/stellar` buyer against a local chain, from an environment of its own."""

import asyncio
import json
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.ecosystem.sdks.node import beside_node_modules

HERE = Path(__file__).parent
SCRIPTS = (HERE / "buyer.mjs", HERE.parent / "hosts/loopback.mjs")


async def sign(chain, key, requirements):
    """The `payload` that the buyer makes for these x402 requirements."""
    return await _run(chain, key, requirements=requirements)


async def buy(chain, key, url):
    """Fetches a paid resource. Gives its `status`, `body` and `receipt`."""
    return await _run(chain, key, url=url)


async def _run(chain, key, **job):
    with TemporaryDirectory() as scratch:
        script, _ = await asyncio.to_thread(beside_node_modules, HERE, SCRIPTS, Path(scratch))
        return await _run_script(script, chain, key, job)


async def _run_script(script, chain, key, job):
    details = chain.local.details(chain.site)
    process = await asyncio.create_subprocess_exec(
        "node",
        script,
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
