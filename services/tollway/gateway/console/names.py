"""The names that pages show in place of ids."""

from collections.abc import Iterable

from tollway.gateway.console.request import PageRequest
from tollway.store import merchants


async def merchant_names(request: PageRequest, subjects: Iterable[str | None]) -> dict[str, str]:
    """Returns the names, which may be empty, of the merchants among the subjects."""
    ids = [subject for subject in set(subjects) if subject and subject.startswith("mer_")]
    return await merchants.names(request.gateway.database, ids) if ids else {}


async def name_of(request: PageRequest, subject: str) -> str:
    if network := request.gateway.settings.networks.get(subject):
        return network.name
    return (await merchant_names(request, [subject])).get(subject) or subject
