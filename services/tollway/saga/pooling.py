"""Turns what a merchant is owed on one network into payouts."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import count
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from tollway.saga.fees import Tariff, rescale, share
from tollway.saga.merchants import Merchant
from tollway.saga.records import PLAIN_VERSION, RESERVE_VERSION, Payout, payout_id
from tollway.saga.rent import RentBalance

# How long "pay now" waits for payments that are not final yet, to pay them in the same batch.
STRAGGLER_WAIT: Final = timedelta(seconds=10)


class Accrual(Struct, frozen=True, gc=False):
    """A final, claimed settlement that is in no payout."""

    settlement_id: str
    amount: int
    fee: int
    payout_fee: int | None
    bridge_fee: int
    accepted_at: datetime
    pulled_at: datetime
    protocol: str
    traceparent: str
    withheld: int = 0
    rent: int | None = None
    lacked_account: bool | None = None
    # An `upto` charge or a channel's claim, which is accepted however small it is.
    is_metered: bool = False

    @property
    def net(self) -> int:
        return self.amount - self.fee - self.withheld


class PoolSummary(Struct, frozen=True, kw_only=True):
    """Enough about a pool to tell whether it is due, without reading its members."""

    merchant: Merchant
    network: str
    decimals: int
    owed: int
    first_accepted_at: datetime
    first_pulled_at: datetime
    # Whether a payment from before "pay now" is still waiting for its depth.
    stragglers: bool
    # When the oldest accrual was pulled, if it came back from a voided payout. That makes it due.
    released_until: datetime | None = None


class Pool(Struct, frozen=True, kw_only=True):
    merchant: Merchant
    network: str
    next_sequence: int
    dust: int
    # It may have more accruals than these.
    full: bool = False
    accruals: Sequence[Accrual]
    rents: RentBalance = RentBalance()

    def summary(self, earlier: PoolSummary) -> PoolSummary:
        """Returns `earlier`, brought up to date from the locked accruals. There must be one."""
        return replace(
            earlier,
            merchant=self.merchant,
            # A full pool has more accruals than were read.
            owed=earlier.owed if self.full else sum(a.net for a in self.accruals),
            first_accepted_at=min(accrual.accepted_at for accrual in self.accruals),
            first_pulled_at=min(accrual.pulled_at for accrual in self.accruals),
        )


class PoolRoute(Struct, frozen=True, kw_only=True):
    tariff: Tariff
    seller_domain: int
    # The most that one payout may carry.
    limit: int
    # The fee for opening the wallet's token account, which the tariff leaves out.
    rent: int = 0
    # What a gateway knows of one wallet: that it has no token account, and that a rent is due.
    lacks_account: bool = False
    is_rent_due: bool = False

    @property
    def quoted_rent(self) -> int:
        return self.rent if self.is_rent_due else 0

    @property
    def quoted_tariff(self) -> Tariff:
        return replace(self.tariff, payout_fee=self.tariff.payout_fee + self.quoted_rent)


class Batch(Struct, frozen=True):
    payout: Payout
    members: Sequence[Accrual]
    # Each member's part of the payout's fee.
    fee_shares: Sequence[int]


def is_due(summary: PoolSummary, now: datetime, tariff: Tariff | None = None) -> bool:
    """Without a tariff, a policy's `max_fee_bps` makes nothing due."""
    policy, asked_at = summary.merchant.policy, summary.merchant.pay_now_at
    if policy is None or rescale(summary.owed, summary.decimals, 6) >= policy.due_at(tariff):
        return True
    if now - summary.first_pulled_at >= timedelta(seconds=policy.max_age_seconds):
        return True
    if summary.released_until and summary.first_pulled_at <= summary.released_until:
        return True
    if asked_at is None or summary.first_accepted_at > asked_at:
        return False
    # Stragglers that outlast the wait go together in one more payout, when the last is final.
    return not summary.stragglers or summary.first_pulled_at <= asked_at + STRAGGLER_WAIT <= now


def waits_for_more(
    summary: PoolSummary, tariff: Tariff, now: datetime, subsidy_after: timedelta
) -> bool:
    """Whether the pool is still too small for its fee, so that its members need not be read."""
    below_fee = summary.merchant.policy is not None and summary.owed < tariff.payout_fee
    return below_fee and now - summary.first_pulled_at < subsidy_after


def takes_dust(merchant: Merchant, accruals: Sequence[Accrual]) -> bool:
    """Whether these accruals form a batch, which takes up the dust of earlier payouts."""
    return merchant.policy is not None or any(a.payout_fee is None for a in accruals)


def plan(pool: Pool, route: PoolRoute, now: datetime, subsidy_after: timedelta) -> list[Batch]:
    """The payouts of a pool that is due. Accruals that are left out wait for more."""
    sequences = count(pool.next_sequence)
    batches: list[Batch] = []
    pooled: list[Accrual] = []
    balance = pool.rents

    def keep(batch: Batch, rents: int) -> None:
        nonlocal balance
        balance = balance.less(rents)
        if route.rent:
            batch = replace(batch, payout=replace(batch.payout, rents=rents))
        batches.append(batch)

    for accrual in pool.accruals:
        # The merchant may have moved, since its quote, to a network that has no rent.
        may_pay_rent = accrual.rent and route.rent
        batch, rents = None, min(_rents_due(balance, [accrual]), 1) if may_pay_rent else 0
        if pool.merchant.policy is None and accrual.payout_fee is not None:
            member = accrual if rents else without_rent(accrual, route.tariff)
            quoted = member.payout_fee or 0
            # No dust is taken up here, so the seller gets the quote to the unit.
            batch = _batch(pool, route, [member], quoted, 0, sequences, now, as_quoted=True)
        if batch is None:
            pooled.append(accrual)
        else:
            keep(batch, rents)

    dust = pool.dust
    for members in _split(pooled, route.limit - dust):
        rents = _rents_due(balance, members) if route.rent else 0
        fee = route.tariff.payout_fee + rents * route.rent
        is_old = now - min(member.pulled_at for member in members) >= subsidy_after
        if not is_old and _would_lose_most(pool.merchant, members, fee):
            continue
        batch = _batch(pool, route, members, fee, dust, sequences, now)
        if batch is None and is_old:
            batch, rents = _batch(pool, route, members, 0, dust, sequences, now), 0
        if batch is not None:
            keep(batch, rents)
            dust = 0
    return batches


