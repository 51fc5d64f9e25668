"""`tollway settlements`."""

import argparse
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from typing import Final

from msgspec.structs import replace

from tollway.cli import common
from tollway.cli.common import Arguments, CommandError, Commands, add_command, add_group
from tollway.cli.connections import operating, operator
from tollway.cli.explanations import print_explained
from tollway.cli.output import print_json, print_listing, print_record, print_table
from tollway.clock import wall_clock
from tollway.messages.steps import Step
from tollway.operations.explanations.reader import Cases
from tollway.operations.filters import Criteria, Query
from tollway.operations.holds import Holds
from tollway.operations.settlements import BulkRetry, Settlements
from tollway.operations.stages import Stage
from tollway.operations.views import JournalLine, SettlementView
from tollway.saga.signals import SignalKind
from tollway.saga.table import Status

# By the API's name: the flags, and what they take.
FILTERS: Final = {
    "status": (("--status",), ", ".join(Status)),
    "stage": (("--stage",), ", ".join(Stage)),
    "step": (("--step",), f"still trying or failed: {', '.join(Step)}"),
    "failedStep": (("--failed-step",), "as --step, but only those that have failed"),
    "error": (("--error",), "a code such as ATTESTATION_TIMEOUT"),
    "buyerNetwork": (("--buyer-network", "--from"), "an id or a name"),
    "sellerNetwork": (("--seller-network", "--to"), "an id or a name"),
    "protocol": (("--protocol",), "x402 or mpp"),
    "merchantId": (("--merchant-id", "--merchant"), "a merchant's id"),
    "externalId": (("--external-id", "--order"), "the seller's reference, exactly"),
    "payer": (("--payer",), "the buyer's address"),
    "payoutId": (("--payout-id", "--payout"), "a payout's id"),
    "txHash": (("--tx-hash", "--tx"), "of any pull, transfer, burn, mint or refund"),
    "since": (("--since",), "accepted from this time on, or within an age such as 1h"),
    "until": (("--until",), "accepted before this time, or longer ago than this age"),
}


def register(commands: Commands) -> None:
    actions = add_group(commands, "settlements", "find, inspect and steer settlements")
    listing = add_command(actions, "list", list_matches, "list settlements, newest first")
    _add_filters(listing)
    listing.add_argument("--limit", type=int, help="100 unless given")
    listing.add_argument("--cursor", help="where the page before ended")
    _add_filters(add_command(actions, "count", count, "count settlements by status"))

    reference = "a settlement's id, or its pull's hash"
    add_command(actions, "show", show, "show one, with its journal").add_argument(
        "id", help="a settlement's id, or the hash of any of its transactions"
    )
    retrying = add_command(
        actions, "retry", retry, "resume one, or all that match, where it failed"
    )
    retrying.add_argument("id", nargs="?", help=reference)
    _add_filters(retrying)
    retrying.add_argument("--cursor", help="where the run before ended")
    retrying.add_argument("--dry-run", action="store_true", help="only list what would be retried")
    for kind, help in (
        (SignalKind.REFUND, "return a payment that is still in the treasury"),
        (SignalKind.CANCEL, "stop a payment whose pull is not signed yet"),
    ):
        add_command(actions, kind, partial(signal, kind), help).add_argument("id", help=reference)


def _add_filters(command: argparse.ArgumentParser) -> None:
    for name, (flags, help) in FILTERS.items():
        metavar = flags[0].rpartition("-")[2].upper()
        command.add_argument(*flags, dest=name, metavar=metavar, help=help)
    help = "pulled, but no seller was told of success"
    command.add_argument("--unclaimed", action="store_true", default=None, help=help)
    help = "claimed, but the success may never have reached the seller"
    command.add_argument(
        "--reply-in-doubt", dest="replyInDoubt", action="store_true", default=None, help=help
    )


def _filters(arguments: Arguments) -> dict[str, object]:
    names = (*FILTERS, "unclaimed", "replyInDoubt", "cursor")
    return {name: getattr(arguments, name, None) for name in names}


