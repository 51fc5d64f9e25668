"""Reads networks and amounts as people write them."""

import re
from collections.abc import Mapping

from tollway.chains.network import Network
from tollway.saga.fees import MAX_AMOUNT


def named_network(name: str, networks: Mapping[str, Network]) -> Network | None:
    """By CAIP-2 id or version 1 name, in any case."""
    name = name.strip().lower()
    return next((n for n in networks.values() if name in (n.id.lower(), n.x402_v1_name)), None)


def atomic_units(value: object) -> int:
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,40}", text) or not 0 < int(text) <= MAX_AMOUNT:
        raise ValueError(f"expected a whole number of atomic units from 1 to {MAX_AMOUNT}")
    return int(text)
