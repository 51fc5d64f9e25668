"""Secrets stay out of the configuration file, which only says where they are."""

import os
import re
from pathlib import Path
from typing import Final

from tollway.chains.families import family_of
from tollway.chains.network import Network
from tollway.chains.ports import Keys

# Each is also the name of a module in `tollway.signers`, and of an extra.
SIGNERS: Final = ("pkcs11", "awskms", "gcpkms", "vault")

_SCHEME: Final = f"(?i:{'|'.join(SIGNERS)}):"
# Its brackets are those of an IPv6 address.
_REMOTE_KEY: Final = re.compile(_SCHEME + r"""(?:[^\s,\[\]"']|\[[\w:.]*\])+""")
# A remote key, a key file's array of bytes, or a word. A list's brackets and quotes are skipped.
_KEY: Final = re.compile(_REMOTE_KEY.pattern + r"""|\[\s*\d+(?:\s*,\s*\d+)+\s*\]|[^\s,\[\]"']+""")
# A file's name may have spaces and commas, so they divide a setting only before a scheme.
_BEFORE_REFERENCE: Final = re.compile(rf"[\s,]+(?=env:|file:|{_SCHEME})")


class ConfigError(Exception):
    """Stops start-up. The message names the setting and what was expected."""


def is_reference(value: str) -> bool:
    return value.startswith(("env:", "file:"))


def is_remote_key(value: str) -> bool:
    return bool(_REMOTE_KEY.fullmatch(value))


def references_in(setting: str) -> list[str]:
    """The secrets and remote keys that the value of a key's setting lists."""
    return _BEFORE_REFERENCE.split(setting)


def check_key_setting(value: str, where: str) -> None:
    """Raises `ConfigError` if the value is, or holds, a secret. It is never quoted."""
    for part in references_in(value):
        if not (is_remote_key(part) or re.fullmatch(r"env:[^\s,]*|file:.*", part)):
            schemes = ", ".join(f"{scheme}:" for scheme in SIGNERS)
            raise ConfigError(
                f"{where}: expected env:NAME or file:PATH, not the secret itself, or else a key "
                f"in a signer ({schemes}), without spaces or commas"
            )
        if is_remote_key(part) and "pin-value=" in part.lower():
            raise ConfigError(f"{where}: expected pin-source=file:PATH or env:NAME, not the PIN")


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
    """Returns the network's gas keys, if any are set, and for the burner the treasury's key.

    A remote key is still its reference: `tollway.signers.opening` makes a signer of it.
    """
    needed = "treasuryKey" if treasury else "gasKeys"
    reference = network.treasury_key if treasury else network.gas_keys
    if reference is None:
        raise ConfigError(f'networks."{network.id}".{needed}: expected env:NAME or file:PATH')
    gas = keys_in(network.gas_keys) if network.gas_keys else ()
    if not treasury:
        return Keys(gas=gas)
    if family_of(network.id).treasury_pays_gas and any(map(is_remote_key, gas)):
        gas = ()  # The burner never signs with them, so it needs no right to.
    if len(references_in(reference)) > 1:
        raise ConfigError(f'networks."{network.id}".treasuryKey: expected one key')
    seed = reveal(network.seed) if network.seed else None
    return Keys(gas=gas, treasury=_with_usual_scheme(reveal(reference)), event_seed=seed)


def keys_in(setting: str) -> tuple[str, ...]:
    """Each private key and remote key that a setting gives, directly or inside its secrets."""
    found = (key for part in references_in(setting) for key in _KEY.findall(reveal(part)))
    return tuple(map(_with_usual_scheme, found))


def _with_usual_scheme(key: str) -> str:
    return re.sub(f"^{_SCHEME}", lambda scheme: scheme[0].lower(), key)
