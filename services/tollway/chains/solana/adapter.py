"""Builds Solana's verifier, chain and treasury, as `families.Adapter` asks."""

from collections.abc import Mapping

from tollway.chains.findings import Finding, failed, not_checked, ok
from tollway.chains.ports import Chain, Keys, Treasury, Verifier
from tollway.chains.rpc import JsonRpc
from tollway.chains.solana.chain import Draft, SolanaChain
from tollway.chains.solana.node import Node
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.solana.treasury import SolanaTreasury
from tollway.chains.solana.verifier import SolanaVerifier
from tollway.clock import Clock


def verifier(network: SolanaNetwork, rpc: JsonRpc, clock: Clock) -> Verifier:
    return SolanaVerifier(network, Node(rpc), clock)


def chain(network: SolanaNetwork, rpc: JsonRpc, clock: Clock, keys: Keys) -> Chain[Draft]:
    return SolanaChain(network, Node(rpc), keys)


def treasury(network: SolanaNetwork, rpc: JsonRpc, clock: Clock) -> Treasury:
    return SolanaTreasury(network, Node(rpc), clock)


async def checks(network: SolanaNetwork, nodes: Mapping[str, JsonRpc]) -> list[Finding]:
    """The finding on `lookupTable`. A node passes its own check only if the table is in service."""
    check = f"{network.id} lookupTable"
    if network.lookup_table is None:
        mend = "set it to the address that `tollway solana lookup-table` prints"
        return [failed(check, "without one, no mint fits in a transaction", mend)]
    return [ok(check, network.lookup_table) if nodes else not_checked(check, "no node")]
