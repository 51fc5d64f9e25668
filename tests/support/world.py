"""A whole local stack, with the words that tests tell their stories in."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from itertools import count

import aiohttp
import asyncpg

from tests.support.hostile.provider import hostile_provider
from tests.support.metered import metered_provider
from tests.support.rpc_proxy import rpc_proxy
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.families import BY_NAMESPACE
from tollway.devnet import files
from tollway.devnet.chains import ARBITRUM, BASE, NETWORKS, SOLANA, STELLAR
from tollway.devnet.stack import Options, Stack

__all__ = ["ARBITRUM", "BASE", "NETWORKS", "SOLANA", "STELLAR", "World", "open_world", "until"]

# Only a test that is failing waits this long.
PATIENCE_SECONDS = 150

# The same machinery as the defaults, with less waiting.
QUICK = {
    "nats": {"ackWaitSeconds": 3},
    "sagas": {"silenceSeconds": 8, "slowRetrySeconds": 2},
}
# It goes with those, on each network that the stack has.
QUICK_WATCH_SECONDS = 2


async def until(probe, what="the condition", seconds=PATIENCE_SECONDS):
    """Gives the first true result of an async function. `what` may be a function too."""
    deadline = asyncio.get_running_loop().time() + seconds
    while not (result := await probe()):
        if asyncio.get_running_loop().time() > deadline:
            raise AssertionError(f"gave up waiting for {what() if callable(what) else what}")
        await asyncio.sleep(0.1)
    return result


async def holds(condition, what):
    """`until` for a plain function."""

    async def probe():
        return condition()

    return await until(probe, what)


@dataclass
class Seller:
    world: "World"
    network: str
    wallet: str
    id: str
    key: str
    url: str
    pay_to: dict

    async def balance(self):
        return await self.world.chains[self.network].balance(self.wallet)

    async def api(self, method, path, body=None):
        return await self.world.request(method, self.url + path, self.key, body)

    async def pay_now(self):
        status, reply = await self.world.admin("POST", f"/merchants/{self.id}/payouts")
        assert status == 202, reply


@dataclass
class Payment:
    world: "World"
    seller: Seller
    network: str
    payer: str
    amount: int
    # What the seller sends to /verify and /settle.
    body: dict
    id: str | None = None
    replies: list = field(default_factory=list)

    async def verify(self):
        status, reply = await self.seller.api("POST", "/verify", self.body)
        assert status == 200, reply
        return reply

    async def settle(self):
        status, reply = await self.seller.api("POST", "/settle", self.body)
        assert status == 200, reply
        self.replies.append(reply)
        self.id = reply.get("extra", {}).get("settlementId", self.id)
        return reply

    async def answer(self):
        """Repeats /settle while it is pending, as stock sellers do. Gives the last reply."""
        while (reply := await self.settle()).get("errorReason") == "settlement_pending":
            pass
        return reply

    async def succeeds(self):
        reply = await self.answer()
        assert reply["success"], reply
        return self

    async def status(self):
        url = f"{self.world.stack.gateway}/bridge/status/{self.id}"
        return (await self.world.request("GET", url))[1]

    async def reaches(self, *wanted):
        """Waits for one of these statuses or error codes, and gives the status reply."""
        seen = {}

        async def arrived():
            seen.clear()
            seen.update(await self.status())
            return seen.get("status") in wanted or seen.get("error") in wanted

        await until(arrived, lambda: f"{wanted}; it is {seen}")
        return seen

    async def accrues(self):
        """Waits for its pull to be final. The status is "accruing" from the inclusion on."""
        query = "SELECT FROM settlements WHERE id = $1 AND state = 'accruing'"
        await until(lambda: self.world.sql(query, self.id), "a final pull")
        return self

    async def journal(self):
        return (await self.world.admin("GET", f"/settlements/{self.id}"))[1]["journal"]

    async def signal(self, kind):
        return await self.world.admin("POST", f"/settlements/{self.id}/{kind}")

    async def quote(self):
        """What the seller was promised for it."""
        quote = await self.world.quote(self.network, self.seller.network, self.amount)
        return int(quote["sellerReceives"])


class World:
    def __init__(self, stack, http, proxies):
        self.stack = stack
        self.chains = stack.chains
        self.http = http
        # By network: what the services reach that chain through, if the world has proxies.
        self.proxies = proxies
        self._buyers = count()

    async def request(self, method, url, token=None, body=None, headers=None):
        """Gives the status and the JSON. A body of bytes is sent as it is."""
        headers = {**({"Authorization": f"Bearer {token}"} if token else {}), **(headers or {})}
        content = {"data" if isinstance(body, bytes) else "json": body}
        async with self.http.request(method, url, headers=headers, **content) as response:
            return response.status, await response.json()

    async def admin(self, method, path, body=None):
        return await self.request(method, self.stack.admin + path, self.stack.admin_token, body)

    async def seller(self, network, wallet=None, **details):
        wallet = wallet or await self.chains[network].new_wallet()
        body = {"wallet": wallet, "network": network, **details}
        status, made = await self.admin("POST", "/merchants", body)
        assert status == 201, made
        ways_in = (made[key] for key in ("merchantId", "apiKey", "facilitatorUrl"))
        return Seller(self, network, wallet, *ways_in, made["facilitatorAddresses"])

    def terms(self, seller, network, amount, *, pay_to=None, timeout=300, fee_payer=None):
        settings = self.chains[network].network
        if isinstance(settings, EvmNetwork):
            extra = {"name": settings.eip712_name, "version": settings.eip712_version}
        elif network == SOLANA:
            extra = {"feePayer": fee_payer or settings.gas_addresses[0]}
        else:
            extra = {"areFeesSponsored": True}
        return {
            "scheme": "exact",
            "network": network,
            "amount": str(amount),
            "asset": settings.usdc,
            "payTo": pay_to or seller.pay_to[network],
            "maxTimeoutSeconds": timeout,
            "extra": extra,
        }

    async def sign(self, seller, network, amount=None, *, key=None, **terms):
        """A payment that no one has presented yet. The buyers take turns unless a key is given."""
        chain = self.chains[network]
        amount = 100_000 * chain.network.units_per_millionth if amount is None else amount
        keys = chain.genesis.buyer_keys
        key = key or keys[next(self._buyers) % len(keys)]
        required = self.terms(seller, network, amount, **terms)
        payload = await chain.local.sign_payment(chain.rpc, key, required)
        body = {
            "x402Version": 2,
            "paymentPayload": {"x402Version": 2, "accepted": required, "payload": payload},
            "paymentRequirements": required,
        }
        return Payment(self, seller, network, chain.local.address_of(key), amount, body)

    async def pay(self, seller, network, amount=None, **options):
        """Returns once the seller has been told of success."""
        return await (await self.sign(seller, network, amount, **options)).succeeds()

    async def quote(self, source, destination, amount):
        query = f"from={source}&to={destination}&amount={amount}"
        status, quote = await self.request("GET", f"{self.stack.gateway}/bridge/fees?{query}")
        assert status == 200, quote
        return quote

    async def sql(self, query, *arguments):
        connection = await asyncpg.connect(self.stack.database)
        try:
            return await connection.fetch(query, *arguments)
        finally:
            await connection.close()

    async def sql_or_none(self, query, *arguments):
        """None while PostgreSQL is away."""
        try:
            return await self.sql(query, *arguments)
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
            return None

    async def cli(self, *arguments):
        """Gives the exit status, and the output: parsed with --json, else both streams as text."""
        pipe = asyncio.subprocess.PIPE
        command = self.stack.command(*arguments)
        process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
        out, errors = await process.communicate()
        if "--json" in arguments:
            assert out, errors.decode()
            return process.returncode, json.loads(out)
        return process.returncode, (out + errors).decode()


@asynccontextmanager
async def open_world(
    folder, *, settings=QUICK, proxied=False, hostile_seed=None, plan=None, **options
):
    """`settings` is merged into the configuration, and may be a function of it.

    With `hostile_seed`, each proxy is a hostile provider, and with `plan` a metered one.
    `proxied` may be a function that opens a proxy to a URL. Other options are the stack's.
    """
    async with AsyncExitStack() as exits:
        proxies = {}

        def proxy_for(network, url):
            if plan is not None:
                return metered_provider(url, plan)
            if hostile_seed is None:
                return proxied(url) if callable(proxied) else rpc_proxy(url)
            family = BY_NAMESPACE[network.partition(":")[0]].__struct_config__.tag
            return hostile_provider(family, url, f"{hostile_seed}:{network}")

        async def configure(config):
            has_proxies = proxied or hostile_seed is not None or plan is not None
            for network, table in config["networks"].items() if has_proxies else ():
                proxy = proxy_for(network, table["rpcUrls"][0])
                proxies[network] = await exits.enter_async_context(proxy)
                table["rpcUrls"] = [proxies[network].url]
            config["roles"] = {"enabled": True}
            given = settings(config) if callable(settings) else settings
            if given.get("nats") == QUICK["nats"]:
                for table in config["networks"].values():
                    table.setdefault("treasuryWatchSeconds", QUICK_WATCH_SECONDS)
            return files.merged(config, given)

        # No connection is kept: a test may have killed the gateway at its other end.
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        http = await exits.enter_async_context(aiohttp.ClientSession(connector=connector))
        async with Stack(Options(folder, overrides=configure, **options)) as stack:
            yield World(stack, http, proxies)
