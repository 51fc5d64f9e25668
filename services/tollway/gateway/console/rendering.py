"""Templates, and how values read in them."""

from collections.abc import Mapping
from datetime import datetime
from typing import Final
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.gateway.console.assets import version_of
from tollway.gateway.console.durations import exactly, roughly
from tollway.operations.amounts import dollars, usdc
from tollway.operations.as_shown import fingerprint
from tollway.operations.journal_changes import changes_of
from tollway.operations.views import delivery_of, trace_id
from tollway.saga.records import is_payout_id, is_refund_id
from tollway.saga.table import TRAITS, State, Status

ROOT: Final = "/console"
_TONES: Final = {Status.SETTLED: "good", Status.FAILED: "bad", Status.REFUNDED: "plain"}


def environment(settings: Settings, clock: Clock) -> jinja2.Environment:
    names = {id: network.name for id, network in settings.networks.items()}
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tollway.gateway.console"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=visible,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    decimals = {id: network.decimals for id, network in settings.networks.items()}
    templates.globals.update(
        url=url,
        path_of=path_of,
        is_saga_id=is_saga_id,
        asset=lambda name: url(f"/{name}", v=version_of(name)),
        networks=names,
        decimals_of=decimals,
        links=settings.console,
        now=clock,
    )
    templates.filters.update(
        usdc=usdc,
        dollars=dollars,
        exactly=exactly,
        roughly=roughly,
        short=short,
        label=label,
        number=lambda count: f"{count:,}",
        counted=counted,
        sentence=sentence,
        changes=lambda entry: changes_of(entry, settings.networks),
        trace_id=trace_id,
        fingerprint=fingerprint,
        delivery=delivery_of,
        tone=_tone,
        network=lambda id: names.get(id, id),
        time=lambda at: f"{at:%F %T}",
        age=lambda at: age(at, clock()),
    )
    return templates


def url(path: str, query: Mapping[str, object] = {}, **more: object) -> str:
    given = {name: value for name, value in {**query, **more}.items() if value}
    return f"{ROOT}{path}?{urlencode(given, safe=':')}".removesuffix("?")


def is_saga_id(id: str) -> bool:
    return id.startswith("stl_") or is_payout_id(id)


def path_of(saga_id: str) -> str:
    if is_refund_id(saga_id):
        return f"/refunds/{saga_id}"
    return f"/payouts/{saga_id}" if is_payout_id(saga_id) else f"/settlements/{saga_id}"


def short(text: str) -> str:
    return text if len(text) <= 20 else f"{text[:12]}…{text[-4:]}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def sentence(message: str) -> str:
    """Returns an operation's message as a sentence. A field's name at its start keeps its case."""
    if not message.partition(" ")[0].endswith(":"):
        message = message[:1].upper() + message[1:]
    return f"{message.removesuffix('.')}."


def label(state: State) -> str:
    """Returns the API's name for a state: its error code if it has failed, else its status."""
    if state is State.VOIDED:
        return state
    status = TRAITS[state].status
    return state.upper() if status is Status.FAILED else status


def _tone(state: State) -> str:
    return "plain" if state is State.VOIDED else _TONES.get(TRAITS[state].status, "busy")


def age(at: datetime, now: datetime) -> str:
    return roughly(max((now - at).total_seconds(), 0))


def visible(value: object) -> object:
    """Spells out the characters that hide or reorder text, which HTML escaping lets through."""
    if value is None:
        return ""
    if not isinstance(value, str) or isinstance(value, Markup) or value.isprintable():
        return value
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in value)
