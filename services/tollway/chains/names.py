"""The one way to name a network, for every command, route and setting."""

import re
from collections.abc import Mapping

from tollway.chains.families import known_networks
from tollway.chains.network import Network

# By id: a network's name, and its name in x402 version 1 if it has one.
Names = Mapping[str, tuple[str, str | None]]


def names_of(networks: Mapping[str, Network]) -> Names:
    return {id: (network.name, network.x402_v1_name) for id, network in networks.items()}


def known_names() -> Names:
    return {id: (table["name"], table.get("x402V1Name")) for id, table in known_networks().items()}


def id_in_full(text: str, names: Names) -> str | None:
    """Returns the id that the text spells out, by id or name, whatever its case and separators."""
    if not (wanted := fold(text)):
        return None
    found = [id for id in names if fold(id) == wanted]
    return _only(found or [id for id in names if wanted in map(fold, filter(None, names[id]))])


def id_of(text: str, names: Names) -> str | None:
    """As `id_in_full`, and also by a first word that only one network's name has."""
    first_words = {id: fold(name.partition(" ")[0]) for id, (name, _) in names.items()}
    by_first_word = [id for id, word in first_words.items() if word and word == fold(text)]
    return id_in_full(text, names) or _only(by_first_word)


def choices(names: Names) -> str:
    """Returns the networks as an error offers them."""
    return ", ".join(f"{id} ({name})" for id, (name, _) in names.items())


def fold(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _only(ids: list[str]) -> str | None:
    return ids[0] if len(ids) == 1 else None
