"""Which of the coordinator's loops may have work. One statement answers for all."""

from enum import StrEnum, auto
from typing import Final

from tollway.saga.table import State
from tollway.store.database import Queryable, column
from tollway.store.held import WAITING_FOR_RELEASE


class WorkKind(StrEnum):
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
    WorkKind.SIGNALS: ["SELECT FROM signals ORDER BY id"],
    WorkKind.WAKEUPS: ["SELECT FROM wakeups ORDER BY id"],
    WorkKind.POOLS: [
        "SELECT FROM settlements WHERE state = 'accruing'",
        "SELECT FROM releases ORDER BY payout_id",
    ],
    WorkKind.RESERVES: [
        "SELECT FROM refunds WHERE funded_at IS NULL AND cancelled_at IS NULL",
        "SELECT FROM reserves WHERE balance <> target",
        "SELECT FROM settlements WHERE state = 'accruing' AND withheld > 0",
    ],
    WorkKind.BURNS: [
        f"SELECT FROM payouts WHERE state IN ('{State.BURNING}', '{State.BURN_PENDING}')"
    ],
    WorkKind.HOLDS: ["SELECT FROM holds ORDER BY subject", WAITING_FOR_RELEASE],
    WorkKind.OUTBOX: ["SELECT FROM outbox ORDER BY saga_id"],
    WorkKind.CLAIMS: ["SELECT FROM channel_claims WHERE NOT is_settlement"],
}
_PENDING: Final = " UNION ALL ".join(
    f"SELECT '{kind}' FROM ({sign} LIMIT 1) found"
    for kind, signs in _SIGNS.items()
    for sign in signs
)


async def pending(source: Queryable) -> set[WorkKind]:
    return set(map(WorkKind, await column(source, _PENDING)))
