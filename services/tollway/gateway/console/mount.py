"""Serves the console under /console/, with the guards that every page passes."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Final

import jinja2
from aiohttp import web
from aiohttp.typedefs import Handler

from tollway.gateway.console import actions, pages
from tollway.gateway.console.assets import ASSETS, content_of
from tollway.gateway.console.outcomes import decrypt
from tollway.gateway.console.rendering import ROOT, environment, url
from tollway.gateway.console.request import Page, PageRequest, redirect
from tollway.gateway.console.sessions import COOKIE, Sessions, is_cross_site
from tollway.gateway.console.watchdog import unless_silent
from tollway.gateway.context import GatewayContext
from tollway.loops import Outage, log_failure
from tollway.operations.errors import ApiError, bad_request, not_found
from tollway.operations.filters import Criteria
from tollway.store import submissions
from tollway.store.database import DatabaseAway

HEADERS: Final = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "script-src 'self'; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    # Explorers learn nothing. With no-referrer, our own forms would lose their Origin.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# live.js sends it. Such a request leaves the notices for a page that the operator opens.
REFRESH_HEADER: Final = "Tollway-Refresh"


def mount(admin: web.Application, gateway: GatewayContext) -> None:
    if not gateway.settings.console.enabled:
        return
    console = ConsoleSite(gateway)
    admin.on_response_prepare.append(_add_headers)
    forms = pages.FORMS.items()
    admin.add_routes(
        [
            *(web.get(path, _home) for path in ("/", ROOT)),
            *(web.get(url(f"/{name}"), _asset(name, kind)) for name, kind in ASSETS.items()),
            web.get(url("/sign-in"), console.serve(console.ask_for_token, public=True)),
            web.post(url("/sign-in"), console.serve(console.sign_in, public=True)),
            web.post(url("/sign-out"), console.serve(console.sign_out)),
            *(web.get(url(path), console.serve(form.show)) for path, form in forms),
            *(web.post(url(path), console.serve(form.submit)) for path, form in forms),
            *(web.get(url(path), console.serve(page)) for path, page in pages.PAGES.items()),
            web.get(url(actions.PATH), console.serve(actions.confirm)),
            web.post(url(actions.PATH), console.serve(actions.perform)),
            web.get(url("/{unknown:.*}"), console.serve(_no_such_page)),
        ]
    )


class ConsoleSite:
    def __init__(self, gateway: GatewayContext) -> None:
        self._gateway = gateway
        self._templates = environment(gateway.settings, gateway.clock)
        self._sessions = Sessions(gateway.settings, gateway.database, gateway.clock)

    def serve(self, page: Page, *, public: bool = False) -> Handler:
        async def handle(http: web.Request) -> web.StreamResponse:
            await asyncio.shield(self._compiling)
            request = PageRequest(self._gateway, self._templates, http)

            async def with_session() -> web.StreamResponse:
                nonlocal request  # The page of a refusal needs the session too, for its menu.
                request = replace(request, session=await self._sessions.of(http))
                return await _signed_in(page, request)

            try:
                if http.method == "POST" and is_cross_site(http):
                    raise ApiError(403, "forbidden", "this request came from another site")
                if public:
                    return await page(request)
                # A form runs to its end, so that its outcome is known.
                if http.method == "POST":
                    return await with_session()
                return await unless_silent(self._gateway.database, with_session())
            except ApiError as error:
                return request.render("problem", error.status, problem=error.problem.message)
            except (Outage, TimeoutError) as outage:
                log_failure(http.path, outage)
                return request.render("outage", 503, is_database=isinstance(outage, DatabaseAway))

        return handle

    @cached_property
    def _compiling(self) -> asyncio.Task[list[jinja2.Template]]:
        """The first request compiles all templates in a thread: this loop may serve sellers too."""
        compiled = map(self._templates.get_template, self._templates.list_templates())
        return asyncio.create_task(asyncio.to_thread(list, compiled))

    async def ask_for_token(self, request: PageRequest) -> web.Response:
        return request.render("sign_in", wrong=False)

    async def sign_in(self, request: PageRequest) -> web.Response:
        if (cookie := await self._sessions.begin(await request.field("token"))) is None:
            return request.render("sign_in", 403, wrong=True)
        wanted = request.http.query.get("next", "")
        response = redirect(
            wanted if re.fullmatch(rf"{ROOT}/(?!.*\.\.)[!-~]*", wanted) else url("/")
        )
        response.set_cookie(
            COOKIE,
            cookie,
            path=ROOT,
            max_age=self._gateway.settings.console.session_seconds,
            httponly=True,
            # Not Strict, or a link in an alert would always lead to the sign-in page.
            samesite="Lax",
            # TLS ends at a proxy, so only the browser can say that there is any.
            secure=request.http.headers.get("Origin", "").startswith("https:"),
        )
        return response

    async def sign_out(self, request: PageRequest) -> web.Response:
        if request.session:
            await self._sessions.end(request.session)
        response = redirect(url("/sign-in"))
        response.del_cookie(COOKIE, path=ROOT)
        return response


async def _signed_in(page: Page, request: PageRequest) -> web.StreamResponse:
    http = request.http
    values = (value for name, value in http.query.items() if name not in Criteria.verbatim)
    if not all(text.strip().isprintable() for text in (http.path, *values)):
        raise bad_request("the URL holds a control character")
    if request.session is None:
        return redirect(url("/sign-in", next=http.method == "GET" and http.raw_path))
    if http.method == "POST":
        request.session.check_form(await request.field("formKey"))
    # A form that is refused may follow a click that was not, so its page has the notices too.
    if http.method == "HEAD" or REFRESH_HEADER in http.headers:
        return await page(request)
    return await _with_notices(page, request)


async def _with_notices(page: Page, request: PageRequest) -> web.StreamResponse:
    database, session = request.gateway.database, request.signed_in
    unread = await submissions.unread(database, session.mac)
    notices = [decrypt(outcome, session.outcome_key) for outcome in unread.values()]
    response = await page(replace(request, notices=notices))
    if unread and response.content_type == "text/html":
        # The page may say that a form has acted, which the page of an outage would not.
        with suppress(DatabaseAway):
            await submissions.mark_read(database, session.mac, unread)
    return response


async def _add_headers(http: web.Request, response: web.StreamResponse) -> None:
    if http.path.startswith(f"{ROOT}/"):
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)


async def _home(_: web.Request) -> web.Response:
    return redirect(url("/"))


async def _no_such_page(_: PageRequest) -> web.Response:
    raise not_found("page")


def _asset(name: str, kind: str) -> Handler:
    body = content_of(name)

    async def handle(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, headers={"Cache-Control": "max-age=300"})

    return handle