@asynccontextmanager
async def _settlements(arguments: Arguments) -> AsyncIterator[Settlements]:
    async with operating(arguments) as (settings, database):
        yield Settlements(settings, database, wall_clock)


async def list_matches(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database):
        query = common.request_from(Query, limit=arguments.limit, **_filters(arguments))
        page = await Settlements(settings, database, wall_clock).page(query)
        await Holds(settings, database, wall_clock).mark_settlements(page.items)
    header = ("SETTLEMENT", "ACCEPTED", "STATUS", "FROM", "TO", "AMOUNT", "REASON", "ORDER")
    print_listing(arguments, page, header, map(_settlement_row, page.items))
    if page.next_cursor and not arguments.json:
        print(f"There are more: add --cursor {page.next_cursor}")
    return 0


def _settlement_row(view: SettlementView) -> tuple[object, ...]:
    id, accepted, status = view.settlement_id, f"{view.created_at:%F %T}", view.error or view.status
    if view.delivered_at and view.status is not Status.SETTLED:
        status += " (delivered)"
    if view.retrying:
        status += " (retried, still stuck)"
    reason = f"held: {view.held.reason}" if view.held else view.reason
    route = view.buyer_network, view.seller_network
    return id, accepted, status, *route, view.amount, reason, view.external_id


async def count(arguments: Arguments) -> int:
    async with _settlements(arguments) as settlements:
        counts = await settlements.counts(common.request_from(Criteria, **_filters(arguments)))
    rows: list[tuple[str, int]] = []
    for status, number in counts.by_status.items():
        rows.append((status, number))
        if status is Status.FAILED:
            rows += sorted((f"  {error}", part) for error, part in counts.by_error.items())
    print_listing(arguments, counts, ("STATUS", "COUNT"), [*rows, ("total", counts.total)])
    return 0


async def show(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database):
        view = await Cases(settings, database, wall_clock).show_settlement(arguments.id)
    if arguments.json:
        print_json(view)
        return 0
    print_explained(arguments, replace(view, journal=None, transactions=None, attestation=None))
    print()
    header = ("TIME (UTC)", "AFTER", "STEP", "ATTEMPT", "EVENT", "STATE", "BY", "DETAIL")
    print_table(header, (_journal_row(line, view.created_at) for line in view.journal or ()))
    if view.transactions:
        print()
        print_table(
            ("STEP", "NETWORK", "TRANSACTION", "OUTCOME", "DETAIL"),
            ((t.step, t.network, t.tx_hash, t.outcome, t.detail) for t in view.transactions),
        )
    return 0


def _journal_row(line: JournalLine, accepted_at: datetime) -> tuple[object, ...]:
    time, after = f"{line.at:%F %T}", f"{(line.at - accepted_at).total_seconds():.2f}s"
    detail = line.detail or line.tx_hash
    return time, after, line.step, line.attempt or None, line.event, line.state, line.sender, detail


async def signal(kind: SignalKind, arguments: Arguments) -> int:
    async with _settlements(arguments) as settlements:
        print_record(arguments, await settlements.signal(arguments.id, kind, operator()))
    return 0


async def retry(arguments: Arguments) -> int:
    filters = _filters(arguments)
    if bool(arguments.id) == (any(filters.values()) or arguments.dry_run):
        raise CommandError("give either one id, or filters such as --status failed")
    if arguments.id:
        return await signal(SignalKind.RETRY, arguments)
    async with _settlements(arguments) as settlements:
        request = common.request_from(BulkRetry, dryRun=arguments.dry_run, **filters)
        retried = await settlements.retry_all(request, operator())
    if arguments.json:
        print_json(retried)
        return 0
    verb = "would be" if retried.dry_run else "will be"
    print(*retried.settlement_ids, f"{len(retried.settlement_ids)} {verb} retried", sep="\n")
    if retried.next_cursor:
        print(f"There are more: add --cursor {retried.next_cursor}")
    return 0