def _would_lose_most(merchant: Merchant, members: Sequence[Accrual], fee: int) -> bool:
    if not all(member.is_metered for member in members):
        return False
    least = least_metered(merchant, min(member.accepted_at for member in members), fee)
    return sum(member.net for member in members) < least


def least_metered(merchant: Merchant, first_accepted_at: datetime, fee: int) -> int:
    """What small charges must be worth to be paid, unless a policy or a request makes them due."""
    is_asked_for = merchant.pay_now_at is not None and first_accepted_at <= merchant.pay_now_at
    return 0 if merchant.policy or is_asked_for else 2 * fee


def _rents_due(balance: RentBalance, members: Sequence[Accrual]) -> int:
    return balance.due(member.accepted_at for member in members if member.lacked_account)


def without_rent(quoted: Accrual, tariff: Tariff) -> Accrual:
    """The accrual, for when another payout has paid the rent that it was quoted."""
    if not quoted.rent or quoted.payout_fee is None:
        return quoted
    # Intake stores the rent, and faces the internet. A negative fee would pay out others' money.
    rent = max(min(quoted.rent, quoted.payout_fee), 0)
    bridge_fee = quoted.bridge_fee and quoted.bridge_fee + tariff.bridge_fee(rent)
    return replace(quoted, payout_fee=quoted.payout_fee - rent, bridge_fee=bridge_fee, rent=0)


def top_up(quoted: Accrual, amount: int, tariff: Tariff) -> int:
    """What our own fees add to a quoted burn, while they last, if Circle has raised its minimum."""
    return tariff.top_up(amount, amount - quoted.bridge_fee, (quoted.payout_fee or 0) + quoted.fee)


def _split(accruals: Sequence[Accrual], limit: int) -> Iterator[list[Accrual]]:
    members: list[Accrual] = []
    total = 0
    for accrual in accruals:
        if members and total + accrual.net > limit:
            yield members
            members, total = [], 0
        members.append(accrual)
        total += accrual.net
    if members:
        yield members


def _batch(
    pool: Pool,
    route: PoolRoute,
    members: Sequence[Accrual],
    payout_fee: int,
    dust_in: int,
    sequences: Iterator[int],
    now: datetime,
    *,
    as_quoted: bool = False,
) -> Batch | None:
    """Returns a payout of these members, or None if nothing would reach the seller."""
    tariff = route.tariff
    nets = [member.net for member in members]
    left = sum(nets) + dust_in - payout_fee
    amount = left - tariff.dust(left)
    dust_out, bridge_fee = left - amount, tariff.bridge_fee(amount)
    fast = tariff.bridge_ppm > 0
    if as_quoted and tariff.bridged:
        [member] = members
        bridge_fee, fast = member.bridge_fee, fast and member.bridge_fee > 0
        if bridge_fee < tariff.min_fee(amount):
            extra = top_up(member, amount, tariff)
            amount, payout_fee = amount + extra, payout_fee - extra
            bridge_fee = tariff.min_fee(amount)
    if amount <= max(bridge_fee, 0) or sum(nets) < payout_fee:
        return None
    payout = payout_to(
        pool.merchant,
        pool.network,
        route,
        members,
        next(sequences),
        now,
        amount=amount,
        payout_fee=payout_fee,
        dust_in=dust_in,
        dust_out=dust_out,
        bridge_fee=bridge_fee,
        fast=fast,
    )
    return Batch(payout, members, share(payout_fee, nets))


def payout_to(
    merchant: Merchant,
    network: str,
    route: PoolRoute,
    members: Sequence[Accrual],
    sequence: int,
    now: datetime,
    *,
    amount: int,
    payout_fee: int = 0,
    dust_in: int = 0,
    dust_out: int = 0,
    from_reserve: int = 0,
    bridge_fee: int = 0,
    fast: bool = False,
) -> Payout:
    tariff = route.tariff
    withheld = sum(member.withheld for member in members)
    content = (merchant.network, merchant.wallet, amount, *(m.settlement_id for m in members))
    only = members[0] if len(members) == 1 else None
    return Payout(
        id=payout_id(merchant.id, network, sequence, *content),
        version=RESERVE_VERSION if withheld or from_reserve else PLAIN_VERSION,
        merchant_id=merchant.id,
        network=network,
        decimals=tariff.decimals,
        sequence=sequence,
        wallet=merchant.wallet,
        seller_network=merchant.network,
        seller_decimals=tariff.seller_decimals,
        seller_domain=route.seller_domain,
        target=merchant.target if tariff.bridged else None,
        members=len(members),
        settlement_id=only.settlement_id if only else None,
        protocol=only.protocol if only else None,
        traceparent=only.traceparent if only else "",
        gross=sum(member.amount for member in members),
        member_fees=sum(member.fee for member in members),
        payout_fee=payout_fee,
        dust_in=dust_in,
        dust_out=dust_out,
        withheld=withheld,
        from_reserve=from_reserve,
        amount=amount,
        bridge_fee=bridge_fee,
        fast=fast,
        created_at=now,
    )
