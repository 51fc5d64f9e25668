"""An EVM network on anvil."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from eth_abi.abi import decode
from eth_hash.auto import keccak

from tollway.chains.families import known_networks
from tollway.chains.ports import KeySigner
from tollway.chains.rpc import JsonRpc, RpcError
from tollway.chains.rpc.diagnosis import Trouble
from tollway.devnet import programs
from tollway.devnet.evm import bytecode, scheme_contracts, typed_data
from tollway.devnet.evm.calls import call
from tollway.devnet.evm.genesis import GAS_WEI, address_of, genesis, new_key
from tollway.devnet.listeners import LOOPBACK
from tollway.devnet.ports import Account, Genesis, LocalChain, Site

BLOCK_GAS: Final = 300_000_000
# As many past states as geth keeps. Beyond that anvil would write each one to disk.
STATES_KEPT: Final = 128
# State is saved at the stop alone: each save stalls the chain, and only the last one is of use.
SAVE_INTERVAL_SECONDS: Final = 10**8

MESSAGE_SENT: Final = "0x" + keccak(b"MessageSent(bytes)").hex()
AUTHORIZATION_FIELDS: Final = typed_data.AUTHORIZATION_FIELDS


class LocalEvm:
    def command(self, site: Site, progress: Callable[[str], None]) -> Sequence[str]:
        # Later steps need these, and have no way to show progress.
        programs.usdc_artifacts(progress)
        bytecode.stand_ins(progress)
        scheme_contracts.code(progress)
        return [
            str(programs.anvil(progress)),
            f"--host={LOOPBACK}",
            f"--port={site.port}",
            f"--chain-id={typed_data.chain_id(site.network)}",
            f"--block-time={site.block_seconds}",
            f"--gas-limit={BLOCK_GAS}",
            f"--state={site.folder / 'state.json'}",
            f"--state-interval={SAVE_INTERVAL_SECONDS}",
            f"--prune-history={STATES_KEPT}",
            f"--cache-path={site.folder}",
            "--quiet",
        ]

    async def is_up(self, rpc: JsonRpc) -> bool:
        await rpc.call("eth_chainId")
        # At each start and not at genesis, so that the folder of an earlier release gains them.
        await scheme_contracts.place(rpc)
        return True

    async def genesis(self, site: Site, rpc: JsonRpc) -> Genesis:
        return await genesis(site, rpc)

    def details(self, site: Site) -> Mapping[str, Any]:
        return {}

    async def burn_messages(self, network: str, rpc: JsonRpc, tx_hash: str) -> Sequence[bytes]:
        receipt = await rpc.call("eth_getTransactionReceipt", [tx_hash])
        transmitter = known_networks()[network]["messageTransmitter"].lower()
        return [
            decode(["bytes"], bytes.fromhex(log["data"][2:]))[0]
            for log in (receipt["logs"] if receipt else ())
            if log["address"].lower() == transmitter and log["topics"] == [MESSAGE_SENT]
        ]

    async def height(self, rpc: JsonRpc) -> int:
        return int(await rpc.call("eth_blockNumber"), 16)

    async def min_fee_parts(self, network: str, rpc: JsonRpc) -> int:
        question = call(known_networks()[network]["tokenMessenger"], "minFee()")
        try:
            return int(await rpc.call("eth_call", [question, "latest"]), 16)
        except RpcError as error:
            if error.kind is not Trouble.REVERT:
                raise
        return 0  # Circle's version 2.0 has none.

    async def balance(self, network: str, rpc: JsonRpc, wallet: str) -> int:
        question = call(known_networks()[network]["usdc"], "balanceOf(address)", wallet.lower())
        return int(await rpc.call("eth_call", [question, "latest"]), 16)

    async def new_wallet(self, network: str, rpc: JsonRpc) -> str:
        return address_of(new_key())

    async def new_account(self, network: str, rpc: JsonRpc, *, holds_usdc: bool) -> Account:
        key = new_key()
        await rpc.call("anvil_setBalance", [address_of(key), hex(GAS_WEI)])
        return Account(address_of(key), key)

    async def open_accounts(
        self, network: str, rpc: JsonRpc, signers: Sequence[KeySigner], *, holds_usdc: bool
    ) -> None:
        for signer in signers:
            await rpc.call("anvil_setBalance", [signer.address, hex(GAS_WEI)])

    def address_of(self, key: str) -> str:
        return address_of(key)

    async def sign_payment(
        self, rpc: JsonRpc, key: str, requirements: Mapping[str, Any]
    ) -> dict[str, Any]:
        now = int(time.time())
        authorization = {
            "from": address_of(key),
            "to": requirements["payTo"],
            "value": str(requirements["amount"]),
            "validAfter": str(now - 600),
            "validBefore": str(now + requirements["maxTimeoutSeconds"]),
            "nonce": "0x" + secrets.token_hex(32),
        }
        types = {"TransferWithAuthorization": AUTHORIZATION_FIELDS}
        signature = typed_data.sign(
            key, typed_data.token_domain(requirements), types, authorization
        )
        return {"signature": signature, "authorization": authorization}


LOCAL: Final[LocalChain] = LocalEvm()
