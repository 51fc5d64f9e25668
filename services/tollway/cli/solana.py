"""`tollway solana`: what a Solana network needs once, before its first payment."""

from tollway.cli.common import Arguments, Commands, add_command, add_group, settings_of
from tollway.cli.connections import open_rpc
from tollway.cli.output import print_json
from tollway.config.secrets import keys_of


def register(commands: Commands) -> None:
    actions = add_group(commands, "solana", "set up a Solana network")
    summary = "make the address lookup table that mints need, and print it for lookupTable"
    add_command(actions, "lookup-table", make_lookup_table, summary)


async def make_lookup_table(arguments: Arguments) -> int:
    from tollway.chains.solana import lookup_table

    settings = settings_of(arguments)
    network = lookup_table.network_among(settings.networks.values())
    keys = keys_of(network, treasury=False)
    async with open_rpc(settings.outbound) as rpc:
        table = await lookup_table.create(network, rpc(network), keys)
    if arguments.json:
        print_json({"network": network.id, "lookupTable": table})
    else:
        print(table)
    return 0
