"""`tollway audit`."""

from collections.abc import Mapping
from functools import partial

from tollway.cli.common import Arguments, Commands, add_command
from tollway.cli.connections import open_rpc, operating, treasury_of
from tollway.cli.output import plain, print_json
from tollway.clock import wall_clock
from tollway.operations.audit.run import Auditor


def register(commands: Commands) -> None:
    add_command(commands, "audit", run, "compare the ledger, the journal and the chains")


async def run(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database), open_rpc(settings.outbound) as rpc:
        reader = partial(treasury_of, rpc)
        treasuries = {id: reader(network) for id, network in settings.networks.items()}
        report = await Auditor(settings, database, treasuries, wall_clock, reader).run(whole=True)
    if arguments.json:
        print_json(report)
        return 0 if report.ok else 1

    for network, books in report.networks.items():
        print(f"{network}, in units of {books.decimals} decimals")
        print(f"    {_sum(books.came)}\n  = {_sum(books.went)}")
        print(
            f"  treasury: {books.held} booked, {books.unbooked} to book, {books.balance} on chain"
        )
        if len(books.treasuries) > 1:
            print(f"    on chain: {_sum(books.treasuries)}")
        if int(books.unswept):
            print(f"  channels: {books.unswept} claimed, and not yet swept into the treasury")
    if report.pending:
        print(f"Still moving, and left to a later run: {report.pending}")
    for found in report.differences:
        print(plain(f"{found.kind} on {found.network}: {found.subject}: {found.detail}"))
    if report.ok:
        print("The ledger, the journal and the chains agree.")
        return 0
    print(f"Differences: {sum(report.counts.values())}")
    return 1


def _sum(terms: Mapping[str, str]) -> str:
    return " + ".join(f"{term} {amount}" for term, amount in terms.items())
