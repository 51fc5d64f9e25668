"""Lists unattributed deposits, and disposes of each once: to a wallet, a merchant or the operator.

The booking lock orders the disposals of one deposit. Against a payment that claims its event at
the same moment, the unique key of `proofs` decides.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from enum import StrEnum, auto
from typing import Final

from msgspec.structs import replace

from tollway.chains.network import Network
from tollway.chains.ports import (
    MAX_STRANGERS_PULL_SECONDS,
    Origin,
    Refusal,
    Treasury,
    Unavailable,
    Verifier,
)
from tollway.clock import Clock
from tollway.config.pricing import route_of
from tollway.config.settings import Settings
from tollway.messages.calls import Payment, Transfer
from tollway.operations import journal
from tollway.operations.errors import ApiError, bad_request
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_merchant
from tollway.operations.paging import Limit, split_page
from tollway.operations.treasury.destinations import why_unlisted
from tollway.operations.treasury.transfers import transfer_for
from tollway.saga.merchants import Merchant
from tollway.saga.postings import BookedAs
from tollway.saga.records import ASSIGNED_DEPOSIT, Payout, Purpose, Settlement, settlement_id
from tollway.saga.table import State
from tollway.store import burn_terms, deposits, movements, sagas, treasuries
from tollway.store.database import Connection, Database, Queryable
from tollway.store.deposits import Deposit
from tollway.store.rosters import Roster, Standing, listed_as

# The gateway takes a stranger's pull while it is recent. The rest allows for a node that lags.
CLAIM_WINDOW: Final = timedelta(seconds=MAX_STRANGERS_PULL_SECONDS * 1.5)


class DepositStatus(StrEnum):
    OPEN = auto()
    # The deposits as a whole have paid for outflows, and what is left of them cannot cover it.
    SPENT = auto()
    RETURNING = auto()
    RETURNED = auto()
    ASSIGNED = auto()
    KEPT = auto()
    # It turned out to be a payment's pull.
    ATTRIBUTED = auto()


class DepositView(Json, kw_only=True):
    deposit_id: str
    status: DepositStatus
    network: str
    amount: str
    sender: str
    tx_hash: str
    seen_at: datetime
    payout_id: str | None = None
    settlement_id: str | None = None


class Paging(Json):
    cursor: str | None = None
    limit: Limit = 100


class DepositPage(Json):
    items: list[DepositView]
    next_cursor: str | None


def status_of(deposit: Deposit, unattributed: int) -> DepositStatus:
    if deposit.payout_id:
        return DepositStatus.RETURNED if deposit.is_returned else DepositStatus.RETURNING
    if deposit.protocol == ASSIGNED_DEPOSIT:
        return DepositStatus.ASSIGNED
    if deposit.settlement_id or deposit.booked_as is BookedAs.ATTRIBUTED:
        return DepositStatus.ATTRIBUTED
    if deposit.booked_as is BookedAs.KEPT:
        return DepositStatus.KEPT
    return DepositStatus.OPEN if deposit.amount <= unattributed else DepositStatus.SPENT


def why_not_in_hand(roster: Roster, deposit: Deposit, *, pays_out: bool, force: bool) -> str | None:
    """Why the current treasury, which pays for every disposal, may lack this deposit's money."""
    row = roster.find(deposit.treasury)
    if row and row.standing is Standing.STANDBY:
        return f"it is in {row.address}, which is on standby: wait until that has taken over"
    if force or row is None:
        return None
    if listed_as(roster.network, deposit.counterparty):
        return (
            f"it came from the treasury {deposit.counterparty}: use `tollway treasury account "
            "--move`, or --force if its outflow is booked already"
        )
    if pays_out and (row.standing is Standing.LEAKED or (row.is_given_up and row.balance)):
        return (
            f"it went to {row.address}, which is leaked or given up, and so may never be "
            "moved: use --force to pay it from the current treasury"
        )
    return None


def why_not_now(roster: Roster) -> str | None:
    """After a restore, an earlier disposal of a deposit may yet turn up on the chain."""
    if not (roster.halts or roster.is_checking):
        return None
    return f"the treasury on {roster.network.id} is {'halted' if roster.halts else 'checking'}"


def why_maybe_paid(deposit: Deposit) -> str | None:
    return deposit.charged_in and (
        f"{deposit.charged_in} was charged to unattributed deposits after this one came, and "
        "may have paid it out: use --force if it did not"
    )


def why_maybe_pull(settlement_id: str) -> str:
    return f"it may be the pull of {settlement_id}: wait until that has another, or fails"


