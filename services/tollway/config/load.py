"""Reads the configuration file and the environment's overrides into `Settings`."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec import inspect

from tollway.chains.families import BY_NAMESPACE, known_networks
from tollway.chains.network import Network
from tollway.config.secrets import ConfigError, is_reference
from tollway.config.settings import Settings
from tollway.messages.steps import Step
from tollway.saga.retries import RETRIES, RetryPolicy

# TOLLWAY_GATEWAY__ADMIN_LISTEN. Kubernetes injects names such as TOLLWAY_GATEWAY_PORT, and the
# double underscore keeps those apart.
_OVERRIDE: Final = re.compile(r"TOLLWAY_(.+__.+)", re.IGNORECASE)
_SECRETS: Final = frozenset({"treasuryKey", "gasKeys", "adminToken", "token"})

Table = dict[str, Any]


def load_settings(path: Path | None, environment: Mapping[str, str]) -> Settings:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read {path}: {error}") from None
    return settings_from(table, environment)


def settings_from(table: Table, environment: Mapping[str, str] = {}) -> Settings:
    layers = [table, *(_override(name, value) for name, value in sorted(environment.items()))]
    fields = {field.encode_name: field for field in msgspec.structs.fields(Settings)}
    sections = _merge(layers, fields, "")
    for name, field in fields.items():
        if field.required and name not in sections:
            raise ConfigError(f"{name}: expected this section, in the file that --config names")

    values: dict[str, Any] = {}
    for name, parts in sections.items():
        field = fields[name]
        if name == "networks":
            values[name] = _networks(parts)
        elif name == "retries":
            values[name] = dict(RETRIES)
            for step, rows in _merge(parts, Step, name).items():
                usual = msgspec.to_builtins(RETRIES[Step(step)])
                values[name][Step(step)] = _section(RetryPolicy, [usual, *rows], f"{name}.{step}")
        else:
            values[field.name] = _section(field.type, parts, name)
    try:
        return Settings(**values)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _networks(layers: list[Any]) -> dict[str, Any]:
    known = known_networks()
    written = [id.strip() for layer in layers if isinstance(layer, dict) for id in layer]
    names = [*known, *(id for id in written if ":" in id and _fold(id) not in map(_fold, known))]
    networks = {}
    for id, parts in _merge(layers, names, "networks").items():
        where = f'networks."{id}"'
        kind = BY_NAMESPACE.get(id.partition(":")[0])
        if kind is None or not re.fullmatch(r"\w+:[-\w]{1,32}", id, re.ASCII):
            raise ConfigError(f"{where}: expected a CAIP-2 id in {', '.join(BY_NAMESPACE)}")
        networks[id] = _section(kind, [known.get(id, {}), *parts, {"id": id}], where)
    if not networks:
        raise ConfigError("networks: expected at least one")
    return {id: _with_own_addresses(network, networks.values()) for id, network in networks.items()}


def _with_own_addresses(network: Network, networks: Iterable[Network]) -> Network:
    """Returns the network with our addresses on its family's others, which are ours here too."""
    ours = [
        address
        for other in networks
        if other.family == network.family and other is not network
        for address in (other.treasury, *other.gas_addresses)
    ]
    own_addresses = tuple(dict.fromkeys([*network.own_addresses, *ours]))
    return msgspec.structs.replace(network, own_addresses=own_addresses)


def _section(kind: Any, layers: list[Any], where: str) -> Any:
    """Returns the layers as one `kind`. Fields are converted singly, so an error can name one."""
    fields = {field.encode_name: field for field in msgspec.structs.fields(kind)}
    given = {name: parts[-1] for name, parts in _merge(layers, fields, where).items()}
    values = {}
    for name, field in fields.items():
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
    if isinstance(shape, inspect.VarTupleType):
        if isinstance(value, str):
            value = re.findall(r"[^\s,]+", value)
        if isinstance(shape.item_type, inspect.StructType) and isinstance(value, list):
            item = shape.item_type.cls
            return tuple(_section(item, [row], f"{where}[{n}]") for n, row in enumerate(value))
    if isinstance(value, str):
        value = value.strip()
        if where.rpartition(".")[2] in _SECRETS and not is_reference(value):
            raise ConfigError(f"{where}: expected env:NAME or file:PATH, not the secret itself")
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        if isinstance(shape, inspect.UnionType) and isinstance(value, str) and value.isdecimal():
            return _value(kind, int(value), where)  # The environment has only text.
        raise ConfigError(f"{where}: {error}") from None


def _merge(layers: Iterable[Any], names: Iterable[str], where: str) -> dict[str, list[Any]]:
    """What each layer gives for each name, whatever its case and separators."""
    canonical = {_fold(name): str(name) for name in names}
    merged: dict[str, list[Any]] = {}
    for layer in layers:
        if not isinstance(layer, dict):
            raise ConfigError(f"{where}: expected a table")
        seen = set()
        for key, value in layer.items():
            path = f"{where}.{key}".lstrip(".")
            if (name := canonical.get(_fold(key))) is None:
                close = get_close_matches(_fold(key), canonical, 1)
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


def _fold(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
