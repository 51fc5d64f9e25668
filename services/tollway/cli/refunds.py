"""`tollway refunds` and `tollway reserves`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tollway.cli.common import Arguments, Commands, add_command, add_group, request_from
from tollway.cli.connections import operating, operator
from tollway.cli.explanations import print_explained
from tollway.cli.output import print_listing, print_record
from tollway.clock import wall_clock
from tollway.operations.explanations.reader import Cases
from tollway.operations.refunds import NewRefund, RefundQuery, Refunds, checked_key
from tollway.operations.reserves import Reserves, ReserveTarget
from tollway.saga.refunds import RefundStatus


def register(commands: Commands) -> None:
    actions = add_group(commands, "refunds", "refund payments in part or whole, at any time")
    making = add_command(actions, "make", make, "refund a payment, at its merchant's cost")
    making.add_argument("settlement", help="its id, or the hash of its pull")
    making.add_argument("--amount", required=True, help='atomic units, or "all" that is left')
    making.add_argument("--reason")
    making.add_argument("--key", help="an idempotency key: a repeat with it makes no second refund")
    listing = add_command(actions, "list", list_all, "list them, newest first")
    listing.add_argument("--status", help=", ".join(RefundStatus))
    listing.add_argument("--stage", help="stuck: failed, and no further since, retried or not")
    for option in ("merchant", "settlement", "external-id", "network", "since", "until"):
        listing.add_argument(f"--{option}")
    for option in ("limit", "cursor"):
        listing.add_argument(f"--{option}")
    add_command(actions, "show", show, "show one, with its journal").add_argument("id")
    add_command(actions, "cancel", cancel, "stop one that is not signed").add_argument("id")
    add_command(actions, "retry", retry, "try a failed one again now").add_argument("id")

    actions = add_group(commands, "reserves", "what merchants keep back for refunds")
    add_command(actions, "list", list_reserves, "show a merchant's").add_argument("merchant")
    setting = add_command(actions, "set", set_reserve, "set how much is kept on one network")
    setting.add_argument("merchant")
    setting.add_argument("--network", required=True)
    setting.add_argument("--target", required=True, help="atomic units; 0 keeps nothing")


async def make(arguments: Arguments) -> int:
    amount = None if arguments.amount.strip().lower() == "all" else arguments.amount
    new = request_from(NewRefund, amount=amount, reason=arguments.reason)
    async with _refunds(arguments) as refunds:
        made = await refunds.make(arguments.settlement, new, checked_key(arguments.key), operator())
    print_record(arguments, made)
    return 0


async def list_all(arguments: Arguments) -> int:
    same = ("status", "stage", "network", "since", "until", "limit", "cursor")
    query = request_from(
        RefundQuery,
        merchantId=arguments.merchant,
        settlementId=arguments.settlement,
        externalId=arguments.external_id,
        **{name: getattr(arguments, name) for name in same},
    )
    async with _refunds(arguments) as refunds:
        page = await refunds.page(query)
    rows = (
        (r.refund_id, f"{r.created_at:%F %T}", r.status, r.network, r.amount, r.settlement_id)
        for r in page.items
    )
    print_listing(arguments, page, ("ID", "MADE", "STATUS", "NETWORK", "AMOUNT", "OF"), rows)
    return 0


async def show(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database):
        view = await Cases(settings, database, wall_clock).show_refund(arguments.id)
    print_explained(arguments, view)
    return 0


async def cancel(arguments: Arguments) -> int:
    async with _refunds(arguments) as refunds:
        print_record(arguments, await refunds.cancel(arguments.id, operator()))
    return 0


async def retry(arguments: Arguments) -> int:
    async with _refunds(arguments) as refunds:
        print_record(arguments, await refunds.retry(arguments.id, operator()))
    return 0


async def list_reserves(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database):
        found = await Reserves(settings, database, wall_clock).show(arguments.merchant)
    rows = ((r.network, r.target, r.balance, r.waiting_refunds, r.shortfall) for r in found.items)
    print_listing(arguments, found, ("NETWORK", "TARGET", "BALANCE", "WAITING", "SHORT"), rows)
    return 0


async def set_reserve(arguments: Arguments) -> int:
    new = ReserveTarget(target=arguments.target)
    async with operating(arguments) as (settings, database):
        reserves = Reserves(settings, database, wall_clock)
        view = await reserves.keep(arguments.merchant, arguments.network, new, operator())
    print_record(arguments, view)
    return 0


@asynccontextmanager
async def _refunds(arguments: Arguments) -> AsyncIterator[Refunds]:
    async with operating(arguments) as (settings, database):
        yield Refunds(settings, database, wall_clock)
