"""Finds the merchant, network or settlement that a request names, or raises `ApiError`."""

from collections.abc import Mapping

from tollway.chains.names import choices, id_of, names_of
from tollway.chains.network import Network
from tollway.operations.errors import ApiError, bad_request, not_found
from tollway.saga.merchants import Merchant
from tollway.store import merchants, search
from tollway.store.database import Database, Queryable
from tollway.store.search import Filter, SettlementWithPayout


async def find_merchant(source: Queryable, id: str, *, lock: bool = False) -> Merchant:
    if (merchant := await merchants.get(source, id.strip().lower(), lock=lock)) is None:
        raise not_found("merchant")
    return merchant


async def find_any_settlement(source: Queryable, reference: str) -> SettlementWithPayout:
    """Returns the settlement with this id, or one of those with this pull hash."""
    found = reference.strip().isprintable() and await search.by_reference(source, reference)
    if not found:
        raise not_found("settlement")
    return found


async def find_settlement(
    database: Database, reference: str, owner: str | None = None
) -> SettlementWithPayout:
    """Returns the only settlement with this id or pull hash, among all or among the owner's."""
    found = await find_any_settlement(database, reference)
    if reference != found.settlement.id and found.sharing:
        matches = await search.page(database, Filter(tx_hash=reference, merchant_id=owner), 2)
        if len(matches) > 1:
            raise several_settlements()
        found = matches[0] if matches else found
    if owner not in (None, found.settlement.merchant_id):
        raise not_found("settlement")
    return found


def several_settlements() -> ApiError:
    message = "that transaction serves several settlements: list them by txHash"
    return ApiError(409, "several_settlements", message)


def find_network(field: str, name: str, networks: Mapping[str, Network]) -> Network:
    names = names_of(networks)
    if (id := id_of(name, names)) is None:
        raise bad_request(f"{field}: expected one of {choices(names)}")
    return networks[id]
