"""Two EVM chains and two replicas of everything, with a hand on each block and each request."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from time import time

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from eth_hash.auto import keccak

from tests.support.books import fill_treasuries, signed
from tests.support.evm_rules import SEND
from tests.support.rpc_proxy import result, rpc_proxy
from tests.support.world import ARBITRUM, BASE, QUICK_WATCH_SECONDS, World, until
from tollway.devnet import files
from tollway.devnet.evm.calls import call, transact
from tollway.devnet.evm.genesis import address_of, new_key
from tollway.devnet.stack import Options, Stack

BLOCK_SECONDS = 0.25


class Anvil:
    """One chain, as its miners, its token's owner and strangers act on it."""

    def __init__(self, chain, proxy, spare):
        self.rpc, self.network = chain.rpc, chain.network
        # The first and second of the services' RPC URLs. The second is down unless a test needs it.
        self.proxy, self.spare = proxy, spare
        self.base_fee = None
        self._mining = asyncio.Lock()
        self.reset()

    def reset(self):
        self.proxy.reset()
        self.spare.reset()
        self.spare.down, self.base_fee = True, None

    async def keep_mining(self):
        await self.rpc.call("evm_setIntervalMining", [0])
        while True:
            async with self._mining:
                await self.mine()
            await asyncio.sleep(BLOCK_SECONDS)

    def halted(self):
        """Inside, there are no blocks but those that the test mines."""
        return self._mining

    async def mine(self):
        if self.base_fee:
            await self.rpc.call("anvil_setNextBlockBaseFeePerGas", [hex(self.base_fee)])
        await self.rpc.call("evm_mine")

    async def height(self):
        return int(await self.rpc.call("eth_blockNumber"), 16)

    async def pass_blocks(self, count):
        wanted = await self.height() + count

        async def reached():
            return await self.height() >= wanted

        await until(reached, f"{count} blocks")

    async def reorganise(self, depth):
        """Replaces the last blocks with as many empty ones."""
        await self.rpc.call("anvil_reorg", [depth, []])
        await self.rpc.call("evm_setTime", [int(time())])

    @contextmanager
    def dropping(self):
        """The node says that it takes each transaction, and forgets it. Gives their hashes."""
        dropped = set()

        async def rule(call, forward):
            if call["method"] != SEND:
                return await forward(call)
            dropped.add(tx_hash := "0x" + keccak(bytes.fromhex(call["params"][0][2:])).hex())
            return result(tx_hash)

        with self.proxy.using(rule):
            yield dropped

    async def pooled(self, payment, step):
        """Waits until the node has the step's first attempt, and gives its hash."""
        tx_hash = (await signed(payment, step))["tx_hash"]
        await until(lambda: self.rpc.call("eth_getTransactionByHash", [tx_hash]), "a broadcast")
        return tx_hash

    async def send(self, contract, signature, *arguments):
        """From an account that is not Tollway's, and owns the contracts. Gives the hash."""
        [receipt] = await transact(self.rpc, call(contract, signature, *arguments))
        return receipt["transactionHash"]

    async def usdc(self, signature, *arguments):
        return await self.send(self.network.usdc, signature, *arguments)

    @asynccontextmanager
    async def paused(self):
        await self.usdc("pause()")
        try:
            yield
        finally:
            await self.usdc("unpause()")

    async def new_buyer(self, amount):
        key = new_key()
        await self.usdc("mint(address,uint256)", address_of(key), amount)
        return key

    async def submit(self, payment):
        """As anyone can who has seen the buyer's authorization."""
        payload = payment.body["paymentPayload"]["payload"]
        payer, to, *numbers, nonce = payload["authorization"].values()
        return await self.usdc(
            "transferWithAuthorization(address,address,uint256,uint256,uint256,bytes32,bytes)",
            *(payer, to, *map(int, numbers)),
            *(bytes.fromhex(text[2:]) for text in (nonce, payload["signature"])),
        )


class IrisProxy:
    def __init__(self, http):
        self.upstream = None
        self.paths = []
        # A function that edits a reply's JSON in place.
        self.rewrite = None
        self._http = http

    async def handle(self, request):
        self.paths.append(request.path_qs)
        async with self._http.request(request.method, self.upstream + request.path_qs) as reply:
            if self.rewrite and reply.status == 200 and request.path.startswith("/v2/messages"):
                self.rewrite(body := await reply.json())
                return web.json_response(body)
            return web.Response(status=reply.status, body=await reply.read())


class Mesh(World):
    def __init__(self, stack, http, proxies, spares, iris):
        super().__init__(stack, http, proxies)
        self.iris = iris
        self.base, self.arbitrum = (
            Anvil(self.chains[n], proxies[n], spares[n]) for n in (BASE, ARBITRUM)
        )


@asynccontextmanager
async def open_mesh(folder, settings):
    async with AsyncExitStack() as exits:
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        http = await exits.enter_async_context(aiohttp.ClientSession(connector=connector))
        proxies, spares, iris = {}, {}, IrisProxy(http)
        iris_server = await exits.enter_async_context(RawTestServer(iris.handle))

        async def configure(config):
            for network, table in config["networks"].items():
                for each in (proxies, spares):
                    each[network] = await exits.enter_async_context(rpc_proxy(table["rpcUrls"][0]))
                table["rpcUrls"] = [proxies[network].url, spares[network].url]
                table["treasuryWatchSeconds"] = QUICK_WATCH_SECONDS
            iris.upstream = config["iris"]["url"]
            config["iris"]["url"] = str(iris_server.make_url(""))
            return files.merged(config, settings)

        options = Options(
            folder,
            replicas=2,
            block_seconds=BLOCK_SECONDS,
            networks=(BASE, ARBITRUM),
            overrides=configure,
        )
        async with Stack(options) as stack:
            mesh = Mesh(stack, http, proxies, spares, iris)
            miners = [asyncio.create_task(a.keep_mining()) for a in (mesh.base, mesh.arbitrum)]
            try:
                await fill_treasuries(mesh)
                yield mesh
            finally:
                for miner in miners:
                    miner.cancel()
