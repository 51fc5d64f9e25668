"""The admin API for parked messages."""

from tollway.gateway.context import ApiRequest
from tollway.gateway.web.http import Access, Routes
from tollway.operations import parked

routes = Routes("admin")


@routes("GET", "/parked", Access.ADMIN_READ)
async def list_parked(call: ApiRequest) -> parked.ParkedPage:
    """Messages that no service could handle, newest first."""
    return await parked.waiting(call.gateway.database)


@routes("GET", "/parked/{id}", Access.ADMIN_READ)
async def show_parked(call: ApiRequest) -> parked.Inspected:
    """One parked message, decoded where it can be."""
    return await parked.inspect(call.gateway.database, call.path("id"))


@routes("POST", "/parked/{id}/replay", Access.ADMIN_WRITE, status=202)
async def replay_parked(call: ApiRequest) -> parked.Inspected:
    """Publishes it again."""
    gateway = call.gateway
    return await parked.replay(
        gateway.database, gateway.bus, call.path("id"), call.sender, gateway.clock()
    )


@routes("POST", "/parked/{id}/discard", Access.ADMIN_WRITE)
async def discard_parked(call: ApiRequest) -> parked.Inspected:
    """Deletes it, and shows it one last time."""
    gateway = call.gateway
    return await parked.discard(gateway.database, call.path("id"), call.sender, gateway.clock())
