"""Keeps the copy of a treasury's movements up to date, and books those that are no saga's."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Final, TypeVar

from tollway.chains.network import Network
from tollway.chains.ports import Movement, Treasury, Unavailable
from tollway.saga.postings import opening_postings
from tollway.store import ledger, movements, treasuries
from tollway.store.database import Database

_T = TypeVar("_T")

MAX_DEPOSITS_PER_TRANSACTION: Final = 1000
# A node's index can trail its state for a moment.
PAUSES_BEFORE_RETRIES: Final = (0.5, 1.5)


async def catch_up(
    database: Database, network: Network, treasury: Treasury
) -> Sequence[Movement] | None:
    """Copies the final movements. Returns the others, or None if the treasury is not open."""
    if (row := (await treasuries.load(database)).get(network.id)) is None:
        return None
    async with database.connection() as connection:
        opening = opening_postings(network.id, row.opening_balance, network.decimals)
        if row.history_cursor is None:
            await ledger.post(connection, opening)
    while True:
        cursor = row.history_cursor or row.opening_cursor
        page = await with_retries(partial(treasury.history, cursor))
        if await movements.append(database, row, page) and page.balance is not None:
            break
        row = (await treasuries.load(database))[network.id]
    await movements.hurry_watches(database, network)
    limit = MAX_DEPOSITS_PER_TRANSACTION
    while await movements.book_deposits(database, network, limit) == limit:
        pass
    return page.unconfirmed


async def with_retries(ask: Callable[[], Awaitable[_T]]) -> _T:
    for pause in PAUSES_BEFORE_RETRIES:
        try:
            return await ask()
        except Unavailable:
            await asyncio.sleep(pause)
    return await ask()
