"""Who pays for opening a merchant's token account: the merchant, once for each opening."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Final

from msgspec import Struct

# A gateway may go on taking an account for missing this long after it was opened.
LOOK_LAG: Final = timedelta(seconds=10)


class RentBalance(Struct, frozen=True):
    """The openings of one merchant's token account, against the rents that it was charged."""

    # Below zero while it has paid for an opening that is still to come.
    unpaid: int = 0
    last_opened_at: datetime | None = None

    def due(self, found_missing_at: Iterable[datetime]) -> int:
        """How many rents a payout may charge, given when its members found no account."""
        last = self.last_opened_at
        will_open = any(last is None or at > last + LOOK_LAG for at in found_missing_at)
        return max(0, self.unpaid + will_open)

    def less(self, rents: int) -> "RentBalance":
        return RentBalance(self.unpaid - rents, self.last_opened_at)
