"""The Stellar model in the test's own process, where the test closes ledgers and keeps the time."""

import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from hashlib import sha256
from itertools import count

import aiohttp
from aiohttp.test_utils import TestServer
from msgspec.structs import replace
from stellar_sdk import Account, Address, Keypair, TransactionBuilder, scval, xdr

from tests.support.paths import VECTORS, unhex
from tollway.chains.cctp import Message, forwarded_target
from tollway.chains.families import known_networks
from tollway.chains.ports import Attempt, Keys, SignerState, Terms
from tollway.chains.rpc import JsonRpc
from tollway.chains.stellar import adapter, entries, transactions
from tollway.chains.stellar.calls import contract_call, sole_invocation
from tollway.chains.stellar.transactions import Invocation
from tollway.devnet import attester
from tollway.devnet.stellar.admission import Submission
from tollway.devnet.stellar.client import Client
from tollway.devnet.stellar.ledger import Ledger, State
from tollway.devnet.stellar.methods import ACT_AS, AS_CIRCLE, Methods
from tollway.devnet.stellar.server import application
from tollway.messages.calls import Mint, Pull

CCTP = json.loads((VECTORS / "cctp-stellar.json").read_text())
PAYLOADS = json.loads((VECTORS / "x402-stellar-payloads.json").read_text())
BASE = "eip155:84532"
LUMEN = 10**7


def key(name):
    return Keypair.from_raw_ed25519_seed(sha256(f"tollway-vector-{name}".encode()).digest())


BUYER, TREASURY, OTHER, NOTRUST = map(key, ("buyer", "treasury", "other", "notrust"))
CHANNELS = [key("gas"), key("gas-2"), key("gas-3")]


def settings(network_id="stellar:testnet", **changes):
    ours = {
        "treasury": TREASURY.public_key,
        "gas_addresses": tuple(channel.public_key for channel in CHANNELS),
    }
    return replace(Client(network_id, None).network, **(ours | changes))