async def page_of(
    source: Queryable, networks: list[str], paging: Paging, *, only_open: bool
) -> DepositPage:
    cursor, limit = paging.cursor, paging.limit
    after = await find(source, networks, cursor) if cursor else None
    found = await deposits.page(source, networks, after, limit + 1, only_open=only_open)
    shown, next_cursor = split_page(found, limit, lambda last: last.event_id)
    return DepositPage(items=await views_of(source, shown), next_cursor=next_cursor)


async def find(source: Queryable, networks: list[str], reference: str) -> Deposit:
    """Returns the deposit with this id, or the only one in the transaction with this hash."""
    found = await deposits.find(source, networks, reference.strip())
    if not found:
        message = f"{reference} is no final, unattributed deposit: see `tollway deposits list`"
        raise ApiError(404, "not_found", message)
    if len(found) > 1:
        ids = ", ".join(deposit.event_id for deposit in found)
        raise bad_request(f"that transaction made several deposits: name one of {ids}")
    return found[0]


async def take(connection: Connection, deposit: Deposit, owner: str | None, *, force: bool) -> None:
    """Reserves an open deposit under the booking lock, for the settlement `owner` if any."""
    deposit = await find(connection, [deposit.network], deposit.event_id)
    await _require_open(connection, deposit)
    if not force and (why := why_maybe_paid(deposit)):
        raise _refused(why)
    if claimant := await deposits.claimant(connection, deposit):
        raise _refused(why_maybe_pull(claimant))
    if not await deposits.reserve(connection, deposit, owner):
        raise _refused("it has just turned out to be a payment's pull")


async def open_return(
    connection: Connection, network: Network, deposit: Deposit, wallet: str, now: datetime
) -> Payout:
    cause = f"{deposit.event_id}/{await deposits.count_returns(connection, deposit)}"
    call = Transfer(recipient=wallet, amount=deposit.amount)
    transfer = transfer_for(Purpose.RETURN, network, call, now, cause=cause)
    payout = replace(transfer, deposit=deposit.event_id)
    await sagas.insert(connection, Payout, [payout])
    return payout


class Disposal:
    """Disposes of one deposit. Each method raises `ApiError`, having changed nothing."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        deposit: Deposit,
        treasury: Treasury,
        sender: str,
        clock: Clock,
        *,
        force: bool,
    ) -> None:
        self._settings = settings
        self._database = database
        self._deposit = deposit
        self._network: Network = settings.networks[deposit.network]
        self._treasury = treasury
        self._sender = sender
        self._clock = clock
        self._force = force

    async def send_back(self, verifier: Verifier, to: str | None) -> DepositView:
        """Opens a payout of the deposit to the wallet `to`, or else to its sender."""
        deposit, origin = self._deposit, await self._require_unowned()
        wallet = await self._recipient(verifier, origin, to)
        async with self._taking() as connection:
            payout = await open_return(connection, self._network, deposit, wallet, self._clock())
            await self._journal(connection, payout.id, DepositStatus.RETURNED, wallet)
        return await self._view()

    async def assign(self, merchant_id: str) -> DepositView:
        """Makes the deposit a payment to the merchant, which is then paid out like any other."""
        deposit, network = self._deposit, self._network
        await self._require_unowned()
        merchant = await find_merchant(self._database, merchant_id)
        if merchant.network not in self._settings.networks:
            raise _refused(f"the merchant's network, {merchant.network}, is not configured")
        terms = (await burn_terms.load(self._database)).get(network.id)
        route = route_of(self._settings, network.id, merchant.network, {}, terms)
        if not route.tariff.grain <= deposit.amount <= route.limit:
            raise _refused(
                f"a payout to {merchant.network} carries {route.tariff.grain} to {route.limit}"
            )
        settlement = _assignment(network, deposit, merchant, self._clock())
        async with self._taking(settlement.id) as connection:
            await deposits.credit(connection, network, deposit, settlement)
            await self._journal(connection, settlement.id, DepositStatus.ASSIGNED, merchant.id)
        return await self._view()

    async def keep(self) -> DepositView:
        """Adds the deposit to the operator's own funds."""
        await self._require_unowned()
        async with self._taking(pays_out=False) as connection:
            event_id = self._deposit.event_id
            await movements.book_as(connection, self._network, event_id, BookedAs.KEPT)
            await self._journal(connection, self._network.id, DepositStatus.KEPT, "the operator")
        return await self._view()

    async def _require_unowned(self) -> Origin:
        """Where the deposit came from, once no payment can own it."""
        deposit = self._deposit
        # A repeat is told what became of the deposit, whatever else is wrong with it.
        await _require_open(self._database, deposit)
        if (origin := await self._treasury.origin(deposit.movement)) is None:
            network, tx_hash = self._network.id, deposit.tx_hash
            raise Unavailable(f"the node of {network} does not show {tx_hash} as final")
        # A seller could be told of success before the puller learns that the event is taken.
        if origin.may_be_payment and self._clock() < (free_at := deposit.seen_at + CLAIM_WINDOW):
            raise _refused(f"a seller may yet present it as a payment: wait until {free_at:%F %T}Z")
        return origin

    async def _recipient(self, verifier: Verifier, origin: Origin, to: str | None) -> str:
        depositor = self._deposit.counterparty
        if to is None and not origin.is_from_wallet:
            raise _refused(
                f"it came from {depositor}, which may be a mint, a contract or a shared account, "
                "and may never pass it on: name a wallet with --to"
            )
        try:
            wallet = verifier.wallet(depositor if to is None else to.strip())
            if await verifier.room(wallet) < self._deposit.amount:
                raise ValueError("the wallet is at its limit")
        except (ValueError, Refusal) as error:
            if to is not None:
                raise bad_request(f"--to: {error}") from None
            raise _refused(f"{depositor} cannot take it back ({error}): use --to") from None
        if unlisted := why_unlisted(self._settings, self._network, wallet):
            raise _refused(unlisted)
        return wallet

    @asynccontextmanager
    async def _taking(
        self, owner: str | None = None, *, pays_out: bool = True
    ) -> AsyncIterator[Connection]:
        deposit = self._deposit
        async with movements.booking(self._database) as connection:
            roster = await treasuries.roster(connection, self._network)
            if why := why_not_now(roster):
                raise _refused(why)
            if why := why_not_in_hand(roster, deposit, pays_out=pays_out, force=self._force):
                raise _refused(why)
            await take(connection, deposit, owner, force=self._force)
            yield connection

    async def _journal(
        self, connection: Connection, subject: str, status: DepositStatus, to: str
    ) -> None:
        deposit = self._deposit
        facts = {"depositId": deposit.event_id, "amount": str(deposit.amount)}
        await journal.record(
            connection,
            subject,
            f"deposit_{status}",
            self._sender,
            self._clock(),
            f"{deposit.amount} from {deposit.counterparty} to {to}",
            before=facts | {"status": DepositStatus.OPEN},
            after=facts | {"status": status, "to": to, "forced": self._force},
        )

    async def _view(self) -> DepositView:
        deposit = await find(self._database, [self._network.id], self._deposit.event_id)
        return (await views_of(self._database, [deposit]))[0]


