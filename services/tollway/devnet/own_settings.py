"""The settings that an operator lays over a local stack's, to rehearse them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Final

from tollway.config.load import Table, layered, read_table, settings_from
from tollway.config.secrets import ConfigError

# In the place of what is known only once the servers and chains are up.
_SERVERS: Final = {
    "database": {"url": "postgresql://localhost/tollway"},
    "nats": {"urls": ["nats://localhost"]},
}
_NETWORK: Final = {"rpcUrls": ["http://localhost"], "treasury": "", "gasAddresses": [""]}


def read(file: Path, networks: Sequence[str]) -> Table:
    """Returns the file's table. Raises `ConfigError` for what a service would refuse to load."""
    table = read_table(file)
    try:
        table = layered(table)
        for id, network in table.get("networks", {}).items():
            if id not in networks and "rpcUrls" not in network:
                raise ConfigError(f'networks."{id}": this stack runs only {", ".join(networks)}')
        settings_from(layered(_SERVERS, {"networks": dict.fromkeys(networks, _NETWORK)}, table))
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None
    return table
