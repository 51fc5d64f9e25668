"""Finds the merchant or the network that a request names, or raises `ApiError`."""

from collections.abc import Mapping

from tollway.chains.names import choices, id_of, names_of
from tollway.chains.network import Network
from tollway.operations.errors import bad_request, not_found
from tollway.saga.merchants import Merchant
from tollway.store import merchants
from tollway.store.database import Queryable


async def find_merchant(source: Queryable, id: str, *, lock: bool = False) -> Merchant:
    if (merchant := await merchants.get(source, id.strip().lower(), lock=lock)) is None:
        raise not_found("merchant")
    return merchant


def find_network(field: str, name: str, networks: Mapping[str, Network]) -> Network:
    names = names_of(networks)
    if (id := id_of(name, names)) is None:
        raise bad_request(f"{field}: expected one of {choices(names)}")
    return networks[id]
