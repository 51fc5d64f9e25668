"""Finds a network's adapter. A family's SDK is imported only when one of its networks is used."""

import tomllib
from functools import cache
from importlib import import_module
from importlib.resources import files
from typing import Any, Final, Protocol, cast

from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.network import Network
from tollway.chains.ports import Chain, Keys, Treasury, Verifier
from tollway.chains.rpc import JsonRpc
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.stellar.settings import StellarNetwork
from tollway.clock import Clock

AnyNetwork = EvmNetwork | SolanaNetwork | StellarNetwork

BY_NAMESPACE: Final[dict[str, type[AnyNetwork]]] = {
    "eip155": EvmNetwork,
    "solana": SolanaNetwork,
    "stellar": StellarNetwork,
}


class Adapter(Protocol):
    """The `adapter` module of a family. Each raises `Misconfigured` for a bad address or key."""

    def verifier(self, network: Network, rpc: JsonRpc, clock: Clock) -> Verifier: ...

    def chain(self, network: Network, rpc: JsonRpc, clock: Clock, keys: Keys) -> Chain[Any]: ...

    def treasury(self, network: Network, rpc: JsonRpc, clock: Clock) -> Treasury: ...


def adapter_of(network: Network) -> Adapter:
    return cast(Adapter, import_module(f"tollway.chains.{network.family}.adapter"))


@cache
def known_networks() -> dict[str, dict[str, Any]]:
    """The shipped table, by CAIP-2 id, with keys as in the configuration file."""
    return tomllib.loads(files("tollway.chains").joinpath("networks.toml").read_text())
