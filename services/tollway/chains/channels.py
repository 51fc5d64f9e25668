"""Reaches a network's payment channels, in the families that have them."""

from tollway.chains.channel_ports import ChannelContract
from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.rpc import JsonRpc
from tollway.clock import Clock


def authorizer_setting(network: Network) -> str | None:
    """Where the network's authorizer keys are. Without any, no channel is served on it."""
    setting: str | None = getattr(network, "authorizer_keys", None)
    return setting


def contract_address(network: Network) -> str:
    """Empty in a family without channels."""
    return str(getattr(adapter_of(network), "CHANNEL_CONTRACT", ""))


def contract_of(network: Network, rpc: JsonRpc, clock: Clock) -> ChannelContract:
    """Only for a network that has an `authorizer_setting`."""
    contract: ChannelContract = getattr(adapter_of(network), "channels")(network, rpc, clock)  # noqa: B009
    return contract
