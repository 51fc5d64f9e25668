"""Reports to read at once. Adding a month up is a step of its own, since it can take minutes."""

from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import count
from typing import Final

from msgspec import Struct

from tollway.chains.network import Network
from tollway.operations.errors import ApiError
from tollway.operations.reports import closing
from tollway.operations.reports.closing import CLOSE_AFTER, PagedReport
from tollway.operations.reports.months import Month
from tollway.operations.reports.views import MerchantReport, Report
from tollway.store import closed_months, periods, stored_reports
from tollway.store.closed_months import MERCHANTS_PER_PAGE
from tollway.store.database import Database, server_time

MAX_LISTED_MONTHS: Final = 120


class StoredReport(Struct, frozen=True):
    # Without its merchants.
    summary: Report
    made_at: datetime

    @property
    def month(self) -> Month:
        return Month(self.summary.since)

    @property
    def is_closed(self) -> bool:
        return self.summary.status == "closed"

    def over_networks(self, merchant: MerchantReport, field: str) -> Decimal:
        """Returns the sum of one amount of a merchant's rows, in whole USDC."""
        decimals = {each.network: each.decimals for each in self.summary.networks}
        rows = merchant.networks
        return sum(
            (Decimal(getattr(r, field)).scaleb(-decimals[r.network]) for r in rows), Decimal()
        )


async def months(database: Database, now: datetime) -> dict[Month, StoredReport | None]:
    """Returns each month since the books began, newest first."""
    present = Month.of(now)
    listed = [min(Month.of(await periods.beginning(database) or now), present)]
    while listed[-1] < present:
        listed.append(listed[-1].next)
    listed = listed[-MAX_LISTED_MONTHS:]
    found = await stored_reports.summaries(database, StoredReport, listed[0].since, present.until)
    return dict.fromkeys(reversed(listed)) | {each.month: each for each in found}


async def find(database: Database, month: Month) -> StoredReport | None:
    found = await stored_reports.summaries(database, StoredReport, month.since, month.until)
    return next(iter(found), None)


async def merchants(
    database: Database, report: StoredReport, skipped: int, limit: int
) -> tuple[int, list[MerchantReport]]:
    """Returns how many the report has, and a page of them."""
    draft_of = None if report.is_closed else report.made_at
    until = report.month.until
    page = await stored_reports.merchants(database, MerchantReport, until, draft_of, skipped, limit)
    if page is None:
        raise ApiError(409, "conflict", f"{report.month} has just been added up again; ask again")
    return page


def whole(database: Database, report: StoredReport) -> PagedReport:
    async def pages() -> AsyncIterator[Sequence[MerchantReport]]:
        for skipped in count(step=MERCHANTS_PER_PAGE):
            _, page = await merchants(database, report, skipped, MERCHANTS_PER_PAGE)
            if not page:
                return
            yield page

    return PagedReport(report.summary, pages)


async def closable(database: Database, month: Month, now: datetime) -> list[Month]:
    """Returns the months that `make` closes, if nothing else keeps them open."""
    last = await closed_months.latest(database, Report, month.until)
    first = Month.of(last.until if last else await periods.beginning(database) or now)
    found = []
    while first <= month and first.until + CLOSE_AFTER <= now:
        found.append(first)
        first = first.next
    return found


async def make(
    database: Database, networks: Mapping[str, Network], month: Month, sender: str
) -> Report:
    """Adds a month up. That closes it if it can close, and otherwise leaves a draft."""
    began = await server_time(database)
    made = await closing.report(database, networks, month, sender)
    if made.summary.status == "open":
        await stored_reports.save_draft(
            database, month.until, began, made.summary, made.merchants()
        )
    await stored_reports.drop_closed_drafts(database)
    return made.summary
