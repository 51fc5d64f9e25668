"""`tollway deposits`: USDC that came into a treasury and matches no payment."""

import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import Unavailable, Verifier
from tollway.chains.rpc import JsonRpc
from tollway.cli import common
from tollway.cli.common import Arguments, Commands, add_command, add_group, add_networks
from tollway.cli.connections import open_rpc, operating, operator, read_histories, treasury_of
from tollway.cli.output import plain, print_listing, print_record
from tollway.clock import wall_clock
from tollway.operations.treasury.disposal import DepositView, Disposal, Paging, find, page_of
from tollway.store.database import Database


def register(commands: Commands) -> None:
    actions = add_group(commands, "deposits", "return or assign USDC that matches no payment")
    listing = add_command(actions, "list", list_deposits, "list deposits, newest first")
    listing.add_argument("--all", action="store_true", help="also those that are disposed of")
    listing.add_argument("--limit", metavar="N", help="the most to list (default: 100)")
    listing.add_argument("--cursor", help="where an earlier page ended")

    returning = add_command(actions, "return", send_back, "send a deposit back")
    returning.add_argument("--to", metavar="WALLET", help="on its network (default: its sender)")

    assigning = add_command(actions, "assign", assign, "say whose a deposit is")
    owner = assigning.add_mutually_exclusive_group(required=True)
    owner.add_argument("--merchant", metavar="ID", help="it is owed to this merchant")
    owner.add_argument("--operator", action="store_true", help="it is your own money")

    for command in (returning, assigning):
        command.add_argument("deposit", metavar="DEPOSIT", help="its id, or its transaction's hash")
        command.add_argument("--force", action="store_true", help="accept the risk that was named")
    for command in (listing, returning, assigning):
        add_networks(command, "look only on this network")


async def list_deposits(arguments: Arguments) -> int:
    query = common.request_from(Paging, limit=arguments.limit, cursor=arguments.cursor)
    async with operating(arguments) as (settings, database), open_rpc(settings.outbound) as rpc:
        networks = common.networks_of(settings, arguments.network)
        ids = await _read_chains(database, networks, rpc)
        page = await page_of(database, ids, query, only_open=not arguments.all)
    header = ("DEPOSIT", "SEEN", "STATUS", "NETWORK", "AMOUNT", "FROM", "SEE")
    print_listing(arguments, page, header, map(_row, page.items))
    if page.next_cursor and not arguments.json:
        print(f"There are more: add --cursor {page.next_cursor}")
    return 0


def _row(view: DepositView) -> tuple[object, ...]:
    seen, saga_id = f"{view.seen_at:%F %T}", view.payout_id or view.settlement_id
    return view.deposit_id, seen, view.status, view.network, view.amount, view.sender, saga_id


async def send_back(arguments: Arguments) -> int:
    async with _disposing(arguments) as (disposal, verifier):
        print_record(arguments, await disposal.send_back(verifier, arguments.to))
    return 0


async def assign(arguments: Arguments) -> int:
    async with _disposing(arguments) as (disposal, _):
        done = disposal.keep() if arguments.operator else disposal.assign(arguments.merchant)
        print_record(arguments, await done)
    return 0


@asynccontextmanager
async def _disposing(arguments: Arguments) -> AsyncIterator[tuple[Disposal, Verifier]]:
    async with operating(arguments) as (settings, database), open_rpc(settings.outbound) as rpc:
        ids = await _read_chains(database, common.networks_of(settings, arguments.network), rpc)
        deposit = await find(database, ids, arguments.deposit)
        network = settings.networks[deposit.network]
        treasury = treasury_of(rpc, network)
        disposal = Disposal(
            settings, database, deposit, treasury, operator(), wall_clock, force=arguments.force
        )
        yield disposal, adapter_of(network).verifier(network, rpc(network), wall_clock)


async def _read_chains(
    database: Database, networks: Sequence[Network], rpc: Callable[[Network], JsonRpc]
) -> list[str]:
    """Books the deposits that came since the last audit. Returns the networks' ids."""
    for network in networks:
        try:
            await read_histories(database, rpc, network)
        except Unavailable as error:
            warning = f"tollway: new deposits on {network.id} may be missing: {error}"
            print(plain(warning), file=sys.stderr)
    return [network.id for network in networks]
