"""Reads the configuration file and the environment's overrides into `Settings`."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from tollway.chains.families import BY_NAMESPACE, known_networks
from tollway.chains.names import Names, fold, id_in_full, id_of, known_names, names_of
from tollway.chains.network import Network
from tollway.config.secrets import ConfigError, check_key_setting, is_reference
from tollway.config.settings import Settings
from tollway.config.urls import http_url, socket_url, subscription_setting
from tollway.messages.steps import Step
from tollway.saga.retries import RETRIES, RetryPolicy

# TOLLWAY_GATEWAY__ADMIN_LISTEN. Kubernetes injects names such as TOLLWAY_GATEWAY_PORT, and the
# double underscore keeps those apart.
_OVERRIDE: Final = re.compile(r"TOLLWAY_(.+__.+)", re.IGNORECASE)
_SECRETS: Final = frozenset({"eventSeed", "adminToken", "hookToken", "feedToken", "token"})
_KEYS: Final = re.compile(
    r"networks\..*\.(treasuryKey|gasKeys|authorizerKeys|otherTreasuries\[\d+\]\.key)"
)
_URLS: Final = frozenset({"gateway.publicUrl", "iris.url", "prices.feedUrl"})

Table = dict[str, Any]


def load_settings(path: Path | None, environment: Mapping[str, str]) -> Settings:
    return settings_from(read_table(path) if path else {}, environment)


def read_table(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read {path}: {error}") from None


def settings_from(table: Table, environment: Mapping[str, str] = {}) -> Settings:
    overrides = (_override(name, value) for name, value in sorted(environment.items()))
    sections, fields = layered(table, *overrides), _fields(Settings)
    for name, field in fields.items():
        if field.required and name not in sections:
            raise ConfigError(f"{name}: expected this section, in the file that --config names")

    values: dict[str, Any] = {}
    for name, given in sections.items():
        field = fields[name]
        if name == "networks":
            values[name] = _networks(given)
        elif name == "retries":
            values[name] = dict(RETRIES)
            for step, row in given.items():
                usual = msgspec.to_builtins(RETRIES[Step(step)])
                values[name][Step(step)] = _section(RetryPolicy, [usual, row], f"{name}.{step}")
        else:
            values[field.name] = _section(field.type, [given], name)
    try:
        return Settings(**values | dict(_with_network_ids(values, names_of(values["networks"]))))
    except ValueError as error:
        raise ConfigError(str(error)) from None


def layered(*tables: Table) -> Table:
    """Returns the tables as one, with each key in its usual spelling. Later values win."""
    fields, result = _fields(Settings), {}
    for name, parts in _merge(tables, fields, "").items():
        if name == "networks":
            result[name] = {
                id: _latest(_kind_of(id), rows, f'networks."{id}"')
                for id, rows in _by_network(parts).items()
            }
        elif name == "retries":
            steps = _merge(parts, Step, name)
            result[name] = {s: _latest(RetryPolicy, steps[s], f"{name}.{s}") for s in steps}
        else:
            result[name] = _latest(fields[name].type, parts, name)
    return result


def _by_network(layers: list[Any]) -> dict[str, list[Any]]:
    known = known_names()
    written = [key.strip() for layer in layers if isinstance(layer, dict) for key in layer]
    others = [key for key in written if ":" in key and not id_in_full(key, known)]
    aliases = {key: id for key in written if (id := id_in_full(key, known))}
    return _merge(layers, [*known, *others], "networks", aliases)


def _kind_of(id: str) -> Any:
    kind = BY_NAMESPACE.get(id.partition(":")[0])
    if kind is None or not re.fullmatch(r"\w+:[-\w]{1,32}", id, re.ASCII):
        raise ConfigError(f'networks."{id}": expected a CAIP-2 id in {", ".join(BY_NAMESPACE)}')
    return kind


def _networks(tables: Mapping[str, Table]) -> dict[str, Any]:
    known, networks = known_networks(), {}
    for id, table in tables.items():
        where = f'networks."{id}"'
        networks[id] = _section(_kind_of(id), [known.get(id, {}), table, {"id": id}], where)
        for number, url in enumerate(networks[id].rpc_urls):
            if not is_reference(url):
                http_url(url, f"{where}.rpcUrls[{number}]")
        if (socket := subscription_setting(networks[id])) and not is_reference(socket):
            socket_url(socket, f"{where}.subscriptionUrl")
    if not networks:
        raise ConfigError("networks: expected at least one")
    return {id: _with_own_addresses(network, networks.values()) for id, network in networks.items()}


def _with_network_ids(sections: Mapping[str, Any], names: Names) -> Iterator[tuple[str, Any]]:
    """Yields the sections that name networks, with their ids. An unknown name stays as it is."""

    def id(text: str) -> str:
        return id_of(text, names) or text

    def routes(rows: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(replace(r, source=id(r.source), destination=id(r.destination)) for r in rows)

    if fees := sections.get("fees"):
        yield "fees", replace(fees, routes=routes(fees.routes))
    if limits := sections.get("limits"):
        gas = tuple(replace(row, network=id(row.network)) for row in limits.gas)
        yield "limits", replace(limits, routes=routes(limits.routes), gas=gas)
    if console := sections.get("console"):
        explorers = {id(name): url for name, url in console.explorers.items()}
        yield "console", replace(console, explorers=explorers)
    if changes := sections.get("changes"):
        listed: dict[str, tuple[str, ...]] = {}
        for name, addresses in changes.withdrawal_addresses.items():
            listed[id(name)] = (*listed.get(id(name), ()), *addresses)
        yield "changes", replace(changes, withdrawal_addresses=listed)


def _with_own_addresses(network: Network, networks: Iterable[Network]) -> Network:
    """Returns the network with our addresses on its family's others, which are ours here too."""
    ours = [
        address
        for other in networks
        if other.family == network.family and other is not network
        for address in (*other.treasury_addresses, *other.gas_addresses)
    ]
    own_addresses = tuple(dict.fromkeys([*network.own_addresses, *ours]))
    return replace(network, own_addresses=own_addresses)


