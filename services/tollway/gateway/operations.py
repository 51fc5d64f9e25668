"""What an operator does with settlements, for the admin API and the command line alike."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Final

from msgspec import Meta
from msgspec.structs import replace

from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.gateway.http import ApiError, Json, bad_request, not_found
from tollway.gateway.views import SettlementView, settlement_view
from tollway.gateway.x402 import named_network
from tollway.saga.records import is_payout_id
from tollway.saga.signals import Kind
from tollway.saga.table import RESUMABLE, Status
from tollway.store import search, signals
from tollway.store.database import Database
from tollway.store.search import Filter, Found

MAX_PAGE: Final = 1000
# A bulk retry reads at most this many settlements, and says where to go on.
MAX_BULK: Final = 10_000
PROTOCOLS: Final = ("x402", "mpp")
_UNITS: Final = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_EPOCH: Final = datetime.fromtimestamp(0, UTC)
_MICROSECOND: Final = timedelta(microseconds=1)


class Query(Json, forbid_unknown_fields=True):
    """A misspelt filter is refused, since ignoring it would match more than was meant."""

    status: str | None = None
    buyer_network: str | None = None
    seller_network: str | None = None
    protocol: str | None = None
    merchant_id: str | None = None
    unclaimed: bool | None = None
    # An RFC 3339 time, or an age such as 90s, 15m, 1h or 7d.
    since: str | None = None
    until: str | None = None
    cursor: str | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 100


class BulkRetry(Query):
    dry_run: bool = False


class SettlementPage(Json):
    items: list[SettlementView]
    next_cursor: str | None


class Journaled(Json):
    id: str
    signal: str


class Retried(Json):
    dry_run: bool
    settlement_ids: list[str]
    next_cursor: str | None


class Operations:
    """Raises `ApiError`."""

    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self._settings = settings
        self._database = database
        self._clock = clock

    async def find(self, reference: str) -> Found:
        if (found := await search.by_reference(self._database, reference)) is None:
            raise not_found("settlement")
        return found

    async def show(self, reference: str) -> SettlementView:
        found = await self.find(reference)
        return settlement_view(found, await search.journal(self._database, found.settlement.id))

    async def page(self, query: Query) -> SettlementPage:
        found, cursor = await self._search(query, query.limit)
        return SettlementPage(items=[settlement_view(one) for one in found], next_cursor=cursor)

    async def signal(self, reference: str, kind: Kind, sender: str) -> Journaled:
        id = search.canonical_reference(reference)
        if not is_payout_id(id):
            id = (await self.find(id)).settlement.id
        try:
            refusal = await signals.send(self._database, id, kind, sender, self._clock())
        except signals.UnknownSaga:
            raise not_found("settlement or payout") from None
        if refusal:
            raise ApiError(409, f"{kind}_refused", refusal.reason)
        return Journaled(id=id, signal=kind)

    async def retry_all(self, query: BulkRetry, sender: str) -> Retried:
        """Every match that has failed and can be resumed. A shared payout is retried once."""
        query = replace(query, status=query.status or Status.FAILED)
        found, cursor = await self._search(query, MAX_BULK)
        stuck = [one for one in found if one.active.state in RESUMABLE]
        if not query.dry_run:
            async with self._database.transaction() as connection:
                ids = sorted({one.active.id for one in stuck})
                await signals.put(connection, ids, Kind.RETRY, sender, self._clock())
        matched = [one.settlement.id for one in stuck]
        return Retried(dry_run=query.dry_run, settlement_ids=matched, next_cursor=cursor)

    async def _search(self, query: Query, limit: int) -> tuple[list[Found], str | None]:
        found = await search.page(self._database, self._filter(query), limit + 1)
        if len(found) <= limit:
            return found, None
        last = found[limit - 1].settlement
        return found[:limit], f"{(last.created_at - _EPOCH) // _MICROSECOND}.{last.id}"

    def _filter(self, query: Query) -> Filter:
        status = _choice("status", query.status, tuple(Status))
        now = self._clock()
        return Filter(
            status=Status(status) if status else None,
            buyer_network=self._network("buyerNetwork", query.buyer_network),
            seller_network=self._network("sellerNetwork", query.seller_network),
            protocol=_choice("protocol", query.protocol, PROTOCOLS),
            merchant_id=_merchant_id(query.merchant_id),
            unclaimed=query.unclaimed,
            since=moment("since", query.since, now),
            until=moment("until", query.until, now),
            before=_position(query.cursor),
        )

    def _network(self, field: str, name: str | None) -> str | None:
        if name is None:
            return None
        if (network := named_network(name, self._settings.networks)) is None:
            raise bad_request(f"{field}: expected one of {', '.join(self._settings.networks)}")
        return network.id


def moment(field: str, text: str | None, now: datetime) -> datetime | None:
    """A time without a zone is UTC."""
    if text is None:
        return None
    try:
        if age := re.fullmatch(r"(\d{1,9}) ?([smhd])", text.strip().lower()):
            return now - timedelta(**{_UNITS[age[2]]: int(age[1])})
        # A plus in a URL arrives as a space.
        time = datetime.fromisoformat(
            re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text.strip().upper())
        )
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise bad_request(f"{field}: expected an RFC 3339 time, or an age such as 1h") from None


def _choice(field: str, text: str | None, choices: tuple[str, ...]) -> str | None:
    if text is not None and text.strip().lower() not in choices:
        raise bad_request(f"{field}: expected one of {', '.join(choices)}")
    return text and text.strip().lower()


def _merchant_id(text: str | None) -> str | None:
    if text is not None and not text.isprintable():
        raise bad_request("merchantId: expected a merchant's id")
    return text and text.strip().lower()


def _position(cursor: str | None) -> tuple[datetime, str] | None:
    if cursor is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,17})\.(stl_[0-9a-f]+)", cursor)):
        raise bad_request("cursor: expected the nextCursor of an earlier page")
    return _EPOCH + int(match[1]) * _MICROSECOND, match[2]
