"""One network's node, block heads, gas prices and dry runs. Each of the three ports has its own."""

from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.calls import Calls
from tollway.chains.evm.finder import Finder
from tollway.chains.evm.gas import Gas
from tollway.chains.evm.heads import Heads
from tollway.chains.evm.node import Node
from tollway.chains.evm.packed_reads import PackedReads
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.evm.simulator import Simulator
from tollway.chains.rpc import JsonRpc
from tollway.clock import Clock


class EvmClient:
    def __init__(self, network: EvmNetwork, rpc: JsonRpc, clock: Clock) -> None:
        self.network = network
        self.rpc = rpc
        self.clock = clock
        self.accounts = Accounts.of(network)
        self.calls = Calls(self.accounts)
        self.node = Node(rpc)
        self.packed = PackedReads(self.node)
        self.heads = Heads(network, self.node, clock)
        self.ancestry = self.heads.ancestry
        self.gas = Gas(network, self.accounts, self.node, self.heads, self.packed)
        self.finder = Finder(network, self.calls, self.node, self.heads)
        self.simulator = Simulator(network, self.calls, self.node, self.heads, self.gas, clock)