def _section(kind: Any, layers: list[Any], where: str) -> Any:
    """Returns the layers as one `kind`. Fields are converted singly, so an error can name one."""
    given, values = _latest(kind, layers, where), {}
    for name, field in _fields(kind).items():
        if name in given:
            values[field.name] = _value(field.type, given[name], f"{where}.{name}")
        elif field.required:
            raise ConfigError(f"{where}.{name}: expected a value, since it has no default")
    try:
        return kind(**values)
    except ValueError as error:
        raise ConfigError(f"{where}: {error}") from None


def _value(kind: Any, value: Any, where: str) -> Any:
    shape = inspect.type_info(kind)
    if where.endswith((".gasKeys", ".authorizerKeys")) and isinstance(value, list):
        for number, item in enumerate(value):
            check_key_setting(str(item).strip(), f"{where}[{number}]")
        value = ", ".join(item.strip() for item in value)
    if isinstance(shape, inspect.VarTupleType):
        if isinstance(value, str):
            value = re.findall(r"[^\s,]+", value)
        if isinstance(shape.item_type, inspect.StructType) and isinstance(value, list):
            item = shape.item_type.cls
            return tuple(_section(item, [row], f"{where}[{n}]") for n, row in enumerate(value))
        if isinstance(value, list):
            value = [_tidy(item, shape.item_type) for item in value]
    if isinstance(shape, inspect.StructType) and isinstance(value, dict):
        return _section(shape.cls, [value], where)
    if isinstance(value, str):
        value = _tidy(value, shape)
        if value and where in _URLS:
            http_url(value, where)
        if _KEYS.fullmatch(where):
            check_key_setting(value, where)
        if where.rpartition(".")[2] in _SECRETS and not is_reference(value):
            raise ConfigError(f"{where}: expected env:NAME or file:PATH, not the secret itself")
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        if isinstance(shape, inspect.UnionType) and isinstance(value, str) and value.isdecimal():
            return _value(kind, int(value), where)  # The environment has only text.
        choices = f"; its words are {', '.join(words)}" if (words := _words(shape)) else ""
        raise ConfigError(f"{where}: {error}{choices}") from None


def _tidy(value: Any, shape: inspect.Type) -> Any:
    """Returns text without the space around it, and one of the type's words as it is spelt."""
    if not isinstance(value, str):
        return value
    return next((word for word in _words(shape) if fold(word) == fold(value)), value.strip())


def _words(shape: inspect.Type) -> list[str]:
    """Returns the words among which a setting of this type chooses, if any."""
    match shape:
        case inspect.UnionType(types=options):
            return [word for option in options for word in _words(option)]
        case inspect.VarTupleType(item_type=item):
            return _words(item)
        case inspect.LiteralType(values=values):
            return [value for value in values if isinstance(value, str)]
        case inspect.EnumType(cls=members):
            return [member.value for member in members if isinstance(member.value, str)]
    return []


def _fields(kind: Any) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(kind)}


def _latest(kind: Any, layers: list[Any], where: str) -> Table:
    return {name: parts[-1] for name, parts in _merge(layers, _fields(kind), where).items()}


def _merge(
    layers: Iterable[Any], names: Iterable[str], where: str, aliases: Mapping[str, str] = {}
) -> dict[str, list[Any]]:
    """What each layer gives for each name, whatever its case and separators."""
    canonical = {fold(name): str(name) for name in names}
    merged: dict[str, list[Any]] = {}
    for layer in layers:
        if not isinstance(layer, dict):
            raise ConfigError(f"{where}: expected a table")
        seen = set()
        for key, value in layer.items():
            path = f"{where}.{key}".lstrip(".")
            if (name := aliases.get(key.strip()) or canonical.get(fold(key))) is None:
                close = get_close_matches(fold(key), canonical, 1)
                expected = (
                    canonical[close[0]] if close else "one of " + ", ".join(canonical.values())
                )
                raise ConfigError(f"{path}: unknown setting; expected {expected}")
            if name in seen:
                raise ConfigError(f"{path}: {name} is given twice")
            seen.add(name)
            merged.setdefault(name, []).append(value)
    return merged


def _override(name: str, value: Any) -> Table:
    if not (match := _OVERRIDE.fullmatch(name)):
        return {}
    for key in reversed(match[1].split("__")):
        value = {key: value}
    return dict(value)
