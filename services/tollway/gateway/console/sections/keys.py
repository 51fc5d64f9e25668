"""Where the rotation of each key stands."""

from typing import Final

from aiohttp import web

from tollway.config.keyring import Keyring
from tollway.gateway.console.request import PageRequest
from tollway.operations.rotation.status import rotation_of
from tollway.operations.rotation.webhooks import encryption_view


async def keys(request: PageRequest) -> web.Response:
    gateway, settings = request.gateway, request.gateway.settings
    networks = settings.networks.values()
    keyring = gateway.keyring or Keyring(settings.webhooks.encryption_keys)
    return request.render(
        "keys/keys",
        rotation=await rotation_of(gateway.database, networks, gateway.channel_contracts),
        encryption=await encryption_view(gateway.database, keyring),
    )


PAGES: Final = {"/keys": keys}
