from aiohttp import web

from tollway.gateway.context import Gateway


def mount(admin: web.Application, gateway: Gateway) -> None:
    pass
