"""The cap that nodes put on a transaction's whole fee: its gas limit times its price."""

import re
from decimal import Decimal
from time import monotonic
from typing import Final

from tollway.chains.evm.settings import EvmNetwork

# The complaint may have come from one odd backend, and a cap can be lifted.
LEARNED_CAP_LASTS_SECONDS: Final = 600

_COMPLAINT: Final = re.compile(r"exceeds the configur\w+ cap|fee ?cap exceeded", re.I)
_NAMED_CAP: Final = re.compile(r"cap \((\d{1,40}(?:\.\d{1,18})?) ?(wei)?", re.I)


class FeeCap:
    def __init__(self, network: EvmNetwork) -> None:
        self._network = network
        self._learned: int | None = None
        self._learned_at = 0.0

    @property
    def wei(self) -> int | None:
        if monotonic() - self._learned_at > LEARNED_CAP_LASTS_SECONDS:
            self._learned = None
        return min(
            filter(None, (self._network.max_transaction_fee_wei, self._learned)), default=None
        )

    def ceiling(self, gas: int) -> int:
        """The highest price for a transaction with this gas limit."""
        most, cap = self._network.max_fee_per_gas_wei, self.wei
        return most if cap is None else min(most, cap // gas)

    def refuses(self, fee: int) -> bool:
        return (cap := self.wei) is not None and fee > cap

    def learn(self, complaint: str, fee: int) -> None:
        """Takes note of a node's complaint about a transaction with this whole fee."""
        if _COMPLAINT.search(complaint) and not self.refuses(fee):
            self._learned, self._learned_at = _cap_below(fee, complaint), monotonic()


def _cap_below(fee: int, complaint: str) -> int:
    """The cap that the complaint names. geth rounds it, and Besu names none: then it is a guess."""
    named = _NAMED_CAP.search(complaint)
    cap = int(Decimal(named[1]) * (1 if named[2] else 10**18)) if named else 0
    return cap if 0 < cap < fee else fee * 3 // 4
