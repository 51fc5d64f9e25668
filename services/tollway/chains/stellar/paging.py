"""Fits `getEvents` and `getTransactions` to the largest page that a node will give."""

import re
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Final, TypeVar

from tollway.chains.ports import Unavailable
from tollway.chains.rpc import JsonRpc, RpcError
from tollway.chains.rpc.diagnosis import Trouble

# The most ledgers that a node searches for events in one call.
SCAN_LEDGERS: Final = 10_000
# The error for a ledger that a node lacks.
OUT_OF_RANGE: Final = -32600
# Enough to halve the ledgers, and then the items, down to one.
MAX_HALVINGS: Final = 24

_NAMED_ITEMS: Final = re.compile(r"limit must not exceed (\d+)")
_TOO_SLOW: Final = re.compile(r"TimeoutError|HTTP 504")

T = TypeVar("T")


def may_be_about_size(error: Unavailable) -> bool:
    """Whether a smaller page might pass. An error in unknown words is worth the try."""
    if not isinstance(error, RpcError):
        return bool(_TOO_SLOW.search(str(error)))
    if error.kind in (Trouble.RANGE, Trouble.BATCH) or _NAMED_ITEMS.search(error.message):
        return True
    return error.kind is Trouble.OTHER and error.code != OUT_OF_RANGE


async def fitted(
    rpc: JsonRpc,
    method: str,
    ask: Callable[[int, int], Awaitable[T]],
    most_items: int,
    most_ledgers: int = 1,
) -> tuple[T, int]:
    """The reply to `ask(items, ledgers)` at sizes that pass, and how many items it asked for.

    Fewer ledgers are tried first, since they also make a smaller reply.
    """
    by_items, by_ledgers = rpc.page_limit(method, most_items), rpc.page_limit(method, SCAN_LEDGERS)
    were_items_cut = False
    for halvings_left in reversed(range(MAX_HALVINGS)):
        items, ledgers = by_items.size(monotonic()), min(most_ledgers, by_ledgers.size(monotonic()))
        try:
            reply = await ask(items, ledgers)
            break
        except Unavailable as error:
            if not may_be_about_size(error):
                raise
            if named := _NAMED_ITEMS.search(str(error)):
                by_items.note_refusal(items, int(named[1]), monotonic())
            elif ledgers > 1:
                limit = error.limit if isinstance(error, RpcError) else None
                by_ledgers.note_refusal(ledgers, limit, monotonic())
            else:
                by_items.note_refusal(items, None, monotonic())
                were_items_cut = True
            if items == ledgers == 1 or not halvings_left:
                # So it was not the size.
                by_items.forget()
                by_ledgers.forget()
                raise
            if not isinstance(error, RpcError):
                raise  # One timeout is enough for this caller. The next asks for less.
    by_items.note_pass(items)
    by_ledgers.note_pass(ledgers)
    if were_items_cut:
        by_ledgers.forget()
    return reply, items
