"""`tollway contracts`: the APIs, messages and settings as documents, made from their types."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from tollway.cli.common import Arguments, Commands
from tollway.config.settings import Settings
from tollway.messages.envelopes import EVENTS_SUBJECT, Command, Event, Nudge, Result
from tollway.messages.steps import Step


def register(commands: Commands) -> None:
    help = "write the OpenAPI, AsyncAPI and JSON Schema documents"
    command = commands.add_parser("contracts", help=help, description=help)
    command.add_argument("folder", type=Path)
    command.set_defaults(run=run)


async def run(arguments: Arguments) -> int:
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, text in documents().items():
        (arguments.folder / name).write_text(text)
    return 0


def documents() -> dict[str, str]:
    from tollway.gateway.listeners import LISTENERS, document_of

    made = {
        **{f"{listener}.openapi.json": document_of(listener) for listener in LISTENERS},
        "bus.asyncapi.json": _asyncapi(),
        "messages.schema.json": msgspec.json.schema(Command | Event),
        "settings.schema.json": msgspec.json.schema(Settings),
    }
    return {
        name: msgspec.json.format(msgspec.json.encode(document).decode()) + "\n"
        for name, document in made.items()
    }


def _asyncapi() -> dict[str, Any]:
    kinds = (Command, Result, Nudge)
    payloads, schemas = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    headers = {
        "type": "object",
        "required": ["Nats-Msg-Id"],
        "properties": {"Nats-Msg-Id": {"type": "string"}, "traceparent": {"type": "string"}},
    }
    messages = {
        kind.__name__: {"headers": headers, "payload": payload}
        for kind, payload in zip(kinds, payloads, strict=True)
    }

    def carrying(*names: str) -> dict[str, Any]:
        return {name: {"$ref": f"#/components/messages/{name}"} for name in names}

    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Tollway's coordinator",
            "version": version("tollway"),
        },
        "defaultContentType": "application/msgpack",
        "channels": {
            "commands": {
                "address": "tollway.commands.{step}.{network}",
                "parameters": {"step": {"enum": list(Step)}, "network": {"description": "CAIP-2"}},
                "messages": carrying("Command"),
            },
            "events": {"address": EVENTS_SUBJECT, "messages": carrying("Result", "Nudge")},
        },
        "operations": {
            "command": {"action": "send", "channel": {"$ref": "#/channels/commands"}},
            "hear": {"action": "receive", "channel": {"$ref": "#/channels/events"}},
        },
        "components": {"messages": messages, "schemas": schemas},
    }
