"""More gateways on one stack, each with its own address and settings."""

import asyncio
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from itertools import count

import tomli_w

from tests.support.world import BASE, until
from tollway.devnet import files
from tollway.devnet.servers import answers
from tollway.devnet.supervisor import Program

READER_TOKEN = "reads-and-never-writes-7c1f"
NODE_KEY = "a-providers-key-52be"

_numbers = count(1)


@dataclass
class Replica:
    name: str
    url: str

    def serving(self, payment, suffix=""):
        """The same payment, as its seller presents it to this replica."""
        seller = replace(payment.seller, url=f"{self.url}/m/{payment.seller.id}{suffix}")
        return replace(payment, seller=seller, replies=[])


@asynccontextmanager
async def replicas(world, *settings):
    stack, supervisor, started = world.stack, world.stack.supervisor, []

    async def start(changes):
        name = f"extra-gateway-{next(_numbers)}"
        listen, admin = map(supervisor.listeners.address, (name, f"{name}-admin"))
        config = files.merged(stack.config, {"gateway": {"listen": listen, "adminListen": admin}})
        file = stack.dir / f"{name}.toml"
        files.write_private(file, tomli_w.dumps(files.merged(config, changes)))
        if changes.get("discovery", {}).get("selfRegistration"):  # It needs further grants.
            migrate = [*stack.command("migrate")[:-1], str(file)]
            await supervisor.run(Program(name=f"{name}-migrate", command=migrate))
        command = [*stack.command("run", "gateway")[:-1], str(file)]
        supervisor.add(Program(name=name, command=command, env=stack.options.env))
        started.append(name)
        await supervisor.until(name, lambda: answers(stack.http, f"http://{listen}/readyz"))
        return Replica(name, f"http://{listen}")

    try:
        yield await asyncio.gather(*map(start, settings))
    finally:
        await asyncio.gather(*map(stack.stop, started))


@contextmanager
def slow_chain(world):
    """Nothing that is sent to Base reaches it until the block ends."""
    released = asyncio.Event()

    async def rule(call, forward):
        if call["method"] == "eth_sendRawTransaction":
            await released.wait()
        return await forward(call)

    try:
        with world.proxies[BASE].using(rule):
            yield
    finally:
        released.set()


async def rows(world, seller):
    return await world.sql("SELECT * FROM settlements WHERE merchant_id = $1", seller.id)


async def signed(world, seller):
    """Waits for a pull of the seller's to be signed, and gives its hash."""
    query = """SELECT tx_hash FROM attempts JOIN settlements s ON effect_key = s.id || ':pull'
               WHERE merchant_id = $1"""
    return (await until(lambda: world.sql(query, seller.id), "a signed pull"))[0]["tx_hash"]


async def left_pending(payment):
    """Repeats /settle, since on a busy machine a hasty replica may run out of time before that."""

    async def pending():
        reply = await payment.settle()
        return reply["errorReason"] == "settlement_pending" and reply

    return await until(pending, "settlement_pending")


async def paid(seller, amount):
    async def arrived():
        return await seller.balance() == amount

    await until(arrived, f"the seller to hold {amount}")


async def events(world, subject):
    found = await world.sql("SELECT * FROM journal WHERE saga_id = $1 ORDER BY id", subject)
    return [(row["event"], row["sender"]) for row in found]


def as_v1(payment):
    terms = dict(payment.body["paymentRequirements"], network="base-sepolia")
    terms["maxAmountRequired"] = terms.pop("amount")
    payload = {"x402Version": 1, "scheme": "exact", "network": "base-sepolia"}
    payload["payload"] = payment.body["paymentPayload"]["payload"]
    body = {"x402Version": 1, "paymentPayload": payload, "paymentRequirements": terms}
    return replace(payment, body=body, replies=[])
