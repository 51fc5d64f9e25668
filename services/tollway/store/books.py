"""Whether the settings name the treasuries whose books this database keeps."""

from collections.abc import Iterable

from tollway.chains.families import family_of
from tollway.chains.network import Network
from tollway.config.secrets import ConfigError
from tollway.store import treasuries
from tollway.store.database import Queryable


def is_treasury(network: Network, address: str) -> bool:
    if family_of(network.id).addresses_ignore_case:
        return address.lower() == network.treasury.lower()
    return address == network.treasury


async def check_treasuries(source: Queryable, networks: Iterable[Network]) -> bool:
    """Returns whether all the books are open. Raises `ConfigError` for another treasury's."""
    opened = await treasuries.load(source)
    rows = [(network, opened.get(network.id)) for network in networks]
    for network, row in rows:
        if row is not None and not is_treasury(network, row.address):
            raise ConfigError(
                f'networks."{network.id}".treasury: expected {row.address}, whose books this '
                f"database keeps, not {network.treasury}. Set it back, or use a new database"
            )
    return all(row is not None for _, row in rows)
