"""Moves what a leaked treasury holds to the current one, in a race with whoever has its key.

It goes by the newest balance, and waits for no earlier move to end: one that has lost its nonce to
the thief ends only when an operator books the theft. A move pays no debt, so the worst that a
needless one can do is to fail.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Final

from tollway.chains.network import Network
from tollway.messages.calls import Transfer
from tollway.operations.treasury.transfers import open_transfer, transfer_for
from tollway.saga.records import Payout, Purpose
from tollway.saga.signals import EMPTYING, SignalKind
from tollway.saga.table import VOIDABLE
from tollway.store import funds, sagas, signals, treasuries
from tollway.store.database import Database

MAX_OPEN_MOVES: Final = 16
MAX_PAUSE_SECONDS: Final = 300


def is_move_due(
    moves: Sequence[Payout], signed: Collection[str], first_pause: float, now: datetime
) -> bool:
    """Whether to open another move beside these, which are oldest first.

    The balance may only show that they are not in a block yet, so the pause doubles with each.
    """
    if not moves:
        return True
    if len(moves) >= MAX_OPEN_MOVES or any(move.id not in signed for move in moves):
        return False
    pause = min(first_pause * (1 << len(moves)), MAX_PAUSE_SECONDS)
    return (now - moves[-1].created_at).total_seconds() >= pause


async def rescue(
    database: Database, network: Network, address: str, balance: int, now: datetime
) -> None:
    """Takes the next step for a leaked treasury that holds `balance` in the newest block."""
    async with database.transaction() as connection:
        await funds.lock(connection, network.id)
        roster = await treasuries.roster(connection, network)
        row, successor = roster.find(address), roster.advertised
        if row is None or successor is None:
            return
        if row.is_given_up:
            balance = 0
        moves = await funds.unsent_transfers(connection, row)
        # Only a guess without their locks. The coordinator looks again before it cancels.
        signed = await sagas.signed(connection, moves)
        outdated = [
            move.id
            for move in moves
            if move.id not in signed and move.state in VOIDABLE
            if move.amount > balance or not roster.is_current(move.wallet)
        ]
        if outdated:
            await signals.put(connection, outdated, SignalKind.CANCEL, EMPTYING, now)
        moves = [move for move in moves if move.id not in outdated]
        if balance and is_move_due(moves, signed, network.resend_seconds, now):
            call = Transfer(recipient=successor, amount=balance)
            move = transfer_for(Purpose.MOVE, network, call, now, treasury=address)
            await open_transfer(connection, move, EMPTYING)
