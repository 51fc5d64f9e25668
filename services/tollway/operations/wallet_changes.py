"""A change of wallet or network: made at once, or after a wait and a second admin's approval."""

import asyncio
import hashlib
import logging
import secrets
from datetime import datetime, timedelta
from typing import Annotated, Final, NamedTuple

from msgspec import Meta
from msgspec.structs import replace

from tollway.chains.ports import Refusal
from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.loops import log_failure
from tollway.operations import journal, wallet_notices
from tollway.operations.errors import ApiError, not_found
from tollway.operations.json_body import Json
from tollway.operations.networks import Chains
from tollway.operations.paging import MAX_PAGE, split_page
from tollway.operations.wallet_notices import Notice
from tollway.saga.merchants import Merchant
from tollway.saga.signals import SignalKind
from tollway.store import merchants, signals, treasuries, wallet_changes
from tollway.store.database import Connection, Database
from tollway.store.wallet_changes import WalletChange

log = logging.getLogger(__name__)

TOKENS_NEEDED: Final = 2
POLL_SECONDS: Final = 1
# How soon a wallet that could not be paid, or a change whose replica died, is checked again.
CHECK_AGAIN_AFTER: Final = timedelta(seconds=15)
MAX_AT_ONCE: Final = 50
# The sender of a cancellation that no one asked for. No token's name has a space.
FINAL_CHECK: Final = "the final check"


class Admin(NamedTuple):
    name: str
    # None on the command line, where anyone can take any name.
    token: str | None = None


class CancelToken(Json):
    cancel_token: Annotated[str, Meta(pattern=r"^\s*[\w-]{1,100}\s*$")]


class PendingChange(Json, kw_only=True):
    change_id: str
    merchant_id: str
    wallet: str
    network: str
    old_wallet: str
    old_network: str
    requested_at: datetime
    # It applies no sooner, and only once it needs no more approvals.
    due_at: datetime
    approvals_needed: int
    # Why it still waits although it is due.
    problem: str | None = None
    # Only admins see these.
    requested_by: str | None = None
    approved_by: tuple[str, ...] = ()


class PendingPage(Json):
    items: list[PendingChange]
    next_cursor: str | None


class Cancelled(Json):
    change_id: str
    cancelled: bool


