"""A local Solana inside the test's process, whose blocks and faults the test controls."""

import hashlib
import json
import secrets
from contextlib import asynccontextmanager

import aiohttp
import msgspec
from aiohttp import web
from solders.account import Account
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.token.state import TokenAccount, TokenAccountState

from tests.support.paths import VECTORS
from tollway.chains.cctp import Message
from tollway.chains.families import known_networks
from tollway.chains.ports import Attempt, Keys, Terms
from tollway.chains.rpc import JsonRpc
from tollway.chains.solana import adapter, lookup_table
from tollway.chains.solana.addresses import TOKEN, token_account
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.solana.tokens import TokenAccountInfo
from tollway.clock import wall_clock
from tollway.devnet import attester
from tollway.devnet.addresses import as_32_bytes
from tollway.devnet.chains import BASE, SOLANA, STELLAR
from tollway.devnet.solana import server
from tollway.devnet.solana.cctp_state import MESSENGER
from tollway.devnet.solana.faucet import SOL
from tollway.devnet.solana.ledger import Ledger, SavedLedger
from tollway.devnet.solana.local import LOCAL
from tollway.devnet.solana.methods import RpcMethods
from tollway.messages.calls import Mint, Pull

PAYLOADS = json.loads((VECTORS / "x402-solana-payloads.json").read_text())
CCTP = json.loads((VECTORS / "cctp-solana.json").read_text())
USDC = Pubkey.from_string(CCTP["usdc"])


def vector_key(name):
    return Keypair.from_seed(hashlib.sha256(f"tollway-vector:{name}".encode()).digest())


GAS, TREASURY, BUYER = map(vector_key, ("gas", "treasury", "buyer"))
KEYS = Keys(gas=(str(GAS),), treasury=str(TREASURY))
NETWORK = msgspec.convert(
    known_networks()[SOLANA]
    | {"id": SOLANA, "rpcUrls": ["http://127.0.0.1:1"], "blockSeconds": 0.001}
    | {"treasury": str(TREASURY.pubkey()), "gasAddresses": [str(GAS.pubkey())]},
    SolanaNetwork,
)


def put_tokens(bank, owner, amount, *, mint=USDC, frozen=False, delegate=None, address=None):
    state = TokenAccountState.Frozen if frozen else TokenAccountState.Initialized
    data = TokenAccount(mint, owner, amount, delegate, state, None, amount if delegate else 0)
    bank.create(address or token_account(owner, mint), TOKEN, bytes(data))


def patch(bank, address, offset, data):
    old = bank.get(address)
    new = old.data[:offset] + data + old.data[offset + len(data) :]
    bank.put(address, Account(old.lamports, new, old.owner))


def message_to(recipient, **changes):
    """As Base Sepolia would send it and Iris fill it in."""
    base = known_networks()[BASE]
    message = Message(
        source_domain=6,
        destination_domain=5,
        nonce=secrets.token_bytes(32),
        sender=as_32_bytes(base["tokenMessenger"]),
        recipient=bytes(MESSENGER),
        destination_caller=bytes(32),
        min_finality_threshold=2000,
        finality_threshold_executed=2000,
        burn_token=as_32_bytes(base["usdc"]),
        mint_recipient=bytes(recipient),
        amount=1_000_000,
        message_sender=bytes(32),
        max_fee=100,
    )
    return msgspec.structs.replace(message, **changes).encode()


def mint_for(wallet, *, generation=0, **changes):
    message = message_to(token_account(wallet, USDC), **changes)
    return Mint(message=message, attestation=attester.sign(message, generation), wallet=str(wallet))


def new_ledger(now=lambda: 0, attesters=None):
    ledger = Ledger(SavedLedger(seed=b"test"), 1, now)
    server.install_genesis(ledger, SOLANA, (BASE, STELLAR), attesters or attester.attesters())
    for key in (GAS, TREASURY):
        ledger.bank.credit(key.pubkey(), 10 * SOL)
    put_tokens(ledger.bank, TREASURY.pubkey(), 100_000_000)
    put_tokens(ledger.bank, BUYER.pubkey(), 10_000_000)
    return ledger


class Cluster:
    """A block closes at the first request after it got a transaction, unless `holding`."""

    def __init__(self):
        self.holding = False
        # By method: what the node makes of its true result before it answers.
        self.distortions = {}
        self.ledger = new_ledger()
        self.bank = self.ledger.bank
        self._methods = RpcMethods(self.ledger, SOLANA)

    async def serve(self, request):
        if not self.holding and self.ledger.block(self.ledger.height):
            self.ledger.skip(1, 0)
        body = await request.json()
        many = isinstance(body, list)
        return web.json_response([*map(self._answer, body)] if many else self._answer(body))

    def _answer(self, request):
        reply = server.answer(self._methods, request)
        if distort := self.distortions.get(request["method"]):
            reply["result"] = distort(reply["result"])
        return reply

    def connect(self, rpc, network):
        self.rpc, self.network = rpc, network
        self.verifier = adapter.verifier(network, rpc, wall_clock)
        self.chain = adapter.chain(network, rpc, wall_clock, KEYS)
        self.treasury = adapter.treasury(network, rpc, wall_clock)

    def usdc(self, wallet):
        holding = TokenAccountInfo.of(self.bank.get(token_account(wallet, USDC)))
        return holding.amount if holding else None

    def lamports(self, key):
        return self.bank.get(key.pubkey()).lamports

    async def offer(self, amount=10_000, pay_to=None):
        pay_to, extra = str(pay_to or TREASURY.pubkey()), self.verifier.supported_extra()
        wanted = {"asset": str(USDC), "payTo": pay_to, "amount": str(amount), "extra": extra}
        payload = await LOCAL.sign_payment(self.rpc, str(BUYER), wanted)
        terms = Terms(
            asset=str(USDC), pay_to=pay_to, amount=amount, max_timeout_seconds=60, extra=extra
        )
        return self.verifier.parse(payload, terms), terms

    async def pull(self, amount=10_000):
        return Pull(await self.verifier.check(*await self.offer(amount)))

    async def signed(self, key, call):
        [signed] = await self.chain.sign([await self.chain.prepare(key, call)], {})
        return Attempt(effect_key=key, number=1, call=call, signed=signed, signed_at=wall_clock())

    async def status_of(self, attempt):
        return (await self.chain.observe([attempt]))[attempt.signed.tx_hash]

    async def send(self, attempt):
        assert await self.chain.broadcast([attempt.signed]) == {}
        return await self.status_of(attempt)

    async def make(self, key, call):
        return await self.send(await self.signed(key, call))


@asynccontextmanager
async def running_cluster():
    cluster, app = Cluster(), web.Application()
    app.add_routes([web.post("/", cluster.serve)])
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        async with aiohttp.ClientSession() as http:
            cluster.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            rpc = JsonRpc(http, SOLANA, [cluster.url], 30)
            table = await lookup_table.create(NETWORK, rpc, KEYS)
            cluster.connect(rpc, msgspec.structs.replace(NETWORK, lookup_table=table))
            yield cluster
    finally:
        await runner.cleanup()
