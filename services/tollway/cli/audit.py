"""`tollway audit`."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import Treasury
from tollway.cli.common import (
    Arguments,
    CommandError,
    Commands,
    add_command,
    operating,
    plain,
    print_json,
)
from tollway.clock import wall_clock
from tollway.config.settings import Settings


def register(commands: Commands) -> None:
    add_command(commands, "audit", run, "compare the ledger, the journal and the chains")


@asynccontextmanager
async def treasuries_of(settings: Settings) -> AsyncIterator[dict[str, Treasury]]:
    from tollway.runtime.process import http_client, rpc_of

    async with http_client() as http:
        yield {
            id: adapter_of(network).treasury(network, rpc_of(http, network), wall_clock)
            for id, network in settings.networks.items()
        }


def network_of(settings: Settings, text: str) -> Network:
    """By its id or its name, in any letter case."""
    for network in settings.networks.values():
        if text.strip().casefold() in (network.id.casefold(), network.name.casefold()):
            return network
    raise CommandError(f"--network: expected one of {', '.join(settings.networks)}, got {text!r}")


async def run(arguments: Arguments) -> int:
    from tollway.operations.audit.run import Auditor

    async with operating(arguments) as (settings, database), treasuries_of(settings) as treasuries:
        report = await Auditor(settings, database, treasuries, wall_clock).run(whole=True)
    if arguments.json:
        print_json(report)
        return 0 if report.ok else 1

    for network, books in report.networks.items():
        print(f"{network}, in units of {books.decimals} decimals")
        print(f"    {_sum(books.came)}\n  = {_sum(books.went)}")
        print(
            f"  treasury: {books.held} booked, {books.unbooked} to book, {books.balance} on chain"
        )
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
