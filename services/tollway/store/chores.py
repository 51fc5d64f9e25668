"""Which of the coordinator's loops may have work. One statement answers for all."""

from enum import StrEnum, auto
from typing import Final

from tollway.saga.table import State
from tollway.store.database import Queryable, column
from tollway.store.held import WAITING_FOR_RELEASE


class Chore(StrEnum):
    SIGNALS = auto()
    WAKEUPS = auto()
    POOLS = auto()
    RESERVES = auto()
    BURNS = auto()
    HOLDS = auto()
    OUTBOX = auto()
    CLAIMS = auto()


# Each finds a row at least whenever its loop has work. An order makes it read the table's index.
_SIGNS: Final = {
    Chore.SIGNALS: ["SELECT FROM signals ORDER BY id"],
    Chore.WAKEUPS: ["SELECT FROM wakeups ORDER BY id"],
    Chore.POOLS: [
        "SELECT FROM settlements WHERE state = 'accruing'",
        "SELECT FROM releases ORDER BY payout_id",
    ],
    Chore.RESERVES: [
        "SELECT FROM refunds WHERE funded_at IS NULL AND cancelled_at IS NULL",
        "SELECT FROM reserves WHERE balance <> target",
        "SELECT FROM settlements WHERE state = 'accruing' AND withheld > 0",
    ],
    Chore.BURNS: [
        f"SELECT FROM payouts WHERE state IN ('{State.BURNING}', '{State.BURN_PENDING}')"
    ],
    Chore.HOLDS: ["SELECT FROM holds ORDER BY subject", WAITING_FOR_RELEASE],
    Chore.OUTBOX: ["SELECT FROM outbox ORDER BY saga_id"],
    Chore.CLAIMS: ["SELECT FROM channel_claims WHERE NOT is_settlement"],
}
_PENDING: Final = " UNION ALL ".join(
    f"SELECT '{chore}' FROM ({sign} LIMIT 1) found"
    for chore, signs in _SIGNS.items()
    for sign in signs
)


async def pending(source: Queryable) -> set[Chore]:
    return set(map(Chore, await column(source, _PENDING)))
