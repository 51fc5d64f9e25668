"""Holds: they stop money that has not left its treasury. New payments are still accepted."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Final

from msgspec import Meta
from msgspec.structs import asdict

from tollway.chains.names import choices, id_of, names_of
from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.operations import journal
from tollway.operations.as_shown import require_as_shown
from tollway.operations.errors import ApiError, bad_request, not_found
from tollway.operations.hold_views import (
    Held,
    HoldView,
    LateView,
    held_view,
    hold_view,
    in_words,
    late_views,
)
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_merchant, several_settlements
from tollway.operations.merchants import MerchantView
from tollway.operations.payouts import PayoutView
from tollway.operations.views import SettlementView
from tollway.saga.records import Settlement, is_payout_id, is_refund_id
from tollway.saga.refunds import Refund
from tollway.saga.signals import why_too_late_to_hold
from tollway.store import held, holds, outgoing, payouts, sagas, search, signals, treasuries
from tollway.store.database import Connection, Database, Queryable
from tollway.store.held import HoldRules
from tollway.store.holds import Cause, Hold, Kind
from tollway.store.outgoing import Outgoing

MAX_HOLDS_LISTED: Final = 1000
LEAK_REASON: Final = "a treasury's key has leaked: end this hold with `tollway leak resume`"

# For operators only: sellers and buyers never see it. Tabs and line ends become spaces.
Reason = Annotated[str, Meta(max_length=500, pattern=r"^[^\x00-\x08\x0e-\x1f\x7f]*$")]


class NewHold(Json):
    reason: Reason


class Release(Json):
    reason: Reason = ""
    # Needed where an operator and screening both hold the subject.
    cause: Cause | None = None


class HoldReply(Json, kw_only=True):
    kind: Kind
    subject: str
    message: str
    # What holds it now.
    held: Held | None = None
    too_late: list[LateView] | None = None
    released: HoldView | None = None


class NetworkView(Json):
    network: str
    held: Held | None = None


class ListedHold(HoldView, kw_only=True):
    # The settlement was paid out or refunded by a transaction that was signed before the hold.
    money_has_left: bool = False


class HoldList(Json):
    # The oldest first, and no more than a thousand.
    items: list[ListedHold]
    total: int


async def place(connection: Connection, hold: Hold) -> bool:
    """Stores and journals a hold, and returns whether it is new. The coordinator does the rest.

    Nothing is signed on any network until the caller's transaction ends, so it must end at once,
    and lock no saga after this.
    """
    if is_new := await holds.put(connection, hold):
        await journal.record(
            connection, hold.subject, "held", hold.sender, hold.since, hold.reason, after=hold
        )
    return is_new


def is_for_leak(hold: Hold) -> bool:
    return hold.kind is Kind.NETWORK and hold.reason == LEAK_REASON


class Holds:
    """Places, releases and shows holds. Repeats are safe. Raises `ApiError`."""

    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self._networks = names_of(settings.networks)
        self._rules = HoldRules.of(settings)
        self._database = database
        self._clock = clock

    def kind_of(self, name: str) -> Kind:
        """Returns what a name stands for, where no route says so."""
        if name.strip().lower().startswith("mer_"):
            return Kind.MERCHANT
        is_reference = name.strip().replace("_", "").isalnum() and len(name) > 30
        return Kind.SETTLEMENT if is_reference and not id_of(name, self._networks) else Kind.NETWORK

    async def hold(
        self, kind: Kind, name: str, new: NewHold, sender: str, *, shown: str | None = None
    ) -> HoldReply:
        """A settlement's hold succeeds only if it has stopped the money for certain."""
        if not (reason := " ".join(new.reason.split())):
            raise bad_request("reason: expected some words on why it is held")
        kind, subject = await self.subject(kind, name)
        hold = Hold(
            kind=kind,
            subject=subject,
            cause=Cause.OPERATOR,
            reason=reason,
            sender=sender,
            since=self._clock(),
        )
        is_saga = kind in (Kind.SETTLEMENT, Kind.PAYOUT)
        async with self._database.transaction() as connection:
            is_new, late = await (_hold_saga if is_saga else _hold_many)(connection, hold)
            old = None if is_new else await holds.lock(connection, subject, hold.cause)
            require_as_shown(old, shown)
            repeat = await _repeat(connection, old, hold) if old else ""
            standing = await holds.of_subject(connection, subject)
        message = in_words(late) + await _doubt_after_restore(self._database) + repeat
        if late and is_saga:
            raise ApiError(409, "too_late_if_it_lands", message)
        return HoldReply(
            kind=kind,
            subject=subject,
            message=message,
            held=held_view(subject, standing),
            too_late=late_views(late),
        )

    async def release(
        self, kind: Kind, name: str, release: Release, sender: str, *, shown: str | None = None
    ) -> HoldReply:
        kind, subject = await self.subject(kind, name)
        async with self._database.transaction() as connection:
            removed = await holds.remove(connection, subject, release.cause)
            # Whoever ends a hold of their own may not know that screening has placed one since.
            if len(removed) > 1:
                why = "an operator and screening both hold it: give the cause to release"
                raise ApiError(409, "several_holds", why)
            for hold in removed:
                require_as_shown(hold, shown)
                # That command first holds the payments which a thief could still submit.
                if is_for_leak(hold):
                    raise ApiError(409, "hold_refused", LEAK_REASON)
                now, reason = self._clock(), " ".join(release.reason.split())
                await journal.record(
                    connection, subject, "released", sender, now, reason, before=hold
                )
        still = await self.held_now(kind, subject)
        message = "Released." if removed else "It had no such hold of its own."
        if still:
            message += f" It is still held, by the {still.cause} hold on {still.subject}."
        released = hold_view(removed[0]) if removed else None
        return HoldReply(kind=kind, subject=subject, message=message, held=still, released=released)

    async def standing(self) -> HoldList:
        """Returns the holds, and the entries of the deny list that money is waiting on."""
        database = self._database
        denials = await held.denials_in_force(database, self._rules)
        found = [*await holds.oldest(database, MAX_HOLDS_LISTED), *denials]
        found = sorted(found, key=lambda hold: hold.since)[:MAX_HOLDS_LISTED]
        return HoldList(
            items=await self.listed(found),
            total=sum(tally.count for tally in await holds.tallies(database)) + len(denials),
        )

    async def listed(self, found: Sequence[Hold]) -> list[ListedHold]:
        active = await self._active_ids([hold.subject for hold in found])
        owed = await held.on(self._database, active.values(), self._rules)
        gone = {id for id, active_id in active.items() if active_id not in owed}
        return [ListedHold(**asdict(hold), money_has_left=hold.subject in gone) for hold in found]

    async def of_network(self, name: str) -> NetworkView:
        _, id = await self.subject(Kind.NETWORK, name)
        return NetworkView(id, held_view(id, await holds.of_subject(self._database, id)))

    async def of_sagas(self, active_ids: Mapping[str, str]) -> dict[str, Held]:
        """Returns what holds each saga. `active_ids` maps it to its payout, or else to itself."""
        found = await held.on(self._database, set(active_ids.values()), self._rules)
        late = defaultdict[str, list[Outgoing]](list)
        for each in await outgoing.under_way(self._database, list(found)) if found else ():
            late[each.saga_id].append(each)
        views = {}
        for id, active in active_ids.items():
            # Another member's hold only makes this one move to a new payout.
            own = [
                hold
                for hold in found.get(active, ())
                if hold.kind is not Kind.SETTLEMENT or id in (hold.subject, active)
            ]
            if view := held_view(id, own, late[active]):
                views[id] = view
        return views

    async def mark_settlements(self, views: Sequence[SettlementView]) -> None:
        found = await self.of_sagas(
            {v.settlement_id: v.payout_id or v.settlement_id for v in views}
        )
        for view in views:
            view.held = found.get(view.settlement_id)

    async def mark_payouts(self, views: Sequence[PayoutView]) -> None:
        found = await self.of_sagas({view.payout_id: view.payout_id for view in views})
        for view in views:
            view.held = found.get(view.payout_id)

    async def of_refunds(self, refunds: Sequence[Refund]) -> dict[str, Held]:
        """A refund that is not funded yet waits while its payment, merchant or network is held."""
        found = await self.of_sagas({r.id: r.id for r in refunds if r.funded_at})
        waiting = [r for r in refunds if not (r.funded_at or r.cancelled_at)]
        subjects = {r.id: (r.settlement_id, r.merchant_id, r.network) for r in waiting}
        standing = await holds.of_subjects(self._database, set[str]().union(*subjects.values()))
        for id, names in subjects.items():
            if view := held_view(id, [hold for hold in standing if hold.subject in names]):
                found[id] = view
        return found

    async def mark_merchants(self, views: Sequence[MerchantView]) -> None:
        found = await held.on_merchants(self._database, [v.merchant_id for v in views], self._rules)
        for view in views:
            view.held = held_view(view.merchant_id, found.get(view.merchant_id, ()))

    async def held_now(self, kind: Kind, subject: str) -> Held | None:
        if kind is Kind.MERCHANT:
            found = await held.on_merchants(self._database, [subject], self._rules)
            return held_view(subject, found.get(subject, ()))
        by_saga = await self.of_sagas(await self._active_ids([subject]))
        return by_saga.get(subject) or held_view(
            subject, await holds.of_subject(self._database, subject)
        )

    async def _active_ids(self, ids: Sequence[str]) -> dict[str, str]:
        """Returns, for those ids that are sagas', the id of the saga that moves the money now."""
        return {
            saga.id: (isinstance(saga, Settlement) and saga.paid_by) or saga.id
            for saga in await sagas.load(self._database, ids)
        }

    async def subject(self, kind: Kind, name: str) -> tuple[Kind, str]:
        """Returns the stored spelling of a name. A settlement's route takes a payout's id too."""
        if kind is Kind.MERCHANT:
            return kind, (await find_merchant(self._database, name)).id
        if kind is Kind.NETWORK:
            if id := id_of(name, self._networks):
                return kind, id
            # A hold can outlast its network's settings.
            if ":" in name and name.isprintable() and await holds.of_subject(self._database, name):
                return kind, name
            raise not_found(f"network; expected one of {choices(self._networks)}")
        if (id := search.canonical_reference(name)).isprintable():
            if found := await search.by_reference(self._database, id):
                if found.sharing:
                    raise several_settlements()
                return Kind.SETTLEMENT, found.settlement.id
            if is_payout_id(id) and await payouts.get(self._database, id):
                return Kind.PAYOUT, id
        raise not_found("settlement or payout")