def _assignment(
    network: Network, deposit: Deposit, merchant: Merchant, now: datetime
) -> Settlement:
    """Returns a payment whose pull is the deposit. It bears no fee but its share of a payout's."""
    payment = Payment(
        network=network.id,
        identity=f"deposit:{deposit.event_id}",
        payer=deposit.counterparty,
        pay_to=deposit.treasury,
        amount=deposit.amount,
        authorization=b"",
    )
    return Settlement(
        id=settlement_id(payment),
        network=network.id,
        decimals=network.decimals,
        created_at=now,
        state=State.ACCRUING,
        merchant_id=merchant.id,
        protocol=ASSIGNED_DEPOSIT,
        seller_network=merchant.network,
        payment=payment,
        amount=deposit.amount,
        # Or it would look like a payment that was never served.
        claim=ASSIGNED_DEPOSIT,
        pay_unclaimed=True,
        pull_tx=deposit.tx_hash,
        pulled_at=now,
    )


async def _require_open(source: Queryable, deposit: Deposit) -> None:
    [view] = await views_of(source, [deposit])
    if view.status is DepositStatus.SPENT:
        raise _refused("outflows that were charged to unattributed deposits have used it up")
    if view.status is not DepositStatus.OPEN:
        saga_id = view.payout_id or view.settlement_id
        raise _refused(f"it is already {view.status}" + (f": see {saga_id}" if saga_id else ""))


async def views_of(source: Queryable, found: Sequence[Deposit]) -> list[DepositView]:
    networks = {deposit.network for deposit in found}
    funds = {network: await movements.unowed_funds(source, network) for network in networks}
    return [
        DepositView(
            deposit_id=deposit.event_id,
            status=status_of(deposit, funds[deposit.network].deposits),
            network=deposit.network,
            amount=str(deposit.amount),
            sender=deposit.counterparty,
            tx_hash=deposit.tx_hash,
            seen_at=deposit.seen_at,
            payout_id=deposit.payout_id,
            settlement_id=deposit.settlement_id,
        )
        for deposit in found
    ]


def _refused(message: str) -> ApiError:
    return ApiError(409, "deposit_refused", message)
