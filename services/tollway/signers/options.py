"""Reads a key reference of the form `scheme:name?option=value&…`."""

from collections.abc import Collection
from urllib.parse import unquote

from tollway.chains.ports import Misconfigured


def name_and_options(reference: str, allowed: Collection[str]) -> tuple[str, dict[str, str]]:
    """Raises `Misconfigured` for an option that is unknown, empty or given twice."""
    scheme, _, rest = reference.strip().partition(":")
    name, _, query = rest.partition("?")
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        option, _, value = pair.partition("=")
        # Nothing is quoted back, in case someone has put a token there.
        if (option := option.lower()) not in allowed or option in options or not value:
            expected = ", ".join(f"{each}=…" for each in allowed)
            raise Misconfigured(f"{scheme}:{name}: expected only {expected}, once each, after ?")
        options[option] = unquote(value)
    return name, options
