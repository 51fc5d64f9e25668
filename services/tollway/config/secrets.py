"""Secrets stay out of the configuration file, which only says where they are."""

import os
import re
from pathlib import Path
from typing import Final

from tollway.chains.network import Network
from tollway.chains.ports import Keys

# A key file's array of bytes, or a word. Brackets and quotes around a list of either are skipped.
_KEY: Final = re.compile(r"""\[\s*\d+(?:\s*,\s*\d+)+\s*\]|[^\s,\[\]"']+""")


class ConfigError(Exception):
    """Stops start-up. The message names the setting and what was expected."""


def is_reference(value: str) -> bool:
    return value.startswith(("env:", "file:"))


def is_here(reference: str) -> bool:
    """Whether this host has the secret. Each pod has only its own, so absence is no fault."""
    kind, _, name = reference.partition(":")
    return name in os.environ if kind == "env" else os.path.lexists(Path(name))


def reveal(value: str) -> str:
    """The secret that "env:NAME" or "file:PATH" names. Any other value is itself."""
    if not is_reference(value):
        return value
    kind, _, name = value.partition(":")
    try:
        secret = os.environ[name] if kind == "env" else Path(name).read_text("utf-8-sig")
    except (KeyError, OSError, UnicodeError) as error:
        why = "it is not set" if isinstance(error, KeyError) else type(error).__name__
        raise ConfigError(f"cannot read the secret {value}: {why}") from None
    if not secret.strip():
        raise ConfigError(f"the secret {value} is empty")
    return secret.strip()


def keys_of(network: Network, *, treasury: bool) -> Keys:
    """Returns the network's gas keys, if any are set, and for the burner the treasury's key."""
    needed = "treasuryKey" if treasury else "gasKeys"
    reference = network.treasury_key if treasury else network.gas_keys
    if reference is None:
        raise ConfigError(f'networks."{network.id}".{needed}: expected env:NAME or file:PATH')
    gas = _KEY.findall(reveal(network.gas_keys)) if network.gas_keys else []
    return Keys(gas=tuple(gas), treasury=reveal(reference) if treasury else None)
