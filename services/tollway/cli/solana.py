"""`tollway solana`: what a Solana network needs once, before its first payment."""

import aiohttp
from msgspec.structs import replace

from tollway.chains.ports import Unavailable
from tollway.chains.solana.settings import SolanaNetwork
from tollway.cli.common import (
    Arguments,
    CommandError,
    Commands,
    add_command,
    add_group,
    print_json,
    settings_of,
)
from tollway.config.secrets import ConfigError, keys_of


def register(commands: Commands) -> None:
    actions = add_group(commands, "solana", "set up a Solana network")
    summary = "make the address lookup table that mints need, and print it for lookupTable"
    add_command(actions, "lookup-table", make_lookup_table, summary)


async def make_lookup_table(arguments: Arguments) -> int:
    from tollway.chains.solana.lookup_table import set_up
    from tollway.runtime.process import rpc_of

    # There is at most one, since all Solana clusters have the same CCTP domain.
    networks = settings_of(arguments).networks.values()
    network = next((each for each in networks if isinstance(each, SolanaNetwork)), None)
    if network is None:
        raise ConfigError("networks: expected a Solana network")
    if not (gas_keys := keys_of(network, treasury=False).gas):
        raise ConfigError(f'networks."{network.id}".gasKeys: expected at least one key')
    # A table that is set but missing would fail the check of every node.
    network = replace(network, lookup_table=None)
    async with aiohttp.ClientSession() as http:
        try:
            table = await set_up(network, rpc_of(http, network), str(gas_keys[0]))
        except Unavailable as error:
            raise CommandError(str(error)) from None
    if arguments.json:
        print_json({"network": network.id, "lookupTable": table})
    else:
        print(table)
    return 0
