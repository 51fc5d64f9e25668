"""What the owner of a wallet does on the local chain, through its RPC alone."""

import asyncio
import secrets
from base64 import b64decode
from collections.abc import Sequence
from decimal import Decimal
from typing import Final

import msgspec
import stellar_sdk as sdk
from stellar_sdk import Account, Asset, Keypair, TransactionBuilder, scval, xdr
from stellar_sdk.auth import authorize_entry
from stellar_sdk.decorated_signature import DecoratedSignature
from stellar_sdk.operation.operation import Operation

from tollway.chains.families import known_networks
from tollway.chains.ports import KeySigner
from tollway.chains.rpc import JsonRpc
from tollway.chains.stellar import addresses, calls, entries, transactions
from tollway.chains.stellar.node import Node
from tollway.chains.stellar.replies import Transaction
from tollway.chains.stellar.settings import StellarNetwork
from tollway.chains.stellar.transactions import Invocation
from tollway.devnet.stellar.host import Credentials, unsigned_credentials
from tollway.devnet.stellar.ledger import root_key

PATIENCE_SECONDS: Final = 120
POLL_SECONDS: Final = 0.05
# The source that stock buyers put on the envelope.
NO_ONE: Final = Keypair.from_raw_ed25519_public_key(bytes(32)).public_key
# Another transaction of the same source came first.
BUSY: Final = ("TRY_AGAIN_LATER", "txBAD_SEQ")


class Client:
    def __init__(self, network: str, rpc: JsonRpc) -> None:
        table = known_networks()[network]
        self.root = root_key(table["passphrase"])
        # The root account stands in for Tollway's own, and `rpc` for the URL.
        root = self.root.public_key
        own = {"id": network, "rpcUrls": [""], "treasury": root, "gasAddresses": [root]}
        self.network = msgspec.convert(table | own, StellarNetwork)
        self.node = Node(self.network, rpc)
        self.usdc: Asset = entries.usdc_asset(self.network)

    async def balance(self, wallet: str) -> int:
        holder = addresses.base(wallet)
        if addresses.is_account(holder):
            line, _ = await self.node.trustline(holder)
            return line.balance.int64 if line else 0
        question = calls.without_auth(self.network.usdc, "balance", scval.to_address(holder))
        return scval.from_int128((await self.node.simulate(question)).value)

    def opening(self, address: str, lumens: int, usdc: int | None = None) -> list[Operation]:
        """The operations that open an account; with `usdc`, a trustline and that many USDC too."""
        operations: list[Operation] = [sdk.CreateAccount(address, Decimal(lumens))]
        if usdc is not None:
            operations.append(sdk.ChangeTrust(self.usdc, source=address))
        if usdc:
            operations.append(sdk.Payment(address, self.usdc, Decimal(usdc)))
        return operations

    async def send(
        self, operations: Sequence[Operation], *keys: Keypair, signers: Sequence[KeySigner] = ()
    ) -> Transaction:
        """Sends a classic transaction from the first key. Returns it once it is in a ledger."""
        source = keys[0].public_key
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                account = Account(source, (await self.node.accounts([source]))[source].sequence)
                bid = await self.node.going_bid()
                builder = TransactionBuilder(account, self.network.passphrase, bid)
                builder.add_time_bounds(0, 0)
                for operation in operations:
                    builder.append_operation(operation)
                envelope = builder.build()
                for key in keys:
                    envelope.sign(key)
                for signer in signers:
                    hint = Keypair.from_public_key(signer.address).signature_hint()
                    [signature] = await signer.sign([envelope.hash()])
                    envelope.signatures.append(DecoratedSignature(hint, signature))
                [complaint] = await self.node.send([b64decode(envelope.to_xdr())])
                if complaint is None:
                    return await self._landed(envelope.hash_hex())
                if complaint not in BUSY:
                    raise RuntimeError(
                        f"the local Stellar chain refused a transaction: {complaint}"
                    )
                await asyncio.sleep(POLL_SECONDS)

    async def _landed(self, tx_hash: str) -> Transaction:
        while True:
            [found] = await self.node.look_up([tx_hash])
            if isinstance(found, Transaction):
                if found.failure:
                    raise RuntimeError(f"a transaction on the local Stellar chain: {found.failure}")
                return found
            await asyncio.sleep(POLL_SECONDS)

    def payment(
        self,
        key: Keypair,
        asset: str,
        pay_to: str,
        amount: int,
        expiration: int,
        nonce: int | None = None,
    ) -> dict[str, str]:
        """An x402 payload: a transfer and its signed auth entry, in an unsigned envelope."""
        call = calls.transfer_call(asset, key.public_key, pay_to, amount)
        nonce = secrets.randbits(63) if nonce is None else nonce
        blank = unsigned_credentials(Credentials.SOROBAN_CREDENTIALS_ADDRESS, key.public_key, nonce)
        entry = xdr.SorobanAuthorizationEntry(blank, calls.sole_invocation(call))
        passphrase = self.network.passphrase
        signed = authorize_entry(entry, key, expiration, passphrase)
        invocation = Invocation(call=call, auth=(signed,))
        envelope = transactions.build(invocation, passphrase, source=NO_ONE, sequence=1)
        return {"transaction": envelope.to_xdr()}
