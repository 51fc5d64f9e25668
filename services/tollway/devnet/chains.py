"""Runs one local chain of any family."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, Final, Self, cast

import aiohttp
import msgspec
from msgspec.structs import replace

from tollway.chains.families import BY_NAMESPACE, AnyNetwork, known_networks
from tollway.chains.names import id_of, known_names
from tollway.chains.ports import Keys, Unavailable
from tollway.chains.rpc import JsonRpc
from tollway.devnet.attester import attesters
from tollway.devnet.cache import Progress, quiet
from tollway.devnet.errors import DevnetError
from tollway.devnet.listeners import LOOPBACK
from tollway.devnet.ports import Account, Genesis, LocalChain, Site
from tollway.devnet.supervisor import Program, Supervisor

BASE: Final = "eip155:84532"
ARBITRUM: Final = "eip155:421614"
SOLANA: Final = "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1"
STELLAR: Final = "stellar:testnet"
NETWORKS: Final = (BASE, ARBITRUM, SOLANA, STELLAR)

BLOCK_SECONDS: Final = {"evm": 0.5, "solana": 0.2, "stellar": 1.0}
RPC_TIMEOUT_SECONDS: Final = 30
SAVE_SECONDS: Final = 120


def network_named(text: str) -> str:
    """The id of a known network, from its id or its name."""
    if network := id_of(text, known_names()):
        return network
    choices = (f"\n  {table['name']:18}{network}" for network, table in known_networks().items())
    raise DevnetError(f"unknown network {text!r}. These are known:{''.join(choices)}")


def family_of(network: str) -> str:
    return str(BY_NAMESPACE[network.partition(":")[0]].__struct_config__.tag)


def local_of(network: str) -> LocalChain:
    return cast(LocalChain, import_module(f"tollway.devnet.{family_of(network)}.local").LOCAL)


def process_name(network: str) -> str:
    return network.replace(":", "-")


class RunningChain(msgspec.Struct, frozen=True, kw_only=True):
    site: Site
    local: LocalChain
    rpc: JsonRpc
    genesis: Genesis

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.site.port}"

    @property
    def table(self) -> dict[str, Any]:
        """The network's table in a configuration file, without its secrets."""
        return {
            "rpcUrls": [self.url],
            "treasury": self.genesis.treasury,
            "gasAddresses": list(self.genesis.gas_addresses),
            **self.genesis.settings,
            # Genesis is remembered, and the block time may have changed since.
            "blockSeconds": self.site.block_seconds,
        }

    @property
    def network(self) -> AnyNetwork:
        name = self.site.network
        table = known_networks()[name] | self.table | {"id": name, "family": family_of(name)}
        return cast(AnyNetwork, msgspec.convert(table, AnyNetwork))

    @property
    def keys(self) -> Keys:
        return Keys(gas=self.genesis.gas_keys, treasury=self.genesis.treasury_key)

    async def balance(self, wallet: str) -> int:
        return await self.local.balance(self.site.network, self.rpc, wallet)

    async def new_wallet(self) -> str:
        return await self.local.new_wallet(self.site.network, self.rpc)

    async def new_account(self, *, holds_usdc: bool) -> Account:
        return await self.local.new_account(self.site.network, self.rpc, holds_usdc=holds_usdc)

    async def with_spare_treasuries(
        self, count: int, make: Callable[[], Awaitable[Account]] | None = None
    ) -> Self:
        """This chain with at least so many. They are remembered, as one may come to hold money."""
        spares = list(self.genesis.spare_treasuries)
        while len(spares) < count:
            spares.append(await (make() if make else self.new_account(holds_usdc=True)))
        genesis = replace(self.genesis, spare_treasuries=tuple(spares))
        if genesis != self.genesis:
            _genesis_file(self.site).write_bytes(msgspec.json.encode(genesis))
        return replace(self, genesis=genesis)


def _genesis_file(site: Site) -> Path:
    return site.folder.with_name(f"{site.folder.name}.json")


@asynccontextmanager
async def local_chain(
    network: str,
    folder: Path,
    *,
    block_seconds: float | None = None,
    peers: Sequence[str] = NETWORKS,
    progress: Progress = quiet,
) -> AsyncIterator[RunningChain]:
    """Runs one chain without the rest of the stack. Its state stays in the folder."""
    async with Supervisor(folder) as supervisor, aiohttp.ClientSession() as http:
        yield await start_chain(supervisor, http, network, block_seconds, peers, progress)


async def start_chain(
    supervisor: Supervisor,
    http: aiohttp.ClientSession,
    network: str,
    block_seconds: float | None,
    peers: Sequence[str],
    progress: Progress,
    amend: Callable[[RunningChain], Awaitable[Genesis]] | None = None,
) -> RunningChain:
    """`amend` changes a new chain's genesis before it is written anywhere."""
    name, local = process_name(network), local_of(network)
    site = Site(
        network=network,
        folder=supervisor.folder / "chains" / name,
        port=supervisor.listeners.port(name),
        spare_port=supervisor.listeners.port(f"{name}-spare"),
        block_seconds=block_seconds or BLOCK_SECONDS[family_of(network)],
        peers=tuple(peer for peer in peers if peer != network),
        attesters=attesters(),
    )
    site.folder.mkdir(parents=True, exist_ok=True)
    remembered = _genesis_file(site)
    if not remembered.exists():
        # Forget what an unfinished genesis left behind.
        shutil.rmtree(site.folder)
        site.folder.mkdir()
        supervisor.pid_file(name).unlink(missing_ok=True)
    command = await asyncio.to_thread(local.command, site, progress)
    supervisor.add(
        Program(name=name, command=command, is_server=True, vital=True, stop_seconds=SAVE_SECONDS)
    )
    rpc = JsonRpc(http, network, [f"http://{LOOPBACK}:{site.port}"], RPC_TIMEOUT_SECONDS)

    async def is_up() -> bool:
        try:
            return await local.is_up(rpc)
        except Unavailable:
            return False

    await supervisor.until(name, is_up)
    if not remembered.exists():
        new = RunningChain(site=site, local=local, rpc=rpc, genesis=await local.genesis(site, rpc))
        accounts = msgspec.json.encode(await amend(new) if amend else new.genesis)
        remembered.touch(0o600)
        remembered.write_bytes(accounts)
    genesis = msgspec.json.decode(remembered.read_bytes(), type=Genesis)
    return RunningChain(site=site, local=local, rpc=rpc, genesis=genesis)
