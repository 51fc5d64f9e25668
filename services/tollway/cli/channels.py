"""`tollway channels`."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tollway.cli.common import Arguments, Commands, add_command, add_group, request_from
from tollway.cli.connections import operating
from tollway.cli.output import print_json, print_listing, print_record, print_table
from tollway.clock import wall_clock
from tollway.operations.channels import ChannelQuery, Channels
from tollway.store.channels.search import ChannelStatus


def register(commands: Commands) -> None:
    actions = add_group(commands, "channels", "the channels of `batch-settlement`")
    listing = add_command(actions, "list", list_all, "list them, newest first")
    listing.add_argument("--status", help=", ".join(ChannelStatus))
    for option in ("merchant", "network", "payer", "since", "until", "limit", "cursor"):
        listing.add_argument(f"--{option}")
    add_command(actions, "show", show, "show one, with its calls and claims").add_argument("id")


async def list_all(arguments: Arguments) -> int:
    same = ("status", "network", "payer", "since", "until", "limit", "cursor")
    options = {name: getattr(arguments, name) for name in same}
    query = request_from(ChannelQuery, merchantId=arguments.merchant, **options)
    async with operating(arguments) as (settings, database):
        page = await Channels(settings, database, wall_clock).page(query)
    header = ("ID", "STATUS", "NETWORK", "MERCHANT", "BALANCE", "CLAIMED", "UNSWEPT")
    rows = (
        (c.channel_id, c.status, c.network, c.merchant_id, c.balance, c.claimed, c.unswept)
        for c in page.items
    )
    print_listing(arguments, page, header, rows)
    if page.next_cursor and not arguments.json:
        print(f"There are more: add --cursor {page.next_cursor}")
    return 0


async def show(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database):
        view = await Channels(settings, database, wall_clock).show(arguments.id)
    if arguments.json:
        print_json(view)
        return 0
    print_record(arguments, replace(view, calls=None, claims=None))
    calls = (
        (f"{c.created_at:%F %T}", c.kind, c.amount, c.status, c.tx_hash, c.reason)
        for c in view.calls or ()
    )
    _print_part(("ASKED", "CALL", "AMOUNT", "STATUS", "HASH", "REASON"), calls)
    claims = (
        (f"{c.credited_at:%F %T}", c.settlement_id, c.amount, c.unswept, c.tx_hash)
        for c in view.claims or ()
    )
    _print_part(("CREDITED", "SETTLEMENT", "AMOUNT", "UNSWEPT", "HASH"), claims)
    return 0


def _print_part(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if listed := list(rows):
        print()
        print_table(header, listed)
