"""What issuers, Circle and the owners of wallets do, on each family.

The local Solana and Stellar have no pause and no data entries, so their proxies show those.
"""

import asyncio
import os
from base64 import b64decode, b64encode
from contextlib import asynccontextmanager
from decimal import Decimal

from solders.keypair import Keypair as SolanaKey
from stellar_sdk import ChangeTrust, Keypair, Payment, scval, xdr

from tests.support.world import SOLANA, STELLAR
from tollway.chains.solana.addresses import derived, parse_address
from tollway.devnet.evm.calls import call, transact
from tollway.devnet.evm.genesis import address_of, new_key
from tollway.devnet.solana.local import fund
from tollway.devnet.stellar.client import Client

_owners_turn = asyncio.Lock()


async def new_buyer(world, network, amount):
    """The key of a wallet that holds so many atomic units."""
    chain = world.chains[network]
    if network == SOLANA:
        key = SolanaKey()
        await fund(network, chain.rpc, key.pubkey(), sol=0, usdc=amount)
        return str(key)
    if network == STELLAR:
        return (await stellar_account(world, amount)).secret
    await as_owner(
        chain, chain.network.usdc, "mint(address,uint256)", address_of(key := new_key()), amount
    )
    return key


async def stellar_account(world, amount=0):
    client, key = Client(STELLAR, world.chains[STELLAR].rpc), Keypair.random()
    operations = client.opening(key.public_key, lumens=5, usdc=0)
    if amount:
        operations.append(Payment(key.public_key, client.usdc, Decimal(amount).scaleb(-7)))
    await client.send(operations, client.root, key)
    return key


async def as_owner(chain, contract, signature, *arguments):
    async with _owners_turn:
        await transact(chain.rpc, call(contract, signature, *arguments))


@asynccontextmanager
async def blacklisted(world, network, wallet):
    chain = world.chains[network]
    await as_owner(chain, chain.network.usdc, "blacklist(address)", wallet)
    yield
    await as_owner(chain, chain.network.usdc, "unBlacklist(address)", wallet)


@asynccontextmanager
async def evm_paused(chain, contract):
    await as_owner(chain, contract, "pause()")
    try:
        yield
    finally:
        await as_owner(chain, contract, "unpause()")


@asynccontextmanager
async def trust_limited(world, key, limit):
    """A limit of zero removes the trustline."""
    client = Client(STELLAR, world.chains[STELLAR].rpc)
    await client.send([ChangeTrust(client.usdc, limit)], key)
    yield
    await client.send([ChangeTrust(client.usdc)], key)


def solana_pause(program, seed, offset):
    address = str(derived(parse_address(program), seed))

    async def rule(call, forward):
        reply = await forward(call)
        if call["method"] == "getMultipleAccounts" and address in call["params"][0]:
            account = reply["result"]["value"][call["params"][0].index(address)]
            data = bytearray(b64decode(account["data"][0]))
            data[offset] = 1
            account["data"][0] = b64encode(data).decode()
        return reply

    return rule


def stellar_pause(contract):
    async def rule(call, forward):
        reply = await forward(call)
        if call["method"] != "simulateTransaction":
            return reply
        envelope = xdr.TransactionEnvelope.from_xdr(call["params"]["transaction"])
        invoked = envelope.v1.tx.operations[0].body.invoke_host_function_op.host_function
        if invoked.invoke_contract.function_name.sc_symbol != b"paused":
            return reply
        value = scval.to_bool(
            invoked.invoke_contract.contract_address == scval.to_address(contract).address
        )
        answer = {"transactionData": "AAAA", "results": [{"xdr": value.to_xdr()}]}
        return {"result": answer | {"latestLedger": reply["result"]["latestLedger"]}}

    return rule


def memo_flags(*accounts):
    """As SEP-29 has an exchange mark its account."""
    flags = {}
    for account in accounts:
        owner = Keypair.from_public_key(account).xdr_account_id()
        name = xdr.String64(b"config.memo_required")
        key = xdr.LedgerKey(xdr.LedgerEntryType.DATA, data=xdr.LedgerKeyData(owner, name))
        data = xdr.DataEntry(owner, name, xdr.DataValue(b"1"), xdr.DataEntryExt(0))
        flags[key.to_xdr()] = xdr.LedgerEntryData(xdr.LedgerEntryType.DATA, data=data).to_xdr()

    async def rule(call, forward):
        reply = await forward(call)
        if call["method"] == "getLedgerEntries":
            reply["result"]["entries"] += [
                {"key": key, "xdr": flags[key], "lastModifiedLedgerSeq": 1}
                for key in call["params"]["keys"]
                if key in flags
            ]
        return reply

    return rule


async def run(world, *arguments, **env):
    """A command with some settings overridden."""
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        *world.stack.command(*arguments),
        env=os.environ | env,
        stdout=pipe,
        stderr=asyncio.subprocess.STDOUT,
    )


def setting(network, name):
    return f"TOLLWAY_NETWORKS__{network.replace(':', '_')}__{name}"
