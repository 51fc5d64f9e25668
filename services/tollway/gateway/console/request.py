"""One request to the console, and the replies that it can get."""

import dataclasses
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, TypeVar

import jinja2
import msgspec
from aiohttp import web

from tollway.gateway.console.outcomes import Outcome
from tollway.gateway.console.sessions import Session
from tollway.gateway.context import GatewayContext, read_query
from tollway.operations.errors import ApiError, bad_request

_T = TypeVar("_T")
# What form.html adds to every form.
_FRAME_FIELDS: Final = ("formKey", "formId")


@dataclass(frozen=True)
class PageRequest:
    gateway: GatewayContext
    templates: jinja2.Environment
    http: web.Request
    session: Session | None = None
    # Of actions that no page has yet told of.
    notices: Sequence[Outcome] = ()
    # Random, and new each time that a form is opened.
    form_id: str = ""
    # What was typed into the form, once it is sent, and why that was refused.
    entered: Mapping[str, str] = dataclasses.field(default_factory=dict)
    problem: str | None = None

    @property
    def signed_in(self) -> Session:
        if self.session is None:
            raise ApiError(403, "forbidden", "sign in first")
        return self.session

    @property
    def sender(self) -> str:
        """Who acts, as the journal will name them."""
        return self.signed_in.admin.name

    def path(self, name: str) -> str:
        return self.http.match_info[name]

    def query(self, kind: type[_T]) -> _T:
        # A form sends its empty fields too.
        filled = [(name, value) for name, value in self.http.query.items() if value]
        return read_query(filled, kind)

    def form(self, kind: type[_T], **others: object) -> _T:
        """Returns the form's fields as a struct. Spaces around them go, and empty ones too."""
        filled = {
            name: value.strip()
            for name, value in self.entered.items()
            if value.strip() and name not in _FRAME_FIELDS
        }
        try:
            return msgspec.convert(filled | others, kind, strict=False)
        except msgspec.ValidationError as error:
            raise bad_request(str(error)) from None

    async def fields(self) -> dict[str, str]:
        """Returns what was posted. The values of a repeated name are joined with commas."""
        if self.http.content_type != "application/x-www-form-urlencoded":
            return {}
        try:
            posted = await self.http.post()
        except (ValueError, LookupError):
            raise bad_request("the form could not be read") from None
        return {name: ",".join(map(str, posted.getall(name))) for name in dict.fromkeys(posted)}

    async def field(self, name: str) -> str:
        return (await self.fields()).get(name, "")

    def render(self, template: str, status: int = 200, **values: object) -> web.Response:
        frame = {
            "session": self.session,
            "asked": self.http.query,
            "here": self.http.path,
            "notices": self.notices,
            "form_id": self.form_id,
            "entered": self.entered,
            "problem": self.problem,
        }
        html = self.templates.get_template(f"{template}.html").render(frame | values)
        return web.Response(text=html, status=status, content_type="text/html")


Page = Callable[[PageRequest], Awaitable[web.StreamResponse]]


def redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})
