"""A rig with accounts of its own, on an anvil that mines only when told to, behind a proxy."""

import json
import secrets
from datetime import timedelta

from eth_account import Account
from msgspec.structs import replace

from tests.chains.rig import Rig
from tollway.chains.cctp import Message
from tollway.chains.families import known_networks
from tollway.chains.ports import Keys
from tollway.chains.rpc import JsonRpc
from tollway.clock import wall_clock
from tollway.devnet import programs
from tollway.devnet.attester import attest
from tollway.devnet.chains import ARBITRUM
from tollway.devnet.evm.calls import ask_all, call, transact
from tollway.devnet.evm.genesis import address_of, new_key
from tollway.messages.calls import Burn, Mint, MintTarget

GWEI = 10**9
FINAL_DEPTH = 3
# anvil finalizes after two epochs of 32 blocks.
FINALIZED_DEPTH = 64
FUNDS = 1_000_000_000
# The CREATE2 proxy that anvil, like most chains, has at this address.
FACTORY = "0x4e59b44847b379578588920cA78FbF26c0B4956C"
FIELDS = {
    "from": "address",
    "to": "address",
    "value": "uint256",
    "validAfter": "uint256",
    "validBefore": "uint256",
    "nonce": "bytes32",
}


class MovableClock:
    def __init__(self):
        self.ahead = timedelta()

    def __call__(self):
        return wall_clock() + self.ahead


def new_address():
    return address_of(new_key())


def padded(address):
    return bytes(12) + bytes.fromhex(address[2:])


def wallet_artifact():
    path = programs.usdc_artifacts() / "test/MockERC1271Wallet.sol/MockERC1271Wallet.json"
    return json.loads(path.read_text())


