"""The local Stellar chain, as the devnet runs it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from math import ceil
from typing import Any, Final

import msgspec
from stellar_sdk import Keypair, scval, xdr

from tollway.chains.ports import KeySigner
from tollway.chains.rpc import JsonRpc
from tollway.chains.stellar import calls, cctp
from tollway.chains.stellar.replies import Transaction
from tollway.chains.stellar.settings import assumed_ledger_seconds
from tollway.devnet.listeners import LOOPBACK
from tollway.devnet.ports import BUYER_USDC, BUYERS, Account, Genesis, LocalChain, Site
from tollway.devnet.stellar import server
from tollway.devnet.stellar.client import Client
from tollway.devnet.stellar.configuration import TIMING_KEY

CHANNELS: Final = 25
LUMENS: Final = 10_000


class LocalStellar:
    def command(self, site: Site, progress: Callable[[str], None]) -> Sequence[str]:
        encoded = msgspec.json.encode(site, enc_hook=str).decode()
        return [sys.executable, "-P", "-m", server.__name__, encoded]

    async def is_up(self, rpc: JsonRpc) -> bool:
        return bool((await rpc.call("getHealth", None))["status"] == "healthy")

    async def genesis(self, site: Site, rpc: JsonRpc) -> Genesis:
        client, treasury = Client(site.network, rpc), Keypair.random()
        channels = [Keypair.random() for _ in range(CHANNELS)]
        buyers = [Keypair.random() for _ in range(BUYERS)]
        operations = client.opening(treasury.public_key, LUMENS, usdc=0)
        for channel in channels:
            operations += client.opening(channel.public_key, LUMENS)
        for buyer in buyers:
            operations += client.opening(buyer.public_key, LUMENS, BUYER_USDC)
        await client.send(operations, client.root, treasury, *buyers)
        return Genesis(
            treasury=treasury.public_key,
            treasury_key=treasury.secret,
            gas_addresses=tuple(channel.public_key for channel in channels),
            gas_keys=tuple(channel.secret for channel in channels),
            buyer_keys=tuple(buyer.secret for buyer in buyers),
            settings={
                "blockSeconds": site.block_seconds,
                "transactionSeconds": max(4, ceil(6 * site.block_seconds)),
                "resendSeconds": max(2, 3 * site.block_seconds),
                "treasuryWatchSeconds": max(1, site.block_seconds),
            },
        )

    def details(self, site: Site) -> Mapping[str, Any]:
        return {
            "rpcTls": f"https://{LOOPBACK}:{site.spare_port}",
            "caFile": str(server.ca_file(site).absolute()),
        }

    async def burn_messages(self, network: str, rpc: JsonRpc, tx_hash: str) -> Sequence[bytes]:
        if len(tx_hash) != 64 or tx_hash.strip("0123456789abcdef"):
            return []
        client = Client(network, rpc)
        [found] = await client.node.look_up([tx_hash])
        # One burn must get one nonce, so a bumped one is known under one hash only.
        if not isinstance(found, Transaction) or found.hash != tx_hash:
            return []
        return [message for _, message in cctp.sent_messages(client.network, found.events)]

    async def min_fee_parts(self, network: str, rpc: JsonRpc) -> int:
        client = Client(network, rpc)
        usdc = scval.to_address(client.network.usdc)
        question = calls.without_auth(client.network.token_messenger, "get_min_fee", usdc)
        return scval.from_int128((await client.node.simulate(question)).value)

    async def height(self, rpc: JsonRpc) -> int:
        return int((await rpc.call("getHealth", None))["latestLedger"])

    async def balance(self, network: str, rpc: JsonRpc, wallet: str) -> int:
        return await Client(network, rpc).balance(wallet)

    async def new_wallet(self, network: str, rpc: JsonRpc) -> str:
        client, key = Client(network, rpc), Keypair.random()
        await client.send(client.opening(key.public_key, lumens=2, usdc=0), client.root, key)
        return key.public_key

    async def new_account(self, network: str, rpc: JsonRpc, *, holds_usdc: bool) -> Account:
        client, key = Client(network, rpc), Keypair.random()
        operations = client.opening(key.public_key, LUMENS, usdc=0 if holds_usdc else None)
        await client.send(operations, client.root, *([key] if holds_usdc else []))
        return Account(key.public_key, key.secret)

    async def open_accounts(
        self, network: str, rpc: JsonRpc, signers: Sequence[KeySigner], *, holds_usdc: bool
    ) -> None:
        client, usdc = Client(network, rpc), 0 if holds_usdc else None
        operations = [op for each in signers for op in client.opening(each.address, LUMENS, usdc)]
        await client.send(operations, client.root, signers=signers if holds_usdc else ())

    def address_of(self, key: str) -> str:
        return Keypair.from_secret(key).public_key

    async def sign_payment(
        self, rpc: JsonRpc, key: str, requirements: Mapping[str, Any]
    ) -> dict[str, Any]:
        reply = await rpc.call("getLedgerEntries", {"keys": [TIMING_KEY]})
        setting = xdr.LedgerEntryData.from_xdr(reply["entries"][0]["xdr"]).config_setting
        timing = setting.contract_scp_timing if setting else None
        seconds = timing.ledger_target_close_time_milliseconds.uint32 / 1000 if timing else 5
        ledgers = ceil(requirements["maxTimeoutSeconds"] / assumed_ledger_seconds(seconds))
        return Client(requirements["network"], rpc).payment(
            Keypair.from_secret(key),
            requirements["asset"],
            requirements["payTo"],
            int(requirements["amount"]),
            reply["latestLedger"] + ledgers,
        )


LOCAL: Final[LocalChain] = LocalStellar()
