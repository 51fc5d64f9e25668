"""`tollway attempts`: transactions of which no node can say how they ended."""

from typing import Final

from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import Attempt, Keys, Mined, Unavailable, Unseen
from tollway.chains.rpc import JsonRpc
from tollway.cli.common import Arguments, CommandError, Commands, add_command, add_group
from tollway.cli.connections import open_rpc, operating, operator
from tollway.cli.output import print_listing, print_record
from tollway.clock import wall_clock
from tollway.store import attempts, doubts, treasuries
from tollway.store.rosters import listed_as

MAX_LISTED: Final = 1000


def register(commands: Commands) -> None:
    actions = add_group(commands, "attempts", "transactions of which no node shows the end")
    add_command(actions, "list", list_in_doubt, "list them, oldest first")
    command = add_command(actions, "void", void, "declare that one never landed")
    command.add_argument("hash", metavar="HASH", type=str.strip)
    command.add_argument("--reason", required=True, type=str.strip, help="how you know")


async def list_in_doubt(arguments: Arguments) -> int:
    async with operating(arguments) as (_, database):
        found = await doubts.open_ones(database, MAX_LISTED)
    header = ("HASH", "NETWORK", "FOR", "SIGNED", "WHY IT WAITS")
    rows = ((d.tx_hash, d.network, d.effect_key, f"{d.signed_at:%F %T}", d.reason) for d in found)
    print_listing(arguments, {"items": found}, header, rows)
    return 0


async def void(arguments: Arguments) -> int:
    if not arguments.reason:
        raise CommandError("--reason: expected how you know that it never landed")
    async with operating(arguments) as (settings, database), open_rpc(settings.outbound) as rpc:
        if not (found := await doubts.open_ones(database, 1, arguments.hash)):
            raise CommandError(f"{arguments.hash} is not in doubt: see `tollway attempts list`")
        [doubt] = found
        if (network := settings.networks.get(doubt.network)) is None:
            raise CommandError(f"{doubt.network} is not configured")
        attempt = await attempts.load(database, network.id, doubt.tx_hash)
        signer = (await treasuries.roster(database, network)).tagged(attempt.treasury)
        # Its halt does not stop its successor, which would sign the step anew at once.
        if signer and signer.is_replaced and signer.unknown:
            raise CommandError(
                f"the journal does not know {signer.unknown[0]}, which may be the same payment at "
                "a higher fee: account for it first, and see `tollway treasury status`"
            )
        if address := signer and listed_as(network, signer.address):
            network = network.with_treasury(address)
        is_in_block = await _any_shows_in_block(network, rpc(network), attempt)
        if is_in_block or not await attempts.declare_void(
            database, doubt, arguments.reason, operator(), wall_clock()
        ):
            raise CommandError(
                f"{doubt.tx_hash} is in a block: give {network.id} a node that has its receipt"
            )
    print_record(arguments, {"txHash": doubt.tx_hash, "network": network.id, "ending": "void"})
    return 0


async def _any_shows_in_block(network: Network, nodes: JsonRpc, attempt: Attempt) -> bool:
    """Asks each URL, since providers may disagree. Raises `Unavailable` if none answers."""
    each, failures = nodes.each_checked(), []
    for node in each:
        chain = adapter_of(network).chain(network, node, wall_clock, Keys())
        try:
            status = (await chain.observe([attempt]))[attempt.id]
        except Unavailable as error:
            failures.append(error)
            continue
        if isinstance(status, Mined) or (isinstance(status, Unseen) and status.is_in_block):
            return True
    if len(failures) == len(each):
        raise failures[0]
    return False
