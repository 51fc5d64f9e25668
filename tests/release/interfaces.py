"""Lists the commands, settings, routes and migrations, and finds what a later version has broken.

A line is `subject: word word ...`. Each word is something that the subject takes or gives, and a
word that ends in `!` must be given. A later version keeps every word and requires no more.
"""

import argparse
from hashlib import sha256
from unittest.mock import MagicMock

import msgspec
from aiohttp import web

from tollway.cli.main import parser
from tollway.config.settings import Settings
from tollway.gateway.console.mount import mount
from tollway.gateway.listeners import LISTENERS, document_of, routes_of
from tollway.runtime.ops import ops_app
from tollway.store.schema import migrations


def listing():
    for subject, words in (*_commands(parser(), "tollway"), *_settings(), *_routes()):
        yield " ".join([f"{subject}:", *dict.fromkeys(words)])
    for name, sql in migrations().items():
        yield f"migration {name}: {sha256(sql.encode()).hexdigest()}"


def breaks(lines, today):
    today = _parse(today)
    for subject, was in _parse(lines).items():
        if (now := today.get(subject)) is None:
            yield f"{subject}: is gone"
            continue
        for word in sorted(was - now):
            if word.rstrip("!") not in now and f"{word}!" not in now:
                yield f"{subject}: has lost {word}"
        for word in sorted(now - was):
            if word.endswith("!"):
                yield f"{subject}: now requires {word[:-1]}"


def _parse(lines):
    parts = (f"{line} ".partition(": ") for line in lines)
    return {subject: set(words.split()) for subject, _, words in parts}


def _commands(command, path):
    words, below, place = [], {}, 0
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            below = action.choices
        elif not isinstance(action, argparse._HelpAction):
            place += not action.option_strings
            for name in action.option_strings or [f"<{place}>"]:
                name += "=" * (action.nargs != 0 and name.startswith("-"))
                words.append(name + "!" * action.required)
                words += [f"{name}{choice}" for choice in action.choices or ()]
    yield path, words
    for name, subcommand in below.items():
        yield from _commands(subcommand, f"{path} {name}")


def _settings():
    schema = msgspec.json.schema(Settings)

    def tables(node, path):
        for option in _options(node, schema["$defs"]):
            if "properties" in option:
                family = option["properties"].get("family", {}).get("enum", [])
                here = "".join([path, *(f"({name})" for name in family)])
                yield here, _fields(option, schema["$defs"], "", demands=True)
                for name, child in option["properties"].items():
                    yield from tables(child, f"{here}.{name}")
            for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
                if isinstance(option.get(key), dict):
                    yield from tables(option[key], path + suffix)

    return tables(schema, "settings")


def _routes():
    for listener in LISTENERS:
        document = document_of(listener)
        schemas = document["components"]["schemas"]
        for route in routes_of(listener):
            operation = document["paths"][route.path][route.method.lower()]
            words = [route.access, str(route.status)]
            for parameter in operation.get("parameters", ()):
                if parameter["in"] != "path":
                    required = "!" * parameter.get("required", False)
                    words.append(f"{parameter['in']}.{parameter['name']}{required}")
            # Deeper fields are frozen with their structs, among the Python names.
            for body in operation.get("requestBody", {}).get("content", {}).values():
                words += _fields(body.get("schema", {}), schemas, "body.", demands=True)
            for reply in operation["responses"][str(route.status)].get("content", {}).values():
                words += _fields(reply.get("schema", {}), schemas, "reply.", demands=False)
            yield f"{listener} {route.method} {route.path}", words
    console = web.Application()
    mount(console, MagicMock(settings=Settings(database=None, nats=None, networks={})))
    for listener, app in (("admin", console), ("ops", ops_app(None))):
        for route in app.router.routes():
            if route.method != "HEAD":
                yield f"{listener} {route.method} {route.resource.canonical}", []


def _options(node, definitions):
    """The schemas that a node stands for, through references and unions."""
    if "$ref" in node:
        return _options(definitions[node["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in node:
        return [option for each in node["anyOf"] for option in _options(each, definitions)]
    return [node]


def _fields(node, definitions, prefix, *, demands):
    for option in _options(node, definitions):
        for name, child in option.get("properties", {}).items():
            yield prefix + name + "!" * (demands and name in option.get("required", ()))
            for kind in _options(child, definitions) if demands else ():
                yield from (f"{prefix}{name}={value}" for value in kind.get("enum", ()))
