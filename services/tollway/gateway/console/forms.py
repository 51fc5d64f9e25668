"""Forms that change something. Each acts once, however often it is sent."""

import asyncio
import hashlib
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from time import monotonic
from typing import Final

import msgspec
from aiohttp import web

from tollway.gateway.console.outcomes import Outcome, decrypt, encrypt
from tollway.gateway.console.request import Page, PageRequest, redirect
from tollway.loops import Outage, log_failure
from tollway.operations.errors import ApiError
from tollway.store import submissions

# How long a second click waits for the outcome of the first.
REPEAT_WAIT_SECONDS: Final = 15
REPEAT_POLL_SECONDS: Final = 0.1


@dataclass(frozen=True)
class Form:
    # Renders a template that extends form.html.
    ask: Page
    # An `ApiError` must mean that nothing has changed.
    act: Callable[[PageRequest], Awaitable[Outcome]]

    async def show(self, request: PageRequest) -> web.StreamResponse:
        _require_writer(request)
        return await self.ask(replace(request, form_id=secrets.token_hex(16)))

    async def submit(self, request: PageRequest) -> web.StreamResponse:
        _require_writer(request)
        entered = await request.fields()
        form_id = entered.get("formId") or secrets.token_hex(16)
        request = replace(request, entered=entered, form_id=form_id)
        try:
            outcome = await self._act_once(request)
        except ApiError as refusal:
            return await self._ask_again(request, refusal)
        if outcome is None:
            return request.render("unknown_outcome", 503)
        return redirect(outcome.location)

    async def _act_once(self, request: PageRequest) -> Outcome | None:
        """Returns None if the form may have acted, and may not."""
        database, session = request.gateway.database, request.signed_in
        sent = [request.http.path_qs, request.form_id, request.entered]
        key = (session.mac, hashlib.sha256(msgspec.json.encode(sent, order="sorted")).digest())
        give_up_at = monotonic() + REPEAT_WAIT_SECONDS
        try:
            while not await submissions.begin(database, *key):
                if stored := await submissions.repeat(database, *key):
                    return decrypt(stored, session.outcome_key)
                if monotonic() > give_up_at:
                    return None
                await asyncio.sleep(REPEAT_POLL_SECONDS)
            try:
                outcome = await self.act(request)
            except ApiError:
                await submissions.forget(database, *key)
                raise
            await submissions.finish(database, *key, encrypt(outcome, session.outcome_key))
        except (Outage, TimeoutError) as outage:
            log_failure(request.http.path, outage)
            return None
        return outcome

    async def _ask_again(self, request: PageRequest, refusal: ApiError) -> web.StreamResponse:
        response = await self.ask(replace(request, problem=refusal.problem.message))
        response.set_status(refusal.status)
        return response


def _require_writer(request: PageRequest) -> None:
    if request.signed_in.admin.read_only:
        raise ApiError(403, "forbidden", "this token is read-only")