class WalletChanges:
    """Opens, approves, cancels and applies changes of wallet. Raises `ApiError`."""

    def __init__(
        self, settings: Settings, database: Database, chains: Chains, clock: Clock
    ) -> None:
        self._settings = settings
        self._database = database
        self._chains = chains
        self._clock = clock

    async def request(
        self, connection: Connection, merchant: Merchant, network: str, wallet: str, admin: Admin
    ) -> None:
        """Opens a change of a merchant that the caller has locked. A repeat changes nothing."""
        if pending := await wallet_changes.of_merchant(connection, merchant.id):
            if (pending.network, pending.wallet) == (network, wallet):
                return
            message = f"{pending.id} is pending, to {pending.wallet}: cancel it first"
            raise ApiError(409, "wallet_change_pending", message)
        rules, now, id = self._settings.changes, self._clock(), f"wch_{secrets.token_hex(12)}"
        needs_tokens = rules.wallet_needs_approval
        hashes = (await _hash(admin.token, id),) if admin.token and needs_tokens else ()
        change = WalletChange(
            id=id,
            merchant_id=merchant.id,
            old_wallet=merchant.wallet,
            old_network=merchant.network,
            wallet=wallet,
            network=network,
            requested_by=admin.name,
            requested_at=now,
            due_at=now + timedelta(seconds=rules.wallet_delay_seconds),
            approvals_needed=TOKENS_NEEDED - len(hashes) if needs_tokens else 0,
            token_hashes=hashes,
            cancel_token=f"twc_{secrets.token_urlsafe(32)}",
            check_at=now,
        )
        await wallet_changes.save(connection, change)
        await self._journal(connection, "requested", admin.name, change, None, view_of(change))
        await wallet_notices.send(connection, Notice.REQUESTED, change, now)

    async def get(self, id: str) -> WalletChange:
        if (change := await wallet_changes.get(self._database, id.strip().lower())) is None:
            raise _not_pending()
        return change

    async def approve(self, id: str, name: str, token: str) -> PendingChange:
        id = id.strip().lower()
        hashed = await _hash(token, id)
        async with self._database.transaction() as connection:
            if (old := await wallet_changes.get(connection, id, lock=True)) is None:
                raise _not_pending()
            await wallet_changes.save(connection, new := approved(old, name, hashed))
            await self._journal(connection, "approved", name, new, view_of(old), view_of(new))
        return view_of(new)

    async def cancel(self, id: str, sender: str, *, merchant_id: str | None = None) -> Cancelled:
        """With `merchant_id`, another merchant's change is not found."""
        async with self._database.transaction() as connection:
            change = await wallet_changes.get(connection, id.strip().lower())
            if not (
                change
                and merchant_id in (None, change.merchant_id)
                and await self._cancel(connection, change.id, sender)
            ):
                raise _not_pending()
        return Cancelled(change_id=change.id, cancelled=True)

    async def cancel_with_token(self, token: str) -> Cancelled:
        if (change := await wallet_changes.with_cancel_token(self._database, token)) is None:
            raise _not_pending()
        return await self.cancel(change.id, change.merchant_id)

    async def page(self, cursor: str = "") -> PendingPage:
        found = await wallet_changes.page(self._database, cursor, MAX_PAGE + 1)
        items, next_cursor = split_page(found, MAX_PAGE, lambda last: last.id)
        return PendingPage(items=list(map(view_of, items)), next_cursor=next_cursor)

    async def move(self, connection: Connection, merchant: Merchant, sender: str) -> None:
        """Saves a locked merchant with a new destination, and voids its payouts to the old one."""
        # One can be left from before the settings let wallets change at once.
        if pending := await wallet_changes.of_merchant(connection, merchant.id):
            await self._cancel(connection, pending.id, sender, "the wallet was changed at once")
        await merchants.save(connection, merchant)
        payouts = await merchants.lock_voidable_payouts(connection, merchant.id)
        await signals.put(connection, payouts, SignalKind.VOID, sender, self._clock())

    async def apply_due(self) -> bool:
        """Applies the changes that are approved and due. Returns whether there may be more."""
        now = self._clock()
        due = await wallet_changes.take_due(
            self._database, now, now + CHECK_AGAIN_AFTER, MAX_AT_ONCE
        )
        for change in due:
            try:
                await self._check_and_apply(change)
            except Exception as error:
                log_failure(f"applying {change.id}", error)
        return len(due) == MAX_AT_ONCE

    async def _check_and_apply(self, change: WalletChange) -> None:
        if (bar := await self._bar(change)) and bar.can_heal:
            log.warning("%s of %s waits: %s", change.id, change.merchant_id, bar.detail)
            await wallet_changes.set_problem(self._database, change.id, bar.detail)
            return
        # The lock keeps the coordinator from opening a payout to the old wallet meanwhile.
        async with self._database.transaction() as connection:
            old = await merchants.get(connection, change.merchant_id, lock=True)
            if bar:
                await self._cancel(connection, change.id, FINAL_CHECK, bar.detail)
            elif not old or (old.network, old.wallet) != (change.old_network, change.old_wallet):
                await self._cancel(connection, change.id, FINAL_CHECK, "the wallet has changed")
            elif await wallet_changes.remove(connection, change.id):
                await self._apply(connection, change, old)

    async def _bar(self, change: WalletChange) -> Refusal | None:
        """Returns why the new wallet cannot be paid now. A chain that is away is no answer."""
        if (network := self._settings.networks.get(change.network)) is None:
            return Refusal("unsupported_route", f"{change.network} is not served", can_heal=True)
        if (await treasuries.roster(self._database, network)).find(change.wallet):
            return Refusal("recipient_cannot_receive", "it is one of Tollway's own treasuries")
        room = await self._chains.room((change.network, change.wallet))
        if room is None:
            detail = f"{change.network} has not said whether the wallet can be paid"
            return Refusal("recipient_cannot_receive", detail, can_heal=True)
        return room if isinstance(room, Refusal) else None

    async def _apply(self, connection: Connection, change: WalletChange, old: Merchant) -> None:
        target = self._chains.verifiers[change.network].mint_target(change.wallet)
        new = replace(old, network=change.network, wallet=change.wallet, target=target)
        await self.move(connection, new, change.requested_by)
        before, after = ({"wallet": m.wallet, "network": m.network} for m in (old, new))
        await self._journal(connection, "applied", change.requested_by, change, before, after)
        await wallet_notices.send(connection, Notice.APPLIED, change, self._clock())

    async def _cancel(self, connection: Connection, id: str, sender: str, why: str = "") -> bool:
        if change := await wallet_changes.remove(connection, id):
            await self._journal(connection, "cancelled", sender, change, view_of(change), None, why)
            await wallet_notices.send(connection, Notice.CANCELLED, change, self._clock())
        return change is not None

    async def _journal(
        self,
        connection: Connection,
        step: str,
        sender: str,
        change: WalletChange,
        before: object,
        after: object,
        why: str = "",
    ) -> None:
        subject, event = change.merchant_id, f"wallet_change_{step}"
        detail = f"{change.id}: {why}" if why else change.id
        await journal.record(
            connection, subject, event, sender, self._clock(), detail, before=before, after=after
        )


def approved(change: WalletChange, name: str, token_hash: str) -> WalletChange:
    """Returns the change with one more approval. Name and token must both be new to it."""
    if not change.approvals_needed:
        raise ApiError(409, "no_approval_needed", "this change needs no more approvals")
    names = {each.casefold() for each in (change.requested_by, *change.approved_by)}
    if name.casefold() in names or token_hash in change.token_hashes:
        message = "this admin has already asked for this change or approved it: another one must"
        raise ApiError(403, "same_admin", message)
    return replace(
        change,
        approvals_needed=change.approvals_needed - 1,
        approved_by=(*change.approved_by, name),
        token_hashes=(*change.token_hashes, token_hash),
    )


def view_of(change: WalletChange) -> PendingChange:
    return PendingChange(
        change_id=change.id,
        merchant_id=change.merchant_id,
        wallet=change.wallet,
        network=change.network,
        old_wallet=change.old_wallet,
        old_network=change.old_network,
        requested_at=change.requested_at,
        due_at=change.due_at,
        approvals_needed=change.approvals_needed,
        problem=change.problem or None,
        requested_by=change.requested_by,
        approved_by=change.approved_by,
    )


async def _hash(token: str, change_id: str) -> str:
    """A slow hash, since people choose admin tokens and the seller listener reads this table."""
    secret, salt = token.encode(errors="replace"), change_id.encode(errors="replace")
    return (await asyncio.to_thread(hashlib.scrypt, secret, salt=salt, n=2**14, r=8, p=1)).hex()


def _not_pending() -> ApiError:
    return not_found("pending wallet change; it may have been applied or cancelled")
