"""Keeps the copy of a treasury's movements up to date, and books those that are no saga's."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Final, TypeVar

from msgspec.structs import replace

from tollway.chains.channels import contract_address
from tollway.chains.network import Network
from tollway.chains.ports import Movement, Treasury, Unavailable
from tollway.chains.tags import tagged
from tollway.store import audits, ledger, movements, treasuries
from tollway.store.channels import sweeps
from tollway.store.database import Database

_T = TypeVar("_T")

MAX_DEPOSITS_PER_TRANSACTION: Final = 1000
# A node's index can trail its state for a moment.
PAUSES_BEFORE_RETRIES: Final = (0.5, 1.5)


async def catch_up(
    database: Database, network: Network, treasury: Treasury
) -> Sequence[Movement] | None:
    """Copies and books the final movements of `network.treasury`, as `copy_movements` does."""
    if (row := (await treasuries.roster(database, network)).find(network.treasury)) is None:
        return None
    for opening in row.opening_postings(network.decimals):
        if not await audits.has_passed(database, opening):
            async with database.connection() as connection:
                await ledger.post(connection, [opening])
    unconfirmed = await copy_movements(database, network, treasury)
    await movements.hurry_watches(database, network)
    if contract := contract_address(network):
        await sweeps.book(database, network, row, contract)
    limit = MAX_DEPOSITS_PER_TRANSACTION
    while await movements.book_deposits(database, network, limit, contract) == limit:
        pass
    return unconfirmed


async def copy_movements(
    database: Database, network: Network, treasury: Treasury
) -> Sequence[Movement] | None:
    """Copies the final movements. Returns the others, or None if the treasury is not open."""
    while row := (await treasuries.roster(database, network)).find(network.treasury):
        cursor = row.history_cursor or row.opening_cursor
        page = await with_retries(partial(treasury.history, cursor))
        if await movements.append(database, row, page) and page.balance is not None:
            return [replace(m, event_id=tagged(m.event_id, row.tag)) for m in page.unconfirmed]
    return None


async def with_retries(ask: Callable[[], Awaitable[_T]]) -> _T:
    for pause in PAUSES_BEFORE_RETRIES:
        try:
            return await ask()
        except Unavailable:
            await asyncio.sleep(pause)
    return await ask()
