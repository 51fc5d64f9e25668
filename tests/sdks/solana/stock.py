"""The stock x402 Solana SDK, which needs an environment of its own for its older solders."""

import asyncio
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tollway.devnet.cache import cached

HERE = Path(__file__).parent
LOCK = HERE / "requirements.lock"
# Where scripts/install puts uv when it is not on PATH.
TOOLS = HERE.parents[2] / ".tools/bin"


def _python():
    def install(folder):
        uv = shutil.which("uv", path=f"{os.environ['PATH']}{os.pathsep}{TOOLS}")
        assert uv, "uv is missing: run scripts/install"
        venv = folder / "venv"
        base = Path(sys.executable).resolve()
        subprocess.run([uv, "venv", "--quiet", "--python", base, venv], check=True)
        sync = [uv, "pip", "sync", "--quiet", "--compile-bytecode", "--python", venv, LOCK]
        subprocess.run(sync, check=True)

    stamp = hashlib.sha256(LOCK.read_bytes() + sys.version.encode()).hexdigest()[:12]
    return cached(f"x402-solana-{stamp}", install) / "venv/bin/python"


async def _run(action, **order):
    # With no environment it inherits no proxy, so it can only call the addresses that it is given.
    process = await asyncio.create_subprocess_exec(
        *(await asyncio.to_thread(_python), "-I", HERE / "program.py", action),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={},
    )
    try:
        answer, complaints = await process.communicate(json.dumps(order).encode())
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, complaints.decode()
    return json.loads(answer)


async def sign(rpc, key, requirements):
    """The `payload` that the stock buyer makes for these x402 v2 requirements."""
    return await _run("sign", rpc=rpc, key=key, requirements=requirements)


async def read(rpc, wallet, mint, tx_hash):
    """What solana-py sees: the wallet's `balance` and `history`, and the transaction's `fee`."""
    return await _run("read", rpc=rpc, wallet=wallet, mint=mint, tx_hash=tx_hash)


async def buy(chain, key, seller, price):
    """The stock buyer pays a stock seller that uses this `Seller`'s facilitator URL.

    Gives the seller's `status` and `body`, with its `receipt` or its `error`.
    """
    network = chain.site.network
    return await _run(
        "buy",
        rpc=chain.url,
        key=key,
        network=network,
        facilitator_url=seller.url,
        api_key=seller.key,
        pay_to=seller.pay_to[network],
        price=price,
    )
