"""The seller and buyer in examples/: the unmodified `x402` package, with its default timeouts."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from tests.ecosystem.sdks.purchases import OutOfPatience, judge, new_buyers, until_served
from tests.support.paths import ROOT
from tests.support.world import ARBITRUM, BASE
from tollway.devnet.evm.genesis import new_key

EXAMPLES = ROOT / "examples"


@asynccontextmanager
async def example(name, *arguments, **env):
    # It inherits no proxy, so it can only call the addresses that it is given.
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        EXAMPLES / name,
        *arguments,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if name == "buyer.py" else None,
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


@asynccontextmanager
async def selling(seller, network, pay_to, name="seller.py", *more):
    options = ("--facilitator", seller.url, "--network", network, "--pay-to", pay_to, "--port", "0")
    async with example(name, *options, *more, TOLLWAY_API_KEY=seller.key) as process:
        url = (await process.stdout.readline()).decode().removeprefix("Selling ").strip()
        # The first request makes it ask for /supported, which is no part of a payment's time.
        assert (await seller.world.request("GET", url))[0] == 402
        yield url


async def buy(url, key):
    async with example("buyer.py", url, BUYER_KEY=key) as process:
        output = (await process.communicate())[0].decode()
    if output.startswith("No answer in time"):
        raise OutOfPatience(output)
    return process.returncode, output


@pytest.mark.parametrize(
    ("network", "sellers_network", "direct"),
    [(ARBITRUM, ARBITRUM, False), (BASE, ARBITRUM, False), (BASE, BASE, True)],
    ids=["same chain", "across chains", "direct"],
)
async def test_the_seller_receives_the_quote_to_the_unit(shared, network, sellers_network, direct):
    seller, [key] = await shared.seller(sellers_network), await new_buyers(shared, network)

    async with selling(seller, network, seller.wallet if direct else seller.pay_to[network]) as url:
        (status, output), tries = await until_served(lambda: buy(url, key))
        assert status == 0, output
        settlements = await judge(seller, network, key, tries, direct=direct)

    receipts = [f"Paid on {network} in {each['pullTxHash']}" for each in settlements]
    receipt, resource = output.splitlines()
    assert receipt in receipts
    assert resource == '{"weather":"sunny"}'
    assert {each["direct"] for each in settlements} == {direct}


async def test_a_buyer_without_money_is_told_so(shared):
    seller = await shared.seller(BASE)

    async with selling(seller, BASE, seller.pay_to[BASE]) as url:
        outcome, _ = await until_served(lambda: buy(url, new_key()))

    assert outcome == (1, "Refused: invalid_exact_evm_insufficient_balance\n")
