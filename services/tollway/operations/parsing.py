"""Reads networks, amounts and changes as people write them."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import asdict

from tollway.chains.network import Network
from tollway.operations.errors import bad_request
from tollway.saga.fees import MAX_AMOUNT


def named_network(name: str, networks: Mapping[str, Network]) -> Network | None:
    """Returns the network with this CAIP-2 id or x402 version 1 name, in any letter case."""
    name = name.strip().lower()
    return next((n for n in networks.values() if name in (n.id.lower(), n.x402_v1_name)), None)


def atomic_units(value: object) -> int:
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,40}", text) or not 0 < int(text) <= MAX_AMOUNT:
        raise ValueError(f"expected a whole number of atomic units from 1 to {MAX_AMOUNT}")
    return int(text)


def changed_fields(change: Struct) -> dict[str, Any]:
    """Returns the fields that a PATCH body sets. Raises `ApiError` if it sets none."""
    changes = {name: value for name, value in asdict(change).items() if value is not UNSET}
    if not changes:
        raise bad_request(f"expected at least one of {', '.join(change.__struct_encode_fields__)}")
    return changes
