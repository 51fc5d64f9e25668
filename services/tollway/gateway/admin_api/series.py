"""The admin API for what the console plots."""

from tollway.gateway.context import ApiRequest
from tollway.gateway.web.http import Access, Routes
from tollway.operations.series import Series, SeriesQuery, series

routes = Routes("admin")


@routes("GET", "/series", Access.ADMIN_READ, query=SeriesQuery)
async def get_series(call: ApiRequest) -> Series:
    """Volume, time to payout, failures, fees and gas, by hour or by day."""
    gateway, asked = call.gateway, call.query(SeriesQuery)
    return await series(gateway.database, gateway.settings.networks, asked, gateway.clock())
