"""What the holds keep, and what a hold or a denial would do, for whoever must decide."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from tollway.config.settings import Settings
from tollway.operations.errors import ApiError
from tollway.operations.hold_views import HoldView, LateView, late_views
from tollway.operations.holds import Holds, ListedHold, is_for_leak, late_for_many, sagas_to_stop
from tollway.store import held, held_money, holds, outgoing
from tollway.store.database import Database
from tollway.store.held import HoldRules
from tollway.store.held_money import Kept
from tollway.store.holds import Cause, Hold, Kind
from tollway.store.slices import Slice


class KeepingHold(NamedTuple):
    hold: ListedHold
    kept: Kept
    # Only `tollway leak resume` ends it.
    is_for_leak: bool


class HoldPreview(Struct, frozen=True, kw_only=True):
    """A subject as it stands, before it is held or released."""

    kind: Kind
    subject: str
    own: Mapping[Cause, Hold]
    is_for_leak: bool
    # Holds on something else that stop its money too.
    others: list[HoldView]
    kept: Kept
    too_late: list[LateView]
    # Why a hold would be refused.
    refusal: str | None


class HoldReview:
    """Raises `ApiError`."""

    def __init__(self, settings: Settings, database: Database, holds: Holds) -> None:
        self._rules = HoldRules.of(settings)
        self._database = database
        self._holds = holds

    async def page(self, offset: int, limit: int) -> Slice[KeepingHold]:
        """Lists and counts the same holds as `Holds.standing`."""
        denials = await held.denials_in_force(self._database, self._rules)
        found = await holds.page(self._database, [d.subject for d in denials], offset, limit)
        money = await self.kept({hold.subject: hold.kind for hold in found.items})
        items = [
            KeepingHold(listed, money[hold.subject], is_for_leak(hold))
            for hold, listed in zip(found.items, await self._holds.listed(found.items), strict=True)
        ]
        return Slice(items, found.offset, found.total)

    async def kept(self, subjects: Mapping[str, Kind]) -> dict[str, Kept]:
        return await held_money.kept_by(self._database, subjects, self._rules)

    async def preview(self, name: str) -> HoldPreview:
        kind, subject = await self._holds.subject(self._holds.kind_of(name), name)
        late, refusal = [], None
        if kind in (Kind.MERCHANT, Kind.NETWORK):
            late = await late_for_many(self._database, subject)
        else:
            try:
                async with self._database.transaction() as connection:
                    ids = await sagas_to_stop(connection, subject)
                late = await outgoing.under_way(self._database, ids)
            except ApiError as error:
                refusal = error.problem.message
        own = await holds.of_subject(self._database, subject)
        now = await self._holds.held_now(kind, subject)
        everything = [now, *(now.others or ())] if now else []
        return HoldPreview(
            kind=kind,
            subject=subject,
            own={hold.cause: hold for hold in own},
            is_for_leak=any(map(is_for_leak, own)),
            others=[hold for hold in everything if hold.subject != subject],
            kept=(await self.kept({subject: kind}))[subject],
            too_late=late_views(late) or [],
            refusal=refusal,
        )
