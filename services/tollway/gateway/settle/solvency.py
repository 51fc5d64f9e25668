"""Counts a payer's pulls under way against its balance, so that none is sent only to revert.

PostgreSQL keeps a running total of what was accepted from each payer. A snapshot of the journal
and then of the chain gives a ceiling for that total, which holds however many of the pulls land
meanwhile. So one snapshot serves many payments, and acceptance only compares two numbers.
"""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Final, NamedTuple
from weakref import WeakValueDictionary

from tollway.cache import Answer, Recent
from tollway.chains.ports import Funds, Refusal, Verifier
from tollway.loops import Batcher
from tollway.messages.calls import Payment
from tollway.store import payers
from tollway.store.database import Database
from tollway.store.payers import Payer, PayerSummary

# What the payer spends elsewhere shows in its ceiling after this long.
CEILING_SECONDS: Final = 2


class FundsSnapshot(NamedTuple):
    """A payer's payments under way, and its balance as the chain showed it just after."""

    tab: PayerSummary
    funds: Funds

    @property
    def spare(self) -> int:
        due = (p.amount for p in self.tab.under_way if p.identity not in self.funds.spent)
        return self.funds.balance - sum(due)

    @property
    def ceiling(self) -> int:
        return self.tab.accepted + self.spare

    def includes(self, payment: Payment) -> bool:
        """Whether the payment is already under way or spent, as a repeat can be."""
        known = (p.identity for p in self.tab.under_way)
        return payment.identity in self.funds.spent or payment.identity in known


class Solvency:
    def __init__(self, database: Database, verifiers: Mapping[str, Verifier]) -> None:
        self._verifiers = verifiers
        self._total = Batcher[Payer, int](partial(payers.totals, database))
        self._tab = Batcher[Payer, PayerSummary](partial(payers.summaries, database))
        self._ceilings = Recent(self._estimate_ceiling, CEILING_SECONDS)
        self._snapshots = WeakValueDictionary[Payer, Batcher[Payment, FundsSnapshot]]()

    def prefetch(self, payment: Payment) -> None:
        """Starts to estimate the payer's ceiling in the background, unless it has a recent one."""
        self._ceilings.answer(_payer(payment))

    async def accepted(self, payment: Payment) -> int:
        return await self._total(_payer(payment))

    async def check(self, payment: Payment, accepted: int) -> None:
        """Raises `Refusal` if the payer cannot cover the payment. `accepted` is its total."""
        ceiling = await self.ceiling(payment)
        if ceiling is not None and accepted + payment.amount > ceiling:
            await self.exact_ceiling(payment)

    async def ceiling(self, payment: Payment) -> int | None:
        """Returns the payer's ceiling as `exact_ceiling` does, but cached and perhaps too low."""
        ceiling = await self._ceilings(_payer(payment))
        return await self.exact_ceiling(payment) if ceiling is None else ceiling

    async def exact_ceiling(self, payment: Payment) -> int | None:
        """Returns the ceiling, or None if no more funds are needed. Raises `Refusal` if short."""
        payer = _payer(payment)
        batcher = self._snapshots.setdefault(payer, Batcher(partial(self._take_snapshots, payer)))
        snapshot = await batcher(payment)
        if snapshot.includes(payment):
            return None
        if snapshot.spare < payment.amount:
            detail = "the payer's balance does not cover this and its payments that are under way"
            raise Refusal("insufficient_funds", detail)
        return snapshot.ceiling

    async def _estimate_ceiling(self, payer: Payer) -> int | None:
        """Returns a ceiling that counts twice any pull that has landed but is not journaled."""
        try:
            tab = await self._tab(payer)
            return FundsSnapshot(
                tab, await self._verifiers[payer.network].funds(payer.address)
            ).ceiling
        except Exception:
            # This may run unawaited. A caller that gets None asks again, and meets the error then.
            return None

    async def _take_snapshots(self, payer: Payer, asking: Sequence[Payment]) -> list[FundsSnapshot]:
        tab = await self._tab(payer)
        payments = {payment.identity: payment for payment in (*asking, *tab.under_way)}
        funds = await self._verifiers[payer.network].funds(payer.address, list(payments.values()))
        snapshot = FundsSnapshot(tab, funds)
        known = asyncio.get_running_loop().create_future()
        known.set_result(snapshot.ceiling)
        self._ceilings.put(payer, Answer(known))
        return [snapshot] * len(asking)


def _payer(payment: Payment) -> Payer:
    return Payer(payment.network, payment.payer)
