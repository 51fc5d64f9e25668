"""Channels, as the operator or the merchant that they belong to sees them."""

from tollway.gateway.context import ApiRequest
from tollway.operations.channels import ChannelPage, ChannelQuery, Channels, ChannelView


async def list_channels(call: ApiRequest) -> ChannelPage:
    """Channels that match every filter, newest first."""
    return await _channels(call).page(call.query(ChannelQuery))


async def show_channel(call: ApiRequest) -> ChannelView:
    """One channel, with its newest calls and claims."""
    return await _channels(call).show(call.path("id"))


def _channels(call: ApiRequest) -> Channels:
    """Returns all channels for an operator, and only its own for a merchant."""
    gateway, owner = call.gateway, call.authenticated.id if call.authenticated else None
    return Channels(gateway.settings, gateway.database, gateway.clock, owner)
