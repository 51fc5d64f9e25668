"""What an operator does with settlements, for the admin API and the command line alike."""

from collections import Counter
from functools import partial
from typing import Final

from msgspec.structs import replace

from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.operations import views
from tollway.operations.errors import ApiError, not_found
from tollway.operations.filters import Criteria, Query, filter_of
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_settlement, several_settlements
from tollway.operations.paging import Extent, cursor_after, cursor_at, extent_of, split_page
from tollway.operations.views import SettlementView, settlement_view
from tollway.saga.records import is_payout_id
from tollway.saga.signals import SignalKind
from tollway.saga.table import RESUMABLE, TRAITS, Status
from tollway.store import search, signals, totals
from tollway.store.database import Database
from tollway.store.search import Filter, SettlementWithPayout

# A bulk retry reads at most this many settlements, and says where to go on.
MAX_BULK: Final = 10_000


class BulkRetry(Query):
    dry_run: bool = False


class SettlementPage(Json):
    items: list[SettlementView]
    next_cursor: str | None


class Counts(Json):
    total: int
    by_status: dict[Status, int]
    by_error: dict[str, int]


class Journaled(Json):
    id: str
    signal: str


class Retried(Json):
    dry_run: bool
    settlement_ids: list[str]
    next_cursor: str | None


class Settlements:
    """Finds settlements, and retries, refunds or cancels them. Raises `ApiError`."""

    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self._settings = settings
        self._database = database
        self._clock = clock

    async def find(self, reference: str, owner: str | None = None) -> SettlementWithPayout:
        """Returns the only settlement with this id or pull hash, of all or of the owner's."""
        return await find_settlement(self._database, reference, owner)

    async def locate(self, reference: str) -> SettlementWithPayout:
        """Returns a settlement as `find` does, or by any hash that no other one shares."""
        if reference.strip().isalnum():
            moved = await search.page(self._database, Filter(tx_hash=reference), 2)
            if len(moved) > 1:
                raise several_settlements()
            if moved:
                return moved[0]
        return await self.find(reference)

    async def show(self, reference: str) -> SettlementView:
        found = await self.locate(reference)
        view, id = settlement_view(found), found.settlement.id
        journal = await search.journal(self._database, id)
        view.journal = views.journal_lines(found.settlement, journal)
        view.transactions = views.transaction_lines(await search.transactions(self._database, id))
        return view

    async def page(self, query: Query) -> SettlementPage:
        found, cursor = await self.search(query, query.limit)
        return SettlementPage(items=[settlement_view(one) for one in found], next_cursor=cursor)

    async def counts(self, criteria: Criteria) -> Counts:
        statuses, errors = Counter(dict.fromkeys(Status, 0)), Counter[str]()
        for group in await search.state_totals(self._database, self._filter(criteria)):
            status = TRAITS[group.state].status
            statuses[status] += group.count
            if status is Status.FAILED:
                errors[group.state.upper()] += group.count
        return Counts(total=statuses.total(), by_status=dict(statuses), by_error=dict(errors))

    async def signal(self, reference: str, kind: SignalKind, sender: str) -> Journaled:
        id = search.canonical_reference(reference)
        if not (is_payout_id(id) and id.isprintable()):
            id = (await self.find(id)).settlement.id
        try:
            refusal = await signals.send(self._database, id, kind, sender, self._clock())
        except signals.UnknownSaga:
            raise not_found("settlement or payout") from None
        if refusal:
            raise ApiError(409, f"{kind}_refused", refusal.reason)
        return Journaled(id=id, signal=kind)

    async def retry_all(self, query: BulkRetry, sender: str) -> Retried:
        """Retries every match that has failed and can resume. A shared payout is retried once."""
        query = replace(query, status=query.status or Status.FAILED)
        found, cursor = await self.search(query, MAX_BULK)
        stuck = [one for one in found if one.active.state in RESUMABLE]
        if not query.dry_run:
            async with self._database.transaction() as connection:
                states, now = {one.active.id: one.active.state for one in stuck}, self._clock()
                await signals.put(connection, sorted(states), SignalKind.RETRY, sender, now, states)
        matched = [one.settlement.id for one in stuck]
        return Retried(dry_run=query.dry_run, settlement_ids=matched, next_cursor=cursor)

    async def search(
        self, query: Query, limit: int, *, may_stop_short: bool = False
    ) -> tuple[list[SettlementWithPayout], str | None]:
        """Returns the matching settlements, and the cursor of the next page.

        With `may_stop_short`, a page of rare matches ends before it is full, and stays quick.
        """
        wanted = self._filter(query)
        end = await search.search_limit(self._database, wanted) if may_stop_short else None
        found = await search.page(self._database, replace(wanted, through=end), limit + 1)
        page, cursor = split_page(found, limit, lambda last: cursor_after(last.settlement))
        return page, cursor or (cursor_at(*end) if end else None)

    async def extent(self, query: Query) -> Extent:
        return await extent_of(partial(totals.of_settlements, self._database), self._filter(query))

    def _filter(self, criteria: Criteria) -> Filter:
        return filter_of(criteria, self._settings.networks, self._clock())
