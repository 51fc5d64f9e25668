"""One request to the console, and the replies that it can get."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import jinja2
from aiohttp import web

from tollway.gateway.console.sessions import Session
from tollway.gateway.context import GatewayContext, read_query
from tollway.operations.errors import bad_request

_T = TypeVar("_T")


@dataclass(frozen=True)
class PageRequest:
    gateway: GatewayContext
    templates: jinja2.Environment
    http: web.Request
    session: Session | None = None

    def query(self, kind: type[_T]) -> _T:
        # A form sends its empty fields too.
        filled = [(name, value) for name, value in self.http.query.items() if value]
        return read_query(filled, kind)

    async def field(self, name: str) -> str:
        if self.http.content_type != "application/x-www-form-urlencoded":
            return ""
        try:
            return str((await self.http.post()).get(name, ""))
        except (ValueError, LookupError):
            raise bad_request("the form could not be read") from None

    def render(self, template: str, status: int = 200, **values: object) -> web.Response:
        html = self.templates.get_template(f"{template}.html").render(
            session=self.session, asked=self.http.query, here=self.http.path_qs, **values
        )
        return web.Response(text=html, status=status, content_type="text/html")


Page = Callable[[PageRequest], Awaitable[web.Response]]


def redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})
