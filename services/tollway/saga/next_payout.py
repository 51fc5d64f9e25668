"""Foretells `pooling`: when a pool will be paid if nothing else happens, and why then."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from enum import StrEnum, auto
from typing import NamedTuple

from msgspec import Struct

from tollway.saga.fees import MAX_AMOUNT, Tariff, rescale
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import STRAGGLER_WAIT, PoolRoute, PoolSummary, least_metered
from tollway.saga.rent import RentBalance


class Reason(StrEnum):
    IMMEDIATE = auto()
    THRESHOLD = auto()
    # The payout costs no more than the policy's share of it.
    COST = auto()
    # Its payments came back from a payout that was voided.
    REMADE = auto()
    PAY_NOW = auto()
    AGE = auto()
    # It is worth less than its fee, and waits until the operator pays for it.
    BELOW_FEE = auto()
    # It is made of metered charges, and the fee would take most of them.
    SMALL_CHARGES = auto()
    # No time can be given for these.
    NOT_FINAL = auto()
    REFUNDS = auto()
    RESERVE = auto()
    HELD = auto()


class Prospect(Struct, frozen=True, kw_only=True):
    """What one merchant has on one network that is in no payout yet."""

    network: str
    # None if nothing can be paid.
    pool: PoolSummary | None
    # Whether an accrual was quoted a payout of its own.
    has_quote: bool = False
    # Whether all the accruals are `upto` charges or channels' claims.
    is_metered: bool = False
    # When the newest accrual was accepted whose wallet had no token account.
    lacked_account_at: datetime | None = None
    rents: RentBalance = RentBalance()
    # After the fees per payment: what is not final or not claimed yet, and what is held.
    pending: int = 0
    held: int = 0
    refunds_wait: bool = False
    reserve_is_short: bool = False

    def batch_fee(self, route: PoolRoute) -> int:
        rents = self.rents.due([self.lacked_account_at] if self.lacked_account_at else [])
        return route.tariff.payout_fee + rents * route.rent

    def least_paid(self, route: PoolRoute) -> int:
        """What its small charges wait to be worth. 0 if they do not wait, or it has others."""
        if self.pool is None or not self.is_metered:
            return 0
        return least_metered(self.pool.merchant, self.pool.first_accepted_at, self.batch_fee(route))

    def due_at_amount(self, merchant: Merchant, route: PoolRoute) -> int:
        """With this much accrued it is due at once. 0 if it waits for no amount."""
        if merchant.policy is None:
            return self.least_paid(route)
        millionths = merchant.policy.due_at(route.tariff)
        return rescale(millionths, 6, route.tariff.decimals) if millionths < MAX_AMOUNT else 0


class Forecast(NamedTuple):
    reason: Reason
    # `now` if it is due.
    at: datetime | None = None


def forecast(
    prospect: Prospect, route: PoolRoute, now: datetime, subsidy_after: timedelta
) -> Forecast | None:
    """Returns None if there is nothing to pay."""
    pool, tariff = prospect.pool, route.tariff
    if pool is None and prospect.held:
        return Forecast(Reason.HELD)
    if prospect.refunds_wait:
        return Forecast(Reason.REFUNDS)
    if prospect.reserve_is_short:
        return Forecast(Reason.RESERVE)
    if pool is None:
        return Forecast(Reason.NOT_FINAL) if prospect.pending else None
    reason, at = min(_causes(pool, tariff, now), key=lambda cause: max(cause[1], now))
    is_batch = pool.merchant.policy is not None or not prospect.has_quote
    subsidy_at = pool.first_pulled_at + subsidy_after
    if is_batch and subsidy_at > max(at, now):
        if not _leaves_something(pool.owed - prospect.batch_fee(route), tariff):
            return Forecast(Reason.BELOW_FEE, subsidy_at)
        if pool.owed < prospect.least_paid(route):
            return Forecast(Reason.SMALL_CHARGES, subsidy_at)
    return Forecast(reason, max(at, now))


def _causes(pool: PoolSummary, tariff: Tariff, now: datetime) -> Iterator[tuple[Reason, datetime]]:
    policy, asked_at = pool.merchant.policy, pool.merchant.pay_now_at
    if policy is None:
        yield Reason.IMMEDIATE, now
        return
    if (millionths := rescale(pool.owed, pool.decimals, 6)) >= policy.due_at(tariff):
        yield Reason.THRESHOLD if millionths >= policy.threshold else Reason.COST, now
    if pool.released_until and pool.first_pulled_at <= pool.released_until:
        yield Reason.REMADE, now
    if asked_at and pool.first_accepted_at <= asked_at:
        if not pool.stragglers:
            yield Reason.PAY_NOW, now
        elif pool.first_pulled_at <= asked_at + STRAGGLER_WAIT:
            yield Reason.PAY_NOW, asked_at + STRAGGLER_WAIT
    yield Reason.AGE, pool.first_pulled_at + timedelta(seconds=policy.max_age_seconds)


def _leaves_something(left: int, tariff: Tariff) -> bool:
    amount = left - tariff.dust(left)
    return amount > max(tariff.bridge_fee(amount), 0)
