"""`tollway pauses` and `tollway denied`."""

from msgspec.structs import replace

from tollway.cli.common import Arguments, Commands, add_command, add_group, request_from
from tollway.cli.connections import operator, with_chains
from tollway.cli.holds import print_outcome
from tollway.cli.output import print_listing, print_record
from tollway.operations.controls import Controls, Why, pause_kind
from tollway.store.controls import Kind


def register(commands: Commands) -> None:
    pauses = add_group(commands, "pauses", "pause and resume a network or a merchant")
    denied = add_group(commands, "denied", "keep the deny list of addresses")
    for actions, (setting, lifting), subject, addresses in (
        (pauses, ("pause", "resume"), "NETWORK|MERCHANT", False),
        (denied, ("add", "remove"), "ADDRESS", True),
    ):
        barring = add_command(actions, setting, bar, "refuse its new payments")
        barring.add_argument("--reason", help="a note for the journal")
        for command in (barring, add_command(actions, lifting, lift, "accept them again")):
            command.add_argument("subject", metavar=subject)
            command.set_defaults(addresses=addresses)
        add_command(actions, "list", list_all, "list them").set_defaults(addresses=addresses)


def _kind(arguments: Arguments) -> Kind:
    return Kind.ADDRESS if arguments.addresses else pause_kind(arguments.subject.strip().lower())


async def bar(arguments: Arguments) -> int:
    reason = request_from(Why, reason=arguments.reason).reason
    async with with_chains(Controls, arguments) as controls:
        standing = await controls.bar(_kind(arguments), arguments.subject, operator(), reason)
    if arguments.json or not standing.message:
        print_record(arguments, standing)
    else:
        print_record(arguments, replace(standing, message=None, too_late=None))
        print_outcome(standing.message, standing.too_late)
    return 0


async def lift(arguments: Arguments) -> int:
    async with with_chains(Controls, arguments) as controls:
        standing = await controls.lift(_kind(arguments), arguments.subject, operator())
    print_record(arguments, standing)
    return 0


async def list_all(arguments: Arguments) -> int:
    async with with_chains(Controls, arguments) as controls:
        found = await (controls.denied() if arguments.addresses else controls.pauses())
    rows = ((b.subject, f"{b.since:%F %T}", b.sender, b.reason) for b in found)
    print_listing(arguments, {"items": found}, ("WHAT", "SINCE", "BY", "REASON"), rows)
    return 0
