"""`tollway parked`."""

from tollway.bus.connection import open_bus
from tollway.cli.common import Arguments, Commands, add_command, add_group
from tollway.cli.connections import NATS_SECONDS, operating, operator
from tollway.cli.output import print_listing, print_record
from tollway.clock import wall_clock
from tollway.operations import parked


def register(commands: Commands) -> None:
    actions = add_group(commands, "parked", "messages that no service could handle")
    add_command(actions, "list", list_waiting, "list those that wait, newest first")
    add_command(actions, "show", show, "show one, decoded where it can be").add_argument("id")
    add_command(actions, "replay", replay, "publish one again").add_argument("id")
    add_command(actions, "discard", discard, "delete one").add_argument("id")


async def list_waiting(arguments: Arguments) -> int:
    async with operating(arguments) as (_, database):
        page = await parked.waiting(database)
    rows = ((m.id, f"{m.parked_at:%F %T}", m.service, m.subject, m.reason) for m in page.items)
    print_listing(arguments, page, ("ID", "PARKED", "BY", "SUBJECT", "REASON"), rows)
    return 0


async def show(arguments: Arguments) -> int:
    async with operating(arguments) as (_, database):
        print_record(arguments, await parked.inspect(database, arguments.id))
    return 0


async def replay(arguments: Arguments) -> int:
    async with (
        operating(arguments) as (settings, database),
        open_bus(settings.nats, "cli", within_seconds=NATS_SECONDS) as bus,
    ):
        replayed = await parked.replay(database, bus, arguments.id, operator(), wall_clock())
    print_record(arguments, replayed)
    return 0


async def discard(arguments: Arguments) -> int:
    async with operating(arguments) as (_, database):
        discarded = await parked.discard(database, arguments.id, operator(), wall_clock())
    print_record(arguments, discarded)
    return 0
