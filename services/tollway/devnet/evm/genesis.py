"""Puts USDC and CCTP at their real addresses, and funds the accounts."""

import asyncio
import secrets
from collections.abc import Iterator, Mapping
from typing import Any, Final

from eth_hash.auto import keccak

from tollway.chains.families import known_networks
from tollway.chains.rpc import JsonRpc
from tollway.devnet.addresses import as_32_bytes
from tollway.devnet.evm import bytecode
from tollway.devnet.evm.calls import OWNER, Transaction, ask_all, call, transact, web3
from tollway.devnet.ports import BUYER_USDC, BUYERS, Genesis, Site

GAS_KEYS: Final = 2
FINAL_DEPTH: Final = 3
GAS_WEI: Final = 10_000 * 10**18
BURN_LIMIT: Final = 10_000_000 * 10**6
UNLIMITED: Final = 2**255

# Circle's address on the testnets. Tollway finds it through the messenger.
TOKEN_MINTER: Final = "0xb43db544E2c27092c107639Ad201b3dEfAbcF192"
FEE_RECIPIENT: Final = "0x" + "fe" * 20
TOKEN_CODE: Final = "0x" + "c0" * 20
SIGNATURE_CHECKER: Final = "0x" + "c1" * 20
PROXY_ADMIN: Final = "0x" + "ad" * 20


def new_key() -> str:
    return "0x" + secrets.token_hex(32)


def address_of(key: str) -> str:
    return str(web3().eth.account.from_key(key).address)


async def genesis(site: Site, rpc: JsonRpc) -> Genesis:
    network = known_networks()[site.network]
    usdc = network["usdc"]
    treasury_key = new_key()
    gas_keys = tuple(new_key() for _ in range(GAS_KEYS))
    buyer_keys = tuple(new_key() for _ in range(BUYERS))
    code = await asyncio.to_thread(_code, network)
    await asyncio.to_thread(web3)  # Or its import would block the event loop.
    await ask_all(rpc, [("anvil_setCode", placed) for placed in code.items()])
    for name, address in {b"implementation": TOKEN_CODE, b"admin": PROXY_ADMIN}.items():
        slot = "0x" + keccak(b"org.zeppelinos.proxy." + name).hex()
        await rpc.call("anvil_setStorageAt", [usdc, slot, "0x" + as_32_bytes(address).hex()])
    for key in (treasury_key, *gas_keys, *buyer_keys):
        await rpc.call("anvil_setBalance", [address_of(key), hex(GAS_WEI)])
    buyers = map(address_of, buyer_keys)
    mints = [call(usdc, "mint(address,uint256)", buyer, BUYER_USDC * 10**6) for buyer in buyers]
    await transact(rpc, *_set_up_token(network), *_set_up_cctp(network, site), *mints)
    await rpc.call("anvil_mine", [hex(FINAL_DEPTH)])
    return Genesis(
        treasury=address_of(treasury_key),
        treasury_key=treasury_key,
        gas_addresses=tuple(map(address_of, gas_keys)),
        gas_keys=gas_keys,
        buyer_keys=buyer_keys,
        settings={"eip712Name": _token_name(network), "finalDepth": FINAL_DEPTH},
    )


def _code(network: Mapping[str, Any]) -> dict[str, str]:
    stand_ins = bytecode.stand_ins()
    return {
        SIGNATURE_CHECKER: bytecode.circle("util/SignatureChecker"),
        TOKEN_CODE: bytecode.circle("v2/FiatTokenV2_2", SIGNATURE_CHECKER),
        network["usdc"]: bytecode.circle("v1/FiatTokenProxy"),
        network["tokenMessenger"]: stand_ins["messenger"],
        network["messageTransmitter"]: stand_ins["transmitter"],
        TOKEN_MINTER: stand_ins["minter"],
    }


def _set_up_token(network: Mapping[str, Any]) -> Iterator[Transaction]:
    usdc, name = network["usdc"], _token_name(network)
    initialize = "initialize(string,string,string,uint8,address,address,address,address)"
    yield call(usdc, initialize, name, "USDC", "USD", 6, OWNER, OWNER, OWNER, OWNER)
    yield call(usdc, "initializeV2(string)", name)
    yield call(usdc, "initializeV2_1(address)", OWNER)
    yield call(usdc, "initializeV2_2(address[],string)", [], "USDC")
    for minter in (OWNER, TOKEN_MINTER):
        yield call(usdc, "configureMinter(address,uint256)", minter, UNLIMITED)


def _set_up_cctp(network: Mapping[str, Any], site: Site) -> Iterator[Transaction]:
    usdc, messenger = network["usdc"], network["tokenMessenger"]
    transmitter = network["messageTransmitter"]
    yield call(transmitter, "initialize(uint32,uint256)", network["domain"], len(site.attesters))
    for attester in site.attesters:
        yield call(transmitter, "enableAttester(address)", attester)
    initialize = "initialize(address,address,address)"
    yield call(messenger, initialize, transmitter, TOKEN_MINTER, FEE_RECIPIENT)
    yield call(TOKEN_MINTER, "initialize(address)", messenger)
    yield call(TOKEN_MINTER, "setMaxBurnAmountPerMessage(address,uint256)", usdc, BURN_LIMIT)
    for peer in (known_networks()[name] for name in site.peers):
        domain = peer["domain"]
        remote, token = as_32_bytes(peer["tokenMessenger"]), as_32_bytes(peer["usdc"])
        yield call(messenger, "addRemoteTokenMessenger(uint32,bytes32)", domain, remote)
        yield call(TOKEN_MINTER, "linkTokenPair(address,uint32,bytes32)", usdc, domain, token)


def _token_name(network: Mapping[str, Any]) -> str:
    return str(network.get("eip712Name", "USDC"))
