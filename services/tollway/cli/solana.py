"""`tollway solana`: what a Solana network needs once, before its first payment."""

from tollway.chains.ports import Keys
from tollway.cli.common import Arguments, Commands, add_command, add_group, settings_of
from tollway.cli.connections import open_rpc
from tollway.cli.output import print_json
from tollway.config.secrets import ConfigError, is_reference, is_remote_key, reveal
from tollway.signers.opening import OpenKeys


def register(commands: Commands) -> None:
    actions = add_group(commands, "solana", "set up a Solana network")
    summary = "make the address lookup table that mints need, and print it for lookupTable"
    add_command(actions, "lookup-table", make_lookup_table, summary)
    summary = "print the secret for eventSeed under which burns keep their event accounts"
    source = add_command(actions, "event-seed", print_event_seed, summary)
    choice = source.add_mutually_exclusive_group()
    choice.add_argument(
        "--key",
        metavar="SECRET",
        help="env:NAME or file:PATH of the key that has signed the burns (default: treasuryKey)",
    )
    choice.add_argument(
        "--new", action="store_true", help="a random one, for a network that has never burned"
    )


async def make_lookup_table(arguments: Arguments) -> int:
    from tollway.chains.solana import lookup_table

    settings = settings_of(arguments)
    network = lookup_table.network_among(settings.networks.values())
    async with OpenKeys(settings.outbound) as remote, open_rpc(settings.outbound) as rpc:
        keys = await remote.of(network, treasury=False)
        table = await lookup_table.create(network, rpc(network), keys)
    if arguments.json:
        print_json({"network": network.id, "lookupTable": table})
    else:
        print(table)
    return 0


async def print_event_seed(arguments: Arguments) -> int:
    from tollway.chains.solana.event_seed import EventSeed
    from tollway.chains.solana.keys import event_seed_of

    seed = EventSeed.new() if arguments.new else event_seed_of(_source_of_seed(arguments))
    assert seed is not None
    if arguments.json:
        print_json({"eventSeed": seed.reveal()})
    else:
        print(seed.reveal())
    return 0


def _source_of_seed(arguments: Arguments) -> Keys:
    from tollway.chains.solana.lookup_table import network_among

    if (reference := arguments.key) is None:
        network = network_among(settings_of(arguments).networks.values())
        reference = network.treasury_key or ""
    if not is_reference(reference) or is_remote_key(secret := reveal(reference)):
        raise ConfigError(
            "expected the treasury's private key: pass --key env:NAME or file:PATH, or --new if "
            "the network has never burned"
        )
    return Keys(treasury=secret)
