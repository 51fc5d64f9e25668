"""Runs a release's local stack, and stops it with a payment at every stage on every family.

    python -P in_flight.py FOLDER WEBHOOK_URL

`tollway` and `tests` are the release's here, so this can use nothing that is newer.
"""

import asyncio
import sys
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

import msgspec
import nats
from nats.js.errors import NotFoundError

import tollway
from tests.faults.books import HELD, Books, all_reach, effect_key, fill_treasuries
from tests.faults.processes import freeze, frozen, thaw
from tests.support.rpc_proxy import HangUp, error
from tests.support.world import BASE, QUICK, SOLANA, STELLAR, open_world, until
from tollway.bus.streams import COMMANDS_STREAM, EVENTS_STREAM
from tollway.devnet.stack import SERVICES
from tollway.store.attempts import decode_attempt

NEXT = {BASE: SOLANA, SOLANA: STELLAR, STELLAR: BASE}
SETTINGS = QUICK | {
    "webhooks": {"allow": ["127.0.0.1/32"], "retrySeconds": [3] * 200},
    # What is signed and unsent must still be good when the next version finds it.
    "networks": {STELLAR: {"transactionSeconds": 600}},
}
AUTHORIZATION_SECONDS = 3000
SENDS = {"eth_sendRawTransaction", "sendTransaction"}
RECEIPTS = {"eth_getTransactionReceipt", "getSignatureStatuses", "getTransaction"}
TABLES = (
    *("merchants", "settlements", "payouts", "attempts", "signals", "attestation_polls"),
    *("treasuries", "webhook_deliveries"),
)


class Stages:
    def __init__(self, world):
        self.world, self.books = world, Books(world)
        self.payments = {}
        # The bytes that the services offered to the nodes, and whether those get them.
        self.offered, self.sends_arrive = set(), True

    async def add(self, stage, make, networks=NEXT):
        made = await asyncio.gather(*map(make, networks))
        self.payments.setdefault(stage, []).extend(made)
        return made

    def sign(self, network):
        return self.books.sign(network, network, timeout=AUTHORIZATION_SECONDS)

    async def in_state(self, payments, state):
        async def arrived():
            query = "SELECT FROM settlements WHERE id = ANY($1) AND state = $2"
            rows = await self.world.sql(query, [payment.id for payment in payments], state)
            return len(rows) == len(payments)

        await until(arrived, state)

    async def at_rest(self, webhook_url):
        """The stages in which a payment stays without any fault."""
        books = self.books

        async def settled(network):
            payment = await self.sign(network)
            status, hook = await payment.seller.api("POST", "/webhooks", {"url": webhook_url})
            assert status == 201, hook
            await (await payment.succeeds()).reaches("settled")
            return payment

        async def batch(network):
            seller = await self.world.seller(network, **HELD)
            members = await self.add("accruing", lambda n: self.world.pay(seller, n), [network] * 2)
            await self.in_state(members, "accruing")

        with frozen(self.world, "puller"):
            unclaimed = await self.add("unclaimed", self.sign)
            await asyncio.gather(*map(books.accepted, unclaimed))
            await asyncio.gather(*map(books.hang_up, unclaimed))
        same_chain = ("transfer sent", "transfer unsent", "refund sent", "refund unsent")
        minting, *_ = await asyncio.gather(
            self.add("minting", lambda n: books.pay(n, NEXT[n])),
            self.add("settled", settled),
            self.in_state(unclaimed, "unclaimed"),
            *map(batch, NEXT),
            *(self.add(s, lambda n: books.accrued(n, n)) for s in (*same_chain, "refund asked")),
            *(
                self.add(stage, lambda n: books.accrued(n, NEXT[n]))
                for stage in ("attesting", "burn sent", "burn unsent")
            ),
        )
        await all_reach(minting, "minting")
        await self.world.stack.steer_iris(delaySeconds=3600)
        await books.release(*self.payments["attesting"])
        await all_reach(self.payments["attesting"], "attesting")

    async def included(self):
        """Only on EVM does a seller hear of success before the pull is final."""
        rpc = self.world.chains[BASE].rpc
        await rpc.call("evm_setIntervalMining", [0])
        [payment] = await self.add("confirming", self.sign, [BASE])
        await self.books.accepted(payment)

        async def pooled():
            return int((await rpc.call("txpool_status"))["pending"], 16)

        await until(pooled, "the pull's broadcast")
        await rpc.call("evm_mine")
        await self.books.answered(payment)
        for proxy in self.world.proxies.values():
            proxy.rules = [self._without_receipts]

    async def _without_receipts(self, call, forward):
        if call["method"] in RECEIPTS:
            raise HangUp
        if call["method"] not in SENDS:
            return await forward(call)
        reply = await forward(call) if self.sends_arrive else error("internal error", -32603)
        params = call["params"]
        text = params["transaction"] if isinstance(params, dict) else params[0]
        self.offered.add(bytes.fromhex(text[2:]) if "eth_" in call["method"] else b64decode(text))
        return reply

    async def signed(self, how):
        """Each step gets as far as its broadcast, and the services never learn how that ended."""
        due = {step: self.payments[f"{step} {how}"] for step in ("transfer", "burn", "refund")}
        await asyncio.gather(
            self.books.release(*due["transfer"], *due["burn"]),
            *(payment.signal("refund") for payment in due["refund"]),
        )
        due["pull"] = await self.add(f"pull {how}", self.sign)
        await asyncio.gather(*map(self.books.accepted, due["pull"]))
        await asyncio.gather(*map(self.books.hang_up, due["pull"]))
        if not self.sends_arrive:
            due["mint"] = self.payments["minting"]
            thaw(self.world, "minter-0")
        missing = {await effect_key(each, step) for step, group in due.items() for each in group}

        async def all_offered():
            query = "SELECT effect_key, body FROM attempts WHERE effect_key = ANY($1)"
            for key, body in await self.world.sql(query, list(missing)):
                if decode_attempt(body).signed.raw in self.offered:
                    missing.discard(key)
            return not missing

        await until(all_offered, lambda: f"a broadcast of {missing}")

    async def landed(self):
        # The last block. The pull that is confirming would need one more.
        await self.world.chains[BASE].rpc.call("evm_mine")

        async def paid():
            sellers = [payment.seller for payment in self.payments["transfer sent"]]
            return all(await asyncio.gather(*(seller.balance() for seller in sellers)))

        await until(paid, "the transfers that were sent")

    async def signals(self):
        """One refund comes too late for its transfer, and the other has no coordinator to hear."""

        async def has_mint_command():
            commands = (await stream_contents(self.world.stack.nats))[COMMANDS_STREAM]
            return any(msgspec.msgpack.decode(body)["step"] == "mint" for body in commands)

        # The other workers finish their commands once no coordinator sends more.
        freeze(self.world, "minter-0")
        await until(has_mint_command, "a command that no minter finishes")
        await self.world.stack.kill("coordinator-0", hold=True)
        for payment in (*self.payments["transfer sent"], *self.payments["refund asked"]):
            status, reply = await payment.signal("refund")
            assert status == 202, reply

        async def has_results():
            return (await stream_contents(self.world.stack.nats))[EVENTS_STREAM]

        await until(has_results, "a result that no coordinator takes")


