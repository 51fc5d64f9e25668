import aiohttp
import pytest

from tests.chains.evm.bench import Bench, MovableClock
from tests.support.rpc_proxy import rpc_proxy
from tollway.devnet.chains import BASE, local_chain


@pytest.fixture(scope="package")
async def anvil(tmp_path_factory):
    async with local_chain(BASE, tmp_path_factory.mktemp("anvil")) as running:
        await running.rpc.call("evm_setIntervalMining", [0])
        yield running, MovableClock()


@pytest.fixture
async def bench(anvil):
    running, clock = anvil
    async with rpc_proxy(running.url) as proxy, aiohttp.ClientSession() as http:
        bench = Bench(running, proxy, http, clock)
        await bench.fund()
        yield bench
        await running.rpc.call("anvil_dropAllTransactions")
