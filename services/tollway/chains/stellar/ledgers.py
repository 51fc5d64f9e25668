"""Reads whole ledgers, to show what a ledger holds where an index has shown nothing.

A public ledger holds hundreds of transactions, so this is for when cheaper evidence has failed.
"""

from collections.abc import AsyncIterator
from typing import Final

from tollway.chains.ports import Unavailable
from tollway.chains.stellar.node import Node
from tollway.chains.stellar.replies import ListedTransaction

# The most that a node gives.
TRANSACTIONS_PER_PAGE: Final = 200
# Of that size, in one search.
MAX_PAGES: Final = 100
# How long ledgers that held more than that are left alone.
UNREADABLE_SECONDS: Final = 3600


class TooManyTransactions(Unavailable):
    """The ledgers hold more transactions than one search may read, so a retry will not help."""


async def starting_at(node: Node, first: int) -> AsyncIterator[ListedTransaction]:
    """Every transaction from that ledger to the node's latest. Raises on a gap, or on none."""
    start: int | str = first
    ledger, order = first, 0
    most = unread = MAX_PAGES * TRANSACTIONS_PER_PAGE
    while unread > 0:
        page, limit = await node.list_transactions(start, TRANSACTIONS_PER_PAGE)
        # Even after a full page, an empty one does not show that the ledger has ended.
        if not page.transactions:
            raise Unavailable(f"the node lists no more transactions from ledger {ledger} on")
        for listed in page.transactions:
            place = listed.ledger, listed.application_order
            if place != (ledger, order + 1) and (place[0] <= ledger or place[1] != 1):
                raise Unavailable(f"the node's list of ledger {listed.ledger} has a gap")
            ledger, order = place
            yield listed
        if not page.is_cut(limit):
            return
        start, unread = page.cursor, unread - len(page.transactions)
    raise TooManyTransactions(f"over {most} transactions from ledger {first} on must be read")


async def within(node: Node, ledger: int) -> AsyncIterator[ListedTransaction]:
    async for listed in starting_at(node, ledger):
        if listed.ledger > ledger:
            return
        yield listed