async def stream_contents(url):
    connection = await nats.connect(url)
    streams, bodies = connection.jetstream(), {}
    for name in (COMMANDS_STREAM, EVENTS_STREAM):
        state, bodies[name] = (await streams.stream_info(name)).state, []
        for number in range(state.first_seq, state.last_seq + 1) if state.messages else ():
            with suppress(NotFoundError):
                bodies[name].append((await streams.get_msg(name, number)).data)
    await connection.close()
    return bodies


async def describe(stage, payment):
    seller = payment.seller
    return {
        "stage": stage,
        "quote": await payment.world.quote(payment.network, seller.network, payment.amount),
        "payment": {name: getattr(payment, name) for name in ("id", "network", "payer", "amount")},
        "body": payment.body,
        "seller": {name: getattr(seller, name) for name in ("id", "network", "wallet", "key")},
    }


async def main(folder, webhook_url):
    async with open_world(folder, networks=list(NEXT), proxied=True, settings=SETTINGS) as world:
        stages = Stages(world)
        freeze(world, "minter-0")
        await fill_treasuries(world)
        opening = await stages.books.balances()
        await stages.at_rest(webhook_url)
        await stages.included()
        await stages.signed("sent")
        await stages.landed()
        stages.sends_arrive = False
        await stages.signed("unsent")
        await stages.signals()
        payments = [
            await describe(s, each) for s, group in stages.payments.items() for each in group
        ]
        await asyncio.gather(*(world.stack.kill(f"{name}-0", hold=True) for name in SERVICES))
        left = {
            "code": tollway.__file__,
            "opening": [[*account, amount] for account, amount in opening.items()],
            "payments": payments,
            "streams": await stream_contents(world.stack.nats),
            "tables": {
                table: [row[0] for row in await world.sql(f"SELECT row_to_json(t) FROM {table} t")]
                for table in TABLES
            },
        }
    (folder / "left.msgpack").write_bytes(msgspec.msgpack.encode(left))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2]))
