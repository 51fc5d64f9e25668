"""Keeps two payments of one payer from counting on the same allowance, or the same permit.

A payer that has approved its whole balance needs none of this, and costs no query.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Final, cast

from tollway.chains.ports import ALLOWANCE_IN_USE, AllowanceReader, Offer, Refusal, Verifier
from tollway.loops import Outage
from tollway.messages.calls import Payment
from tollway.saga.records import settlement_id
from tollway.saga.table import ABANDONED_PULL
from tollway.store import allowance_holds, settlements
from tollway.store.database import Database

# No one says when a seller's handler has failed, and its buyer's next payment waits this long.
VERIFIED_SECONDS: Final = 30
# Or until the chain shows the pull, or its deadline.
ACCEPTED_SECONDS: Final = 600
MAX_HOLDS_PER_PAYER: Final = 256
FORGET_SECONDS: Final = 10


class Allowances:
    def __init__(self, database: Database, verifiers: Mapping[str, Verifier]) -> None:
        self._database = database
        self._verifiers = verifiers
        self._forgot_at = -math.inf

    async def simplify(self, offer: Offer) -> Offer:
        if not offer.shares_allowance:
            return offer
        return await self._reader(offer.payment).simplify(offer)

    async def hold(self, payment: Payment, *, is_accepted: bool) -> None:
        """Raises `Refusal` if the payment and those that came before it cannot all be pulled."""
        database, seconds = self._database, ACCEPTED_SECONDS if is_accepted else VERIFIED_SECONDS
        if monotonic() - self._forgot_at > FORGET_SECONDS:
            self._forgot_at = monotonic()
            await allowance_holds.forget_expired(database)
        if not (earlier := await allowance_holds.hold(database, payment, seconds)):
            return
        try:
            if over := await self._check(payment, earlier[:MAX_HOLDS_PER_PAYER]):
                await allowance_holds.release(database, payment.network, payment.payer, over)
            if len(earlier) > MAX_HOLDS_PER_PAYER:
                raise Refusal(ALLOWANCE_IN_USE, "too many payments count on the payer's allowance")
        except Exception:
            await self.release(payment)
            raise

    async def release(self, payment: Payment) -> None:
        """A hold that stays, since the database is away, ends with its time."""
        with suppress(Outage):
            identities = [payment.identity]
            await allowance_holds.release(
                self._database, payment.network, payment.payer, identities
            )

    async def _check(self, payment: Payment, earlier: Sequence[Payment]) -> set[str]:
        """Returns the identities of the payments that need the allowance no more."""
        reader = self._reader(payment)
        try:
            return await reader.check_allowance(payment, earlier)
        except Refusal:
            # The chain does not show that we have given up on a pull.
            rows = await settlements.find(self._database, list(map(settlement_id, earlier)))
            given_up = {s.payment.identity for s in rows if s and s.state in ABANDONED_PULL}
            if not given_up:
                raise
        live = [each for each in earlier if each.identity not in given_up]
        return given_up | await reader.check_allowance(payment, live)

    def _reader(self, payment: Payment) -> AllowanceReader:
        return cast(AllowanceReader, self._verifiers[payment.network])
