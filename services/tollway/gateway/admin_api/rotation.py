"""The admin API for the rotation of keys, which it can only show."""

from tollway.gateway.context import ApiRequest
from tollway.gateway.web.http import Access, Routes
from tollway.operations.rotation.status import rotation_of
from tollway.operations.rotation.views import Rotation

routes = Routes("admin")


@routes("GET", "/rotation", Access.ADMIN_READ)
async def show_rotation(call: ApiRequest) -> Rotation:
    """Each network's treasuries, gas keys and authorizer keys, and what to do next with each."""
    gateway = call.gateway
    networks = gateway.settings.networks.values()
    return await rotation_of(gateway.database, networks, gateway.channel_contracts)
