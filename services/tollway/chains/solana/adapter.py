"""Solana's three parts, as `families.Adapter` asks for them."""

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
