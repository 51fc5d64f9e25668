"""`tollway gas`."""

from tollway.cli.common import (
    Arguments,
    Commands,
    add_command,
    add_group,
    add_networks,
    network_of,
    networks_of,
    request_from,
    settings_of,
)
from tollway.cli.connections import operating, operator, with_chains
from tollway.cli.output import print_listing, print_record
from tollway.operations.gas_keys import DEFAULT_OVERLAP_SECONDS, GasKeys, Overlap, views_of


def register(commands: Commands) -> None:
    actions = add_group(commands, "gas", "retire gas keys, and see when they can be dropped")
    add_networks(add_command(actions, "list", list_all, "list the gas keys"), "a network to list")
    retiring = add_command(actions, "retire", retire, "give a key no new work")
    retiring.add_argument(
        "--overlap-seconds",
        metavar="SECONDS",
        help=f"how long Solana and upto payments may name it (default: {DEFAULT_OVERLAP_SECONDS})",
    )
    for command in (
        retiring,
        add_command(actions, "reinstate", reinstate, "use a retired key again"),
        add_command(actions, "abandon", abandon, "give a retired key's signed work to the others"),
        add_command(actions, "can-drop", can_drop, "exit 0 if a key can leave the settings"),
    ):
        command.add_argument("address", metavar="ADDRESS")
        command.add_argument("--network", required=True, metavar="NETWORK")


async def list_all(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database):
        networks = networks_of(settings, arguments.network)
        views = [view for network in networks for view in await views_of(database, network)]
    header = ("NETWORK", "ADDRESS", "STANDING", "OPEN", "SAFE TO DROP")
    rows = (
        (v.network, v.address, v.standing, v.open_attempts, _verdict(v.needed_because))
        for v in views
    )
    print_listing(arguments, {"items": views}, header, rows)
    return 0


def _verdict(needed_because: str | None) -> str:
    return f"no: {needed_because}" if needed_because else "yes"


async def retire(arguments: Arguments) -> int:
    overlap = request_from(Overlap, overlapSeconds=arguments.overlap_seconds)
    network = network_of(settings_of(arguments), arguments.network)
    async with with_chains(GasKeys, arguments) as keys:
        print_record(arguments, await keys.retire(network, arguments.address, overlap, operator()))
    return 0


async def reinstate(arguments: Arguments) -> int:
    network = network_of(settings_of(arguments), arguments.network)
    async with with_chains(GasKeys, arguments) as keys:
        print_record(arguments, await keys.reinstate(network, arguments.address, operator()))
    return 0


async def abandon(arguments: Arguments) -> int:
    network = network_of(settings_of(arguments), arguments.network)
    async with with_chains(GasKeys, arguments) as keys:
        print_record(arguments, await keys.abandon(network, arguments.address, operator()))
    return 0


async def can_drop(arguments: Arguments) -> int:
    network = network_of(settings_of(arguments), arguments.network)
    async with with_chains(GasKeys, arguments) as keys:
        view = await keys.show(network, arguments.address)
    print_record(arguments, view)
    return 1 if view.needed_because else 0
