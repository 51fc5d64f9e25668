"""Makes a month's report. The first one that is made after the month's end closes it."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Final, NamedTuple

from msgspec.structs import replace

from tollway.chains.network import Network
from tollway.operations import journal
from tollway.operations.audit.report import DifferenceKind
from tollway.operations.audit.report import Report as AuditReport
from tollway.operations.errors import bad_request
from tollway.operations.reports.months import Month
from tollway.operations.reports.sheet import Sheet, total_of
from tollway.operations.reports.views import MerchantReport, NetworkReport, Report
from tollway.store import closed_months, periods, statements, treasuries
from tollway.store.closed_months import MERCHANTS_PER_PAGE
from tollway.store.database import Connection, Database, DatabaseAway, server_time
from tollway.store.merchants import names as merchant_names
from tollway.store.periods import Crossing

# For prices and the audit to catch up, and for clocks that differ.
CLOSE_AFTER: Final = timedelta(hours=1)
# Nearly every movement is copied and booked within this time of each other.
USUAL_LAG: Final = timedelta(hours=1)


class PagedReport(NamedTuple):
    # Without its merchants.
    summary: Report
    merchants: Callable[[], AsyncIterator[Sequence[MerchantReport]]]


class LastAudit(NamedTuple):
    began: datetime
    report: AuditReport

    def has_read_chains_since(self, time: datetime) -> bool:
        kinds = {difference.kind for difference in self.report.differences}
        return self.began >= time and DifferenceKind.CHAIN_UNREADABLE not in kinds


async def report(
    database: Database, networks: Mapping[str, Network], month: Month, sender: str | None = None
) -> PagedReport:
    """Each month opens where the one before closed, so this closes the earlier ones too.

    Each that it closes is journaled under `sender`, if there is one.
    """
    now = await server_time(database)
    last = await _closed(database, month)
    if last and last.summary.since == month.since:
        return last
    if month.since > now:
        raise bad_request(f"month: {month} has not begun")
    audit = await closed_months.last_audit(database, AuditReport)
    now = await statements.horizon(database, periods.TABLES)
    maker = _Maker(database, networks, now, LastAudit(*audit) if audit else None)
    first = Month.of(last.summary.until if last else await periods.beginning(database) or now)
    if month < first:
        # Not stored: a month before the books began is empty for good.
        empty = await maker.draft(month, None)
        return empty if empty.summary.why_open else _with(empty, status="closed")
    while True:
        last = await maker.draft(first, last)
        if not last.summary.why_open:
            last = await _close(database, _with(last, status="closed", closed_at=now), sender)
        if first == month:
            return last
        first = first.next


def why_open(
    month: Month, now: datetime, before: Report | None, audit: LastAudit | None, *, ties: bool
) -> str | None:
    """A month that does not tie closes all the same, once waiting would not mend that."""
    closes_at = month.until + CLOSE_AFTER
    if now < month.until:
        return "the month is not over"
    if now < closes_at:
        return f"it can close from {closes_at:%F %R} UTC"
    if audit and any(difference.in_ledger for difference in audit.report.differences):
        return "the last audit found the ledger damaged: mend it, and run `tollway audit`"
    if not ties and not (audit and audit.has_read_chains_since(closes_at)):
        return "it does not tie, and no audit has read every chain since: run `tollway audit`"
    if before and before.why_open:
        return f"{before.month} is still open"
    return None


class _Maker:
    """Adds up months as the books stood at `now`."""

    def __init__(
        self,
        database: Database,
        networks: Mapping[str, Network],
        now: datetime,
        audit: LastAudit | None,
    ) -> None:
        self._database = database
        self._networks = networks
        self._now = now
        self._audit = audit
        self._all_crossings: Counter[Crossing] | None = None

    async def draft(self, month: Month, before: PagedReport | None) -> PagedReport:
        until = min(month.until, self._now)
        sheet = await self._sheet(month.since, until, before)
        ids, pages = sheet.merchant_ids, list[list[MerchantReport]]()
        for start in range(0, len(ids), MERCHANTS_PER_PAGE):
            page = ids[start : start + MERCHANTS_PER_PAGE]
            names = await merchant_names(self._database, page)
            pages.append([sheet.take_merchant(id, names.get(id, "")) for id in page])
        networks = await self._tied(sheet, month, until)
        ties = all(network.tie.holds for network in networks)
        summary = Report(
            month=str(month),
            status="open",
            why_open=why_open(
                month, self._now, before.summary if before else None, self._audit, ties=ties
            ),
            since=month.since,
            until=until,
            ties=ties if until == month.until else None,
            earnings=total_of(network.total.earnings for network in networks),
            networks=networks,
            merchants=[],
        )

        async def merchants() -> AsyncIterator[list[MerchantReport]]:
            for page in pages:
                yield page

        return PagedReport(summary, merchants)

    async def _sheet(self, since: datetime, until: datetime, before: PagedReport | None) -> Sheet:
        sheet = Sheet(self._networks, before.summary.networks if before else [])
        if before:
            async for page in before.merchants():
                for merchant in page:
                    sheet.carry(merchant)
        async for flow in periods.flows(self._database, since, until):
            sheet.book(flow)
        async for gas in periods.gas(self._database, since, until):
            sheet.spend(gas)
        return sheet

    async def _tied(self, sheet: Sheet, month: Month, until: datetime) -> list[NetworkReport]:
        """Looks for timing differences near the month's end, and failing that in all history."""
        database = self._database
        moved = await periods.moved(database, month.since, until)
        tied = partial(sheet.networks, until, await treasuries.load_all(database), moved)
        if until < month.until:
            return tied({})
        if self._all_crossings is None:
            near = tied(await periods.crossings(database, until - USUAL_LAG, until + USUAL_LAG))
            if self._now < until + CLOSE_AFTER or all(each.tie.difference == "0" for each in near):
                return near
            self._all_crossings = await periods.crossings(database, statements.BEGINNING, self._now)
        return tied(self._all_crossings)


async def _closed(database: Database, month: Month) -> PagedReport | None:
    """Returns the month if it has closed, or else the last one before it that has."""
    if (summary := await closed_months.latest(database, Report, month.until)) is None:
        return None
    return PagedReport(
        summary, partial(closed_months.merchants, database, MerchantReport, summary.until)
    )


async def _close(database: Database, draft: PagedReport, sender: str | None) -> PagedReport:
    """Returns what is stored, which is another caller's report if that one was first."""
    summary = draft.summary

    async def note(connection: Connection) -> None:
        if sender and (at := summary.closed_at):
            after = {"status": summary.status, "ties": summary.ties}
            await journal.record(connection, summary.month, "month_closed", sender, at, after=after)

    await closed_months.close(database, summary.until, summary, draft.merchants(), note)
    stored = await _closed(database, Month(summary.since))
    if stored is None or stored.summary.since != summary.since:
        raise DatabaseAway(f"the database has lost the report of {summary.month}")
    return stored


def _with(report: PagedReport, **changes: object) -> PagedReport:
    return report._replace(summary=replace(report.summary, **changes))
