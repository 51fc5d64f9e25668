"""The stock x402 Solana SDK, which needs an environment of its own for its older solders."""

import asyncio
import json
import subprocess
from pathlib import Path

from tests.support.environments import python_with

HERE = Path(__file__).parent
LOCK = HERE / "requirements.lock"


async def _run(action, **order):
    # It inherits no proxy, so it can only call the addresses that it is given.
    process = await asyncio.create_subprocess_exec(
        *(await asyncio.to_thread(python_with, LOCK), HERE / "program.py", action),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={"PYTHONPATH": HERE.with_name("hosts")},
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
