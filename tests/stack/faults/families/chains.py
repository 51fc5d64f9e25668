"""What differs between the families, so that a story need not."""

from base64 import b64decode
from contextlib import asynccontextmanager, contextmanager
from decimal import Decimal

import pytest
from solders.keypair import Keypair as SolanaKey
from stellar_sdk import ChangeTrust, Keypair

from tests.support.solana_issuer import frozen_account
from tests.support.world import BASE, SOLANA, STELLAR
from tollway.chains.solana.node import BLOCKHASH_BLOCKS
from tollway.devnet.chains import family_of
from tollway.devnet.evm import calls
from tollway.devnet.evm.genesis import new_key
from tollway.devnet.solana.local import fund
from tollway.devnet.stellar.client import Client

# Where each chain's burns go.
NEXT = {BASE: SOLANA, SOLANA: STELLAR, STELLAR: BASE}

on_each_family = pytest.mark.parametrize("network", NEXT, ids=family_of)
where_transactions_expire = pytest.mark.parametrize("network", [SOLANA, STELLAR], ids=family_of)

SENDS = {"eth_sendRawTransaction", "sendTransaction"}
RECEIPTS = {"eth_getTransactionReceipt", "getSignatureStatuses", "getTransaction"}


def raw_in(call):
    params = call["params"]
    text = params["transaction"] if isinstance(params, dict) else params[0]
    return bytes.fromhex(text[2:]) if call["method"].startswith("eth_") else b64decode(text)


def is_last_question(call):
    """Whether a worker asks this after it has read the journal, and before it signs."""
    if call["method"] == "eth_getTransactionCount":
        return call["params"][1] in ("latest", "pending")
    # A Stellar worker also simulates a look at the forwarder, as it starts.
    return call["method"] == "simulateTransaction" and b"get_token_messenger" not in raw_in(call)


class KeptSends:
    """A rule that fails each broadcast, yet keeps it, as a node that relays it much later does."""

    def __init__(self):
        self._kept = {}

    async def __call__(self, call, forward):
        if call["method"] not in SENDS:
            return await forward(call)
        self._kept[raw_in(call)] = (call, forward)
        return {"error": {"code": -32603, "message": "internal error"}}

    def __contains__(self, raw):
        return raw in self._kept

    async def deliver(self):
        for call, forward in list(self._kept.values()):
            await forward(call)


@contextmanager
def keeping_sends(proxy):
    with proxy.using(kept := KeptSends()):
        yield kept


@contextmanager
def down(proxy):
    proxy.down = True
    try:
        yield
    finally:
        proxy.down = False


async def hasten_expiry(world, network):
    """Stellar's transactions expire by the clock, so there one can only wait."""
    if network == SOLANA:
        await world.chains[network].rpc.call("skipAhead", [2 * BLOCKHASH_BLOCKS])


def barred(world, network, key):
    """Inside, the key's wallet can receive no USDC."""
    chain = world.chains[network]
    if network == SOLANA:
        return frozen_account(chain, chain.local.address_of(key))
    return {BASE: _blacklisted, STELLAR: _full}[network](chain, key)


@asynccontextmanager
async def _blacklisted(chain, key):
    usdc, wallet = chain.network.usdc, chain.local.address_of(key)
    await calls.transact(chain.rpc, calls.call(usdc, "blacklist(address)", wallet))
    try:
        yield
    finally:
        await calls.transact(chain.rpc, calls.call(usdc, "unBlacklist(address)", wallet))


@asynccontextmanager
async def _full(chain, key):
    """The owner lowers the trustline's limit to what it holds."""
    client, owner = Client(STELLAR, chain.rpc), Keypair.from_secret(key)
    held = Decimal(await chain.balance(owner.public_key)).scaleb(-chain.network.decimals)
    await client.send([ChangeTrust(client.usdc, limit=held)], owner)
    try:
        yield
    finally:
        await client.send([ChangeTrust(client.usdc)], owner)


async def new_owner(world, network):
    """The key of a new, empty wallet that can receive USDC."""
    rpc = world.chains[network].rpc
    if network == BASE:
        return new_key()
    if network == SOLANA:
        await fund(network, rpc, (key := SolanaKey()).pubkey(), sol=0, usdc=0)
        return str(key)
    client, key = Client(network, rpc), Keypair.random()
    await client.send(client.opening(key.public_key, lumens=2, usdc=0), client.root, key)
    return key.secret