class Model:
    """Starts in the state that the payload vectors describe."""

    def __init__(self, network_id, peers, attesters):
        self.now = 1_798_229_000
        self.network = settings(network_id)
        state = State(latest=PAYLOADS["ledger"]["latestLedger"], close_times=[self.now])
        self.ledger = Ledger(network_id, peers, attesters, lambda: self.now, state)
        self.methods = Methods(self.ledger, 5)
        self._numbers = count(1)
        for each in (*CHANNELS, NOTRUST):
            self.open(each.public_key)
        for name, balance in PAYLOADS["ledger"]["balances"].items():
            self.open(key(name).public_key, int(balance))
        changes = self.ledger.changes()
        for used in PAYLOADS["ledger"]["usedNonces"]:
            nonce = entries.used_nonce(key(used["payer"]).public_key, int(used["nonce"]))
            changes.put_value(nonce, scval.to_void(), self.latest + 100)
        changes.commit()

    def connect(self, rpc, url):
        self.rpc, self.url, self.client = rpc, url, Client(self.network.id, rpc)
        self.configure()

    @asynccontextmanager
    async def reached_at(self, url):
        """The adapters go through this URL. Balances are still read from the chain itself."""
        async with aiohttp.ClientSession() as http:
            self.rpc = JsonRpc(http, self.network.id, [url], 30)
            self.configure()
            yield

    def configure(self, gas=CHANNELS, **changes):
        self.network = replace(self.network, **changes)
        keys = Keys(gas=tuple(each.secret for each in gas), treasury=TREASURY.secret)
        self.verifier = adapter.verifier(self.network, self.rpc, self.clock)
        self.chain = adapter.chain(self.network, self.rpc, self.clock, keys)
        self.treasury = adapter.treasury(self.network, self.rpc, self.clock)

    def fresh_chain(self):
        return adapter.chain(self.network, self.rpc, self.clock, Keys())

    def clock(self):
        return datetime.fromtimestamp(self.now, UTC)

    @property
    def latest(self):
        return self.ledger.state.latest

    def close(self, ledgers=1):
        for _ in range(ledgers):
            self.now += 5
            self.ledger.close()

    def open(self, address, usdc=None, lumens=100 * LUMEN, **line):
        changes = self.ledger.changes()
        changes.create_account(address, lumens, sub_entries=int(usdc is not None))
        if usdc is not None:
            changes.create_trustline(address, self.ledger.token.asset, usdc, **line)
        changes.commit()

    async def balance(self, holder):
        return await self.client.balance(getattr(holder, "public_key", holder))

    def sequence(self, source):
        return self.ledger.changes().account(source.public_key).seq_num.sequence_number.int64

    def as_circle(self, **controls):
        self.methods.call(AS_CIRCLE, controls)

    def act_as(self, **node):
        self.methods.call(ACT_AS, node)

    # What a stranger can do.

    def call(self, contract, function, *arguments, as_source=True):
        call = contract_call(contract, function, *arguments)
        kind = xdr.SorobanCredentialsType.SOROBAN_CREDENTIALS_SOURCE_ACCOUNT
        entry = xdr.SorobanAuthorizationEntry(xdr.SorobanCredentials(kind), sole_invocation(call))
        return Invocation(call=call, auth=(entry,) if as_source else ())

    def transfer(self, sender, recipient, amount):
        parties = scval.to_address(sender.public_key), scval.to_address(recipient)
        return self.call(self.network.usdc, "transfer", *parties, scval.to_int128(amount))

    def simulate(self, invocation, source=OTHER):
        envelope = transactions.build(invocation, self.network.passphrase, source=source.public_key)
        return self.methods.call("simulateTransaction", {"transaction": envelope.to_xdr()})

    def envelope(self, invocation, source=OTHER, signers=None, **changes):
        if "resources" not in changes:
            data = self.simulate(invocation, source)["transactionData"]
            changes["resources"] = xdr.SorobanTransactionData.from_xdr(data)
        envelope = transactions.build(
            invocation,
            self.network.passphrase,
            source=source.public_key,
            **({"sequence": self.sequence(source) + 1} | changes),
        )
        for signer in [source] if signers is None else signers:
            envelope.sign(signer)
        return envelope

    def bump(self, raw, payer=OTHER, bid=100):
        bumped = transactions.build_fee_bump(raw, self.network.passphrase, payer.public_key, bid)
        bumped.sign(payer)
        return bumped

    def submit(self, envelope):
        status = self.ledger.submit(Submission.decode(envelope.to_xdr(), self.network.passphrase))
        return getattr(status, "name", status)

    def run(self, invocation, source=OTHER, **changes):
        envelope = self.envelope(invocation, source, **changes)
        assert self.submit(envelope) == "PENDING"
        self.close()
        return self.methods.call("getTransaction", {"hash": envelope.hash_hex()})

    def classic(self, signer, *operations, source=None):
        account = Account(source or signer.public_key, self.sequence(signer))
        builder = TransactionBuilder(account, self.network.passphrase).add_time_bounds(0, 0)
        for operation in operations:
            builder.append_operation(operation)
        envelope = builder.build()
        envelope.sign(signer)
        return envelope

    def operate(self, signer, *operations, status="SUCCESS"):
        """Gives the hash of a classic transaction, which gets a ledger of its own."""
        envelope = self.classic(signer, *operations)
        assert self.submit(envelope) == "PENDING"
        self.close()
        found = self.methods.call("getTransaction", {"hash": envelope.hash_hex()})
        assert found["status"] == status
        return envelope.hash_hex()

    # What Tollway does.

    def terms(self, amount=100_000, pay_to=TREASURY.public_key):
        return Terms(asset=self.network.usdc, pay_to=pay_to, amount=amount, max_timeout_seconds=60)

    def offer(self, terms, ledgers=12, nonce=None):
        expiration = self.latest + ledgers
        payload = self.client.payment(
            BUYER, terms.asset, terms.pay_to, terms.amount, expiration, nonce
        )
        return self.verifier.parse(payload, terms)

    async def pull(self, amount=100_000, pay_to=TREASURY.public_key, **how):
        terms = self.terms(amount, pay_to)
        return Pull(await self.verifier.check(self.offer(terms, **how), terms))

    def mint(self, wallet, amount=1_000, changes=None, **how):
        base, target = known_networks()[BASE], forwarded_target(self.network.forwarder, wallet)
        sent = Message(
            source_domain=base["domain"],
            destination_domain=self.network.domain,
            sender=unhex(base["tokenMessenger"]).rjust(32, b"\0"),
            recipient=Address(self.network.token_messenger).key,
            destination_caller=target.caller,
            min_finality_threshold=2000,
            burn_token=unhex(base["usdc"]).rjust(32, b"\0"),
            mint_recipient=target.recipient,
            amount=amount,
            message_sender=bytes(32),
            max_fee=10,
            hook=target.hook,
        )
        sent = replace(sent, **(changes or {})).encode()
        message, attestation = attester.attest(sent, f"burn-{next(self._numbers)}", **how)
        return Mint(message=message, attestation=attestation, wallet=wallet)

    def attempt(self, call, signed):
        return Attempt(effect_key="e", number=1, call=call, signed=signed, signed_at=self.clock())

    async def sign(self, call, states=None):
        draft = await self.chain.prepare(f"effect-{next(self._numbers)}", call)
        [signed] = await self.chain.sign([draft], states or {})
        return self.attempt(call, signed)

    def only(self, channel, slot=0):
        busy = {each.public_key: SignerState(open_slots=1) for each in CHANNELS}
        return busy | {channel.public_key: SignerState(next_slot=slot)}

    async def status(self, attempt):
        return (await self.chain.observe([attempt]))[attempt.signed.tx_hash]

    async def land(self, call):
        attempt = await self.sign(call)
        assert await self.chain.broadcast([attempt.signed]) == {}
        self.close()
        return (await self.status(attempt)).proof


@asynccontextmanager
async def running(network_id="stellar:testnet", peers=(BASE,), attesters=None):
    model = Model(network_id, peers, attesters or attester.attesters())
    async with TestServer(application(model.methods)) as server, aiohttp.ClientSession() as http:
        url = str(server.make_url("/"))
        model.connect(JsonRpc(http, network_id, [url], 30), url)
        yield model
