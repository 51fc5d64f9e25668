"""The chain families, and the networks that Tollway knows.

A family's SDK is imported only when one of its networks is used.
"""

import tomllib
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.resources import files
from typing import Any, Final, Protocol, cast, runtime_checkable

from tollway.chains.evm import settings as evm
from tollway.chains.findings import Finding
from tollway.chains.network import Family, Network
from tollway.chains.ports import Chain, CostMeter, Finality, Keys, Treasury, Verifier
from tollway.chains.remote_keys import RemoteKey
from tollway.chains.remote_signer import RemoteSigner
from tollway.chains.rpc import JsonRpc
from tollway.chains.solana import settings as solana
from tollway.chains.stellar import settings as stellar
from tollway.clock import Clock

# A new family is added to these two.
FAMILIES: Final = {each.namespace: each for each in (evm.FAMILY, solana.FAMILY, stellar.FAMILY)}
AnyNetwork = evm.EvmNetwork | solana.SolanaNetwork | stellar.StellarNetwork

BY_NAMESPACE: Final = {name: cast(type[AnyNetwork], f.settings) for name, f in FAMILIES.items()}

_TABLES: Final = tomllib.loads(files("tollway.chains").joinpath("networks.toml").read_text())
EXPLORERS: Final[dict[str, str]] = {id: table.pop("explorer", "") for id, table in _TABLES.items()}


class Adapter(Protocol):
    """The `adapter` module of a family. Each raises `Misconfigured` for a bad address or key.

    A family whose networks have a `seed` adds `check_event_seed`, as Solana's does.
    """

    def verifier(self, network: Network, rpc: JsonRpc, clock: Clock) -> Verifier: ...

    def chain(self, network: Network, rpc: JsonRpc, clock: Clock, keys: Keys) -> Chain[Any]: ...

    def treasury(self, network: Network, rpc: JsonRpc, clock: Clock) -> Treasury: ...

    def meter(self, network: Network, rpc: JsonRpc, clock: Clock) -> CostMeter: ...

    def signer(self, network: Network, key: RemoteKey) -> RemoteSigner:
        """The signer for a key on the family's curve."""

    async def checks(self, network: Network, nodes: Mapping[str, JsonRpc]) -> Sequence[Finding]:
        """The family's own findings for `tollway check`.

        `nodes` have passed `Treasury.check`. A finding under a node's name replaces its "ok".
        """


@runtime_checkable
class FinalityAdapter(Protocol):
    """An adapter is also this if its `Chain` shows transactions in blocks that are not final."""

    def finality(self, network: Network, rpc: JsonRpc, clock: Clock) -> Finality: ...


def adapter_of(network: Network) -> Adapter:
    return cast(Adapter, import_module(f"tollway.chains.{network.family}.adapter"))


def family_of(network_id: str) -> Family:
    return FAMILIES[network_id.partition(":")[0]]


def known_networks() -> dict[str, dict[str, Any]]:
    """The shipped table, by CAIP-2 id, with keys as in the configuration file."""
    return _TABLES
