"""Hands signed transactions to a node, each key's in the order of their nonces."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Final

from tollway.chains.evm.node import Node
from tollway.chains.ports import Signed, Unavailable

# How many of one key's transactions a sequencer is given at once.
WINDOW: Final = 16
# A send that gets no reply is repeated at once, since all the nonces after it wait for it.
TRIES: Final = 3

_HAS_IT: Final = re.compile(r"already (known|imported)|known transaction", re.I)
_TOO_EARLY: Final = re.compile(r"nonce too high", re.I)


async def broadcast(node: Node, transactions: Sequence[Signed], mempool: bool) -> dict[str, str]:
    ordered = sorted((t for t in transactions if t.raw), key=lambda t: t.slot or 0)
    if mempool:
        return _complaints(ordered, await node.send([t.raw for t in ordered]))
    by_key = defaultdict(list)
    for transaction in ordered:
        by_key[transaction.signer].append(transaction)
    results = await asyncio.gather(*(_to_sequencer(node, queue) for queue in by_key.values()))
    return {tx_hash: text for complaints in results for tx_hash, text in complaints.items()}


async def _to_sequencer(node: Node, queue: Sequence[Signed]) -> dict[str, str]:
    """Sends one key's transactions to a sequencer, and returns its complaints by hash.

    A sequencer answers once a transaction is in a block, so a batch would take a block for each.
    It holds an early nonce for about a second, so `WINDOW` separate requests can go at once.
    """
    complaints: dict[str, str] = {}
    for start in range(0, len(queue), WINDOW):
        window = queue[start : start + WINDOW]
        replies = await asyncio.gather(*(_send(node, transaction) for transaction in window))
        for position, (transaction, reply) in enumerate(zip(window, replies, strict=True)):
            if reply and _TOO_EARLY.search(reply):
                reply = await _send(node, transaction)
            if reply and _TOO_EARLY.search(reply):
                # A nonce before these is missing, and all the rest would fail alike.
                return complaints | {t.tx_hash: reply for t in queue[start + position :]}
            complaints |= _complaints([transaction], [reply])
    return complaints


async def _send(node: Node, transaction: Signed) -> str | None:
    for _ in range(TRIES - 1):
        with suppress(Unavailable):
            return (await node.send([transaction.raw]))[0]
    return (await node.send([transaction.raw]))[0]


def _complaints(transactions: Sequence[Signed], replies: Sequence[str | None]) -> dict[str, str]:
    return {
        transaction.tx_hash: reply
        for transaction, reply in zip(transactions, replies, strict=True)
        if reply and not _HAS_IT.search(reply)
    }
