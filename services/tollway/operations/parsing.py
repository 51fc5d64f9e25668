"""Reads networks, amounts, references and changes as people write them."""

import re
from collections.abc import Mapping
from typing import Any, Final

from msgspec import UNSET, Struct
from msgspec.structs import asdict

from tollway.chains.names import id_in_full, names_of
from tollway.chains.network import Network
from tollway.operations.errors import bad_request
from tollway.saga.fees import MAX_AMOUNT

MAX_EXTERNAL_ID_CHARACTERS: Final = 200


def named_network(name: str, networks: Mapping[str, Network]) -> Network | None:
    """Returns the network with this id or whole name, whatever its case and separators."""
    return networks.get(id_in_full(name, names_of(networks)) or "")


def atomic_units(value: object) -> int:
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,40}", text) or not 0 < int(text) <= MAX_AMOUNT:
        raise ValueError(f"expected a whole number of atomic units from 1 to {MAX_AMOUNT}")
    return int(text)


def external_id(value: object) -> str:
    """Returns a seller's reference as it is. Raises `ValueError` if it cannot be stored so."""
    if not isinstance(value, str) or not 0 < len(value) <= MAX_EXTERNAL_ID_CHARACTERS:
        raise ValueError(f"expected text of 1 to {MAX_EXTERNAL_ID_CHARACTERS} characters")
    if re.search(r"[\x00\ud800-\udfff]", value):
        raise ValueError("expected Unicode text without NUL")
    return value


def changed_fields(change: Struct) -> dict[str, Any]:
    """Returns the fields that a PATCH body sets. Raises `ApiError` if it sets none."""
    changes = {name: value for name, value in asdict(change).items() if value is not UNSET}
    if not changes:
        raise bad_request(f"expected at least one of {', '.join(change.__struct_encode_fields__)}")
    return changes
