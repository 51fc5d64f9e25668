"""Channels, as the operator or the merchant that they belong to sees them."""

from tollway.gateway.context import ApiRequest
from tollway.operations.channels import ChannelPage, ChannelQuery, ChannelView


async def list_channels(call: ApiRequest) -> ChannelPage:
    """Channels that match every filter, newest first."""
    return await call.gateway.channel_reader(call.owner).page(call.query(ChannelQuery))


async def show_channel(call: ApiRequest) -> ChannelView:
    """One channel, with its newest calls and claims."""
    return await call.gateway.channel_reader(call.owner).show(call.path("id"))
