"""The list of channels, and a page for each."""

from typing import Final

from aiohttp import web
from msgspec.structs import replace

from tollway.gateway.console.names import merchant_names
from tollway.gateway.console.paging import PAGE_SIZE
from tollway.gateway.console.request import PageRequest
from tollway.operations.channel_outlook import claimant_of, outlook_of
from tollway.operations.channels import MAX_SHOWN, ChannelQuery
from tollway.store.totals import MAX_COUNTED

REFRESH_SECONDS: Final = 5


async def channels(request: PageRequest) -> web.Response:
    gateway, query = request.gateway, request.query(ChannelQuery)
    reader = gateway.channel_reader()
    page = await reader.page(replace(query, limit=min(query.limit, PAGE_SIZE)))
    return request.render(
        "channels/list",
        page=page,
        wanted=query.status and query.status.lower(),
        counts=await reader.counts(query, MAX_COUNTED),
        names=await merchant_names(request, (item.merchant_id for item in page.items)),
    )


async def channel(request: PageRequest) -> web.Response:
    gateway = request.gateway
    reader = gateway.channel_reader()
    found = await reader.find(request.path("id"))
    network = gateway.settings.networks.get(found.network)
    contract = gateway.channel_contracts.get(found.network)
    claimant = await claimant_of(gateway.database, found, network, contract)
    # Only EVM networks have channels, so this holds for one that has left the settings too.
    decimals = network.decimals if network else 6
    return request.render(
        "channels/channel",
        channel=await reader.detail(found),
        decimals=decimals,
        merchant=await gateway.merchants.get(found.merchant_id),
        outlook=outlook_of(found, claimant, decimals, gateway.clock()),
        most=MAX_SHOWN,
        refresh=REFRESH_SECONDS,
    )


PAGES: Final = {"/channels": channels, "/channels/{id}": channel}
