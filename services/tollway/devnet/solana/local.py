"""The local Solana, as the devnet runs and reads it."""

import asyncio
import secrets
import sys
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.message import MessageV0
from solders.null_signer import NullSigner
from solders.pubkey import Pubkey
from solders.system_program import transfer
from solders.transaction import VersionedTransaction

from tollway.chains.families import known_networks
from tollway.chains.ports import KeySigner, Unavailable
from tollway.chains.rpc import JsonRpc, RpcError
from tollway.chains.solana import cctp, lookup_table, tokens
from tollway.chains.solana.addresses import MEMO, derived, parse_address, token_account
from tollway.chains.solana.keys import parse_key
from tollway.chains.solana.node import Node
from tollway.chains.solana.transactions import TransactionPlan
from tollway.devnet.chains import RunningChain
from tollway.devnet.ports import BUYER_USDC, BUYERS, Account, Genesis, LocalChain, Site
from tollway.devnet.solana.cctp_state import MESSENGER, TRANSMITTER
from tollway.devnet.solana.faucet import FAUCET, SOL, mint_to
from tollway.devnet.solana.transmitter import MESSAGE_AT

GAS_KEYS: Final = 2
OUR_SOL: Final = 10_000
# A buyer needs none to pay. This is for whatever else a test has it do.
BUYER_SOL: Final = 1
POLL_SECONDS: Final = 0.02
# What the stock buyers ask for.
PAYMENT_UNITS: Final = 20_000


def _usdc(network: str) -> Pubkey:
    return parse_address(known_networks()[network]["usdc"])


async def by_faucet(rpc: JsonRpc, instructions: Sequence[Instruction]) -> None:
    """Sends the instructions under the faucet's key, and waits until they are final."""
    node = Node(rpc)
    unique = Instruction(MEMO, secrets.token_hex(8).encode(), [])
    plan = TransactionPlan(signers=[FAUCET], instructions=[*instructions, unique])
    await lookup_table.land(plan, node, price=0, poll_seconds=POLL_SECONDS)


async def fund(network: str, rpc: JsonRpc, wallet: Pubkey, *, sol: int, usdc: int | None) -> None:
    """Gives a wallet SOL and atomic units of USDC. With None it gets no token account."""
    faucet, mint = FAUCET.pubkey(), _usdc(network)
    instructions = [transfer({"from_pubkey": faucet, "to_pubkey": wallet, "lamports": sol * SOL})]
    if usdc is not None:
        instructions += [tokens.open_account(mint, faucet, wallet), mint_to(mint, wallet, usdc)]
    await by_faucet(rpc, instructions)


class LocalSolana:
    def command(self, site: Site, progress: Callable[[str], None]) -> Sequence[str]:
        return [
            sys.executable,
            "-P",
            "-m",
            "tollway.devnet.solana.server",
            f"--network={site.network}",
            f"--folder={site.folder}",
            f"--port={site.port}",
            f"--block-seconds={site.block_seconds}",
            "--peers",
            *site.peers,
            "--attesters",
            *site.attesters,
        ]

    async def is_up(self, rpc: JsonRpc) -> bool:
        try:
            return bool(await rpc.call("getHealth") == "ok")
        except Unavailable:
            return False

    async def genesis(self, site: Site, rpc: JsonRpc) -> Genesis:
        treasury, gas = Keypair(), [Keypair() for _ in range(GAS_KEYS)]
        buyers = [Keypair() for _ in range(BUYERS)]
        funds = [
            (treasury, OUR_SOL, 0),
            *((key, OUR_SOL, None) for key in gas),
            *((key, BUYER_SOL, BUYER_USDC * 10**6) for key in buyers),
        ]
        await asyncio.gather(
            *(fund(site.network, rpc, key.pubkey(), sol=sol, usdc=usdc) for key, sol, usdc in funds)
        )
        genesis = Genesis(
            treasury=str(treasury.pubkey()),
            treasury_key=str(treasury),
            gas_addresses=tuple(str(key.pubkey()) for key in gas),
            gas_keys=tuple(map(str, gas)),
            buyer_keys=tuple(map(str, buyers)),
            settings={"blockSeconds": site.block_seconds},
        )
        chain = RunningChain(site=site, local=self, rpc=rpc, genesis=genesis)
        network = lookup_table.network_among([chain.network])
        genesis.settings["lookupTable"] = await lookup_table.create(network, rpc, chain.keys)
        return genesis

    def details(self, site: Site) -> Mapping[str, Any]:
        return {}

    async def burn_messages(self, network: str, rpc: JsonRpc, tx_hash: str) -> Sequence[bytes]:
        node = Node(rpc)
        try:
            [receipt] = await node.receipts([tx_hash])
        except RpcError:  # It is no signature.
            return []
        if receipt is None or receipt.meta.err is not None:
            return []
        # An event account signs its own making, and the message is in no log.
        accounts = await node.accounts(list(map(parse_address, receipt.signers)))
        return [each.data[MESSAGE_AT:] for each in accounts if each and each.owner == TRANSMITTER]

    async def min_fee_parts(self, network: str, rpc: JsonRpc) -> int:
        [messenger] = await Node(rpc).accounts([derived(MESSENGER, b"token_messenger")])
        return cctp.min_fee(messenger) if messenger else 0

    async def height(self, rpc: JsonRpc) -> int:
        return (await Node(rpc).tip()).absolute_slot

    async def balance(self, network: str, rpc: JsonRpc, wallet: str) -> int:
        address = token_account(parse_address(wallet), _usdc(network))
        holding = tokens.TokenAccountInfo.of(*await Node(rpc).accounts([address]))
        return holding.amount if holding else 0

    async def new_wallet(self, network: str, rpc: JsonRpc) -> str:
        wallet = Keypair().pubkey()
        await fund(network, rpc, wallet, sol=0, usdc=0)
        return str(wallet)

    async def new_account(self, network: str, rpc: JsonRpc, *, holds_usdc: bool) -> Account:
        key = Keypair()
        await fund(network, rpc, key.pubkey(), sol=OUR_SOL, usdc=0 if holds_usdc else None)
        return Account(str(key.pubkey()), str(key))

    async def open_accounts(
        self, network: str, rpc: JsonRpc, signers: Sequence[KeySigner], *, holds_usdc: bool
    ) -> None:
        usdc, wallets = 0 if holds_usdc else None, (parse_address(s.address) for s in signers)
        await asyncio.gather(*(fund(network, rpc, w, sol=OUR_SOL, usdc=usdc) for w in wallets))

    def address_of(self, key: str) -> str:
        return str(parse_key(key).pubkey())

    async def sign_payment(
        self, rpc: JsonRpc, key: str, requirements: Mapping[str, Any]
    ) -> dict[str, Any]:
        buyer, extra = parse_key(key), requirements["extra"]
        fee_payer = parse_address(extra["feePayer"])
        mint, pay_to = parse_address(requirements["asset"]), parse_address(requirements["payTo"])
        instructions = [
            set_compute_unit_limit(PAYMENT_UNITS),
            set_compute_unit_price(1),
            tokens.transfer(mint, buyer.pubkey(), pay_to, int(requirements["amount"])),
            Instruction(MEMO, (extra.get("memo") or secrets.token_hex(16)).encode(), []),
        ]
        blockhash, _ = await Node(rpc).blockhash()
        message = MessageV0.try_compile(fee_payer, instructions, [], blockhash)
        transaction = VersionedTransaction(message, [NullSigner(fee_payer), buyer])
        return {"transaction": b64encode(bytes(transaction)).decode()}


LOCAL: Final[LocalChain] = LocalSolana()