async def _hold_many(connection: Connection, hold: Hold) -> tuple[bool, list[Outgoing]]:
    return await place(connection, hold), await late_for_many(connection, hold.subject)


async def _hold_saga(connection: Connection, hold: Hold) -> tuple[bool, list[Outgoing]]:
    ids = await sagas_to_stop(connection, hold.subject)
    return await place(connection, hold), await outgoing.under_way(connection, ids)


async def late_for_many(source: Queryable, subject: str) -> list[Outgoing]:
    """Returns what is signed and not yet delivered, of a merchant or a network."""
    return [
        each
        for each in await outgoing.under_way(source)
        if subject in (each.merchant_id, each.network, each.destination)
    ]


async def sagas_to_stop(connection: Connection, id: str) -> list[str]:
    """Locks a saga, and returns those that would move its money. Raises if it cannot be held."""
    try:
        target = await signals.lock_target(connection, id)
    except signals.UnknownSaga:
        raise not_found("settlement or payout") from None
    if target.settlement is None and target.active.merchant_id and not is_refund_id(id):
        why = "a merchant's payout can be made anew: hold its settlements, or the merchant"
        raise ApiError(409, "hold_refused", why)
    if late := why_too_late_to_hold(target):
        raise ApiError(409, "too_late", f"Too late, so nothing is held: {late}.")
    # Of a payment that is paid out, only the refunds are left to stop.
    has_left = target.payout is not None and target.payout.departure is not None
    return [*target.open_refunds, *([] if has_left else [(target.payout or target.active).id])]


async def _repeat(connection: Connection, old: Hold, asked: Hold) -> str:
    """Gives a standing hold the new reason, and says so. It keeps its age, and who placed it."""
    if old.reason == asked.reason:
        return " It was held already."
    # Only its reason keeps such a hold from an ordinary release.
    if is_for_leak(old):
        return " It was held already for a leaked key, and keeps that reason."
    await holds.set_reason(connection, asked)
    await journal.record_new_reason(connection, old, asked)
    return f" It was held already. {journal.REASON_REPLACED}"


async def _doubt_after_restore(source: Queryable) -> str:
    unsure = [row for row in (await treasuries.load(source)).values() if row.state != "open"]
    return "".join(
        f" The treasury on {row.network} is {row.state}, so the journal may lack what it has sent."
        for row in unsure
    )