class Bench(Rig):
    def __init__(self, running, proxy, http, clock):
        keys = Keys(gas=(new_key(), new_key()), treasury=new_key())
        network = replace(
            running.network,
            treasury=address_of(keys.treasury),
            gas_addresses=tuple(map(address_of, keys.gas)),
            final_depth=FINAL_DEPTH,
        )
        rpc = JsonRpc(http, network.id, [proxy.url], 30)
        super().__init__(running, network=network, rpc=rpc, keys=keys, clock=clock)
        self.proxy, self.http, self.anvil = proxy, http, running.rpc
        self.buyer_key = new_key()

    async def fund(self):
        accounts = (self.buyer, self.network.treasury, *self.network.gas_addresses)
        await ask_all(self.anvil, [("anvil_setBalance", [a, hex(10**20)]) for a in accounts])
        await self.anvil.call("anvil_setNextBlockBaseFeePerGas", [hex(GWEI)])
        mints = (self.token("mint(address,uint256)", a, FUNDS) for a in accounts[:2])
        await transact(self.anvil, *mints)
        await self.mine(FINAL_DEPTH)

    def configure(self, **settings):
        self.network = replace(self.network, **settings)
        self.restart()

    def use_one_gas_key(self):
        self.keys = replace(self.keys, gas=self.keys.gas[:1])
        self.configure(gas_addresses=self.network.gas_addresses[:1])

    # The chain

    async def mine(self, blocks=1):
        await self.anvil.call("anvil_mine", [hex(blocks)])

    async def tick(self):
        await self.mine()

    async def height(self):
        return int(await self.anvil.call("eth_blockNumber"), 16)

    async def count(self, address):
        return int(await self.anvil.call("eth_getTransactionCount", [address, "latest"]), 16)

    async def balance(self, address):
        return await self.running.balance(address)

    async def pass_time(self, seconds):
        self.clock.ahead += timedelta(seconds=seconds)
        await self.set_chain_clock()
        await self.mine()

    async def set_chain_clock(self):
        await self.anvil.call("evm_setTime", [self.now()])

    def now(self):
        return int(self.clock().timestamp())

    async def reorganise(self, depth):
        """Replaces the last blocks with as many empty ones."""
        await self.anvil.call("anvil_reorg", [depth, []])
        await self.set_chain_clock()

    async def set_base_fee(self, wei):
        await self.anvil.call("anvil_setNextBlockBaseFeePerGas", [hex(wei)])
        await self.mine()
        self.restart()

    def token(self, signature, *arguments):
        return call(self.network.usdc, signature, *arguments)

    async def as_owner(self, signature, *arguments):
        [receipt] = await transact(self.anvil, self.token(signature, *arguments))
        return receipt["transactionHash"]

    async def as_key(self, key, transaction, **fields):
        """Signed and mined behind the adapter's back. It may revert."""
        fields = {
            "chainId": self.network.chain_id,
            "nonce": await self.count(address_of(key)),
            "gas": 300_000,
            "maxFeePerGas": 100 * GWEI,
            "maxPriorityFeePerGas": 10 * GWEI,
        } | fields
        raw = Account.sign_transaction(transaction | fields, key).raw_transaction
        tx_hash = await self.anvil.call("eth_sendRawTransaction", [raw.to_0x_hex()])
        await self.mine()
        return tx_hash

    async def deposit(self, amount):
        transfer = self.token("transfer(address,uint256)", self.network.treasury, amount)
        return await self.as_key(self.buyer_key, transfer)

    async def as_stranger(self, transaction):
        [receipt] = await transact(self.anvil, transaction)
        return receipt["transactionHash"]

    # Calls

    async def payload(self, terms, **changes):
        authorization = {
            "from": self.buyer,
            "to": terms.pay_to,
            "value": terms.amount,
            "validAfter": 0,
            "validBefore": self.now() + terms.max_timeout_seconds,
            "nonce": "0x" + secrets.token_hex(32),
        } | changes
        signature = self.sign_typed("TransferWithAuthorization", FIELDS, authorization)
        return {
            "signature": signature.to_0x_hex(),
            "authorization": {name: str(value) for name, value in authorization.items()},
        }

    def sign_typed(self, name, fields, values):
        network = self.network
        domain = {
            "name": network.eip712_name,
            "version": network.eip712_version,
            "chainId": network.chain_id,
            "verifyingContract": network.usdc,
        }
        types = {name: [{"name": field, "type": kind} for field, kind in fields.items()]}
        return Account.sign_typed_data(self.buyer_key, domain, types, values).signature

    def submission(self, payload):
        """The transaction with which anyone can submit the payment."""
        payer, to, value, valid_after, valid_before, nonce = payload["authorization"].values()
        return self.token(
            f"transferWithAuthorization({','.join(FIELDS.values())},bytes)",
            payer,
            to,
            int(value),
            int(valid_after),
            int(valid_before),
            bytes.fromhex(nonce[2:]),
            bytes.fromhex(payload["signature"][2:]),
        )

    def burn(self, amount=1000):
        target = MintTarget(recipient=padded(new_address()))
        return Burn(amount=amount, destination_domain=3, target=target)

    def mint(self, amount=1000):
        wallet, peer = new_address(), known_networks()[ARBITRUM]
        sent = Message(
            source_domain=peer["domain"],
            destination_domain=self.network.domain,
            sender=padded(peer["tokenMessenger"]),
            recipient=padded(self.network.token_messenger),
            destination_caller=bytes(32),
            min_finality_threshold=2000,
            burn_token=padded(peer["usdc"]),
            mint_recipient=padded(wallet),
            amount=amount,
            message_sender=padded(wallet),
            max_fee=0,
        )
        message, attestation = attest(sent.encode(), tx_hash=wallet)
        return Mint(message=message, attestation=attestation, wallet=wallet)

    def delivery(self, mint):
        transmitter = self.network.message_transmitter
        return call(transmitter, "receiveMessage(bytes,bytes)", mint.message, mint.attestation)

    async def replaced(self, attempt):
        """The next attempt of the same effect, committed and sent."""
        signed = await self.chain.replace(attempt)
        assert signed, "no replacement was offered"
        assert await self.chain.broadcast([signed]) == {}
        return self.commit(attempt.effect_key, attempt.call, signed, attempt.number + 1)
