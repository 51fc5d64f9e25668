"""What the console's first page and its list of payouts were built from."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Final

from tollway.saga.fees import SUM_DECIMALS
from tollway.store.search import StateTotal

MAX_PAYOUTS: Final = 100


@dataclass
class Sum:
    count: int
    amount: int
    oldest: datetime | None

    @classmethod
    def of(cls, groups: Iterable[StateTotal]) -> "Sum":
        groups = list(groups)
        return cls(
            sum(group.count for group in groups),
            sum(group.amount * 10 ** (SUM_DECIMALS - group.decimals) for group in groups),
            min((group.oldest for group in groups), default=None),
        )
