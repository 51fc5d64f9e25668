"""`tollway leak`: the way out of a leaked treasury key. docs/runbook.md has the steps."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager

from msgspec import Struct

from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import Movement
from tollway.chains.rpc import JsonRpc
from tollway.cli import common
from tollway.cli.common import Arguments, CommandError, Commands, add_command, add_group
from tollway.cli.connections import open_rpc, operating, operator, read_histories, treasury_of
from tollway.cli.output import plain, print_json, print_listing, print_table
from tollway.clock import wall_clock
from tollway.config.settings import Settings
from tollway.operations.leak import declaration
from tollway.operations.leak.report import LeakReport, leaked_of, report, unbooked_thefts
from tollway.operations.treasury.accounting import Accountant, AccountingRefused
from tollway.operations.treasury.matching import OutflowMatcher
from tollway.store import leaks, treasuries
from tollway.store.database import Database
from tollway.store.rosters import TreasuryRow, listed_as


def register(commands: Commands) -> None:
    actions = add_group(commands, "leak", "get out of a leaked treasury key")
    declaring = add_command(actions, "declare", declare, "stop its intake, and hold payouts")
    declaring.add_argument("address", metavar="ADDRESS", type=str.strip, help="the treasury's")
    common.add_networks(declaring, "a network that lists it")

    reporting = add_command(actions, "report", show, "say what was taken, and who is owed what")
    booking = add_command(actions, "book", book, "book what was taken as your loss")
    resuming = add_command(actions, "resume", resume, "pay what is owed from the new treasury")
    for command in (reporting, booking, resuming):
        common.add_networks(command, "a network with a leaked treasury")
    for command in (booking, resuming):
        command.add_argument("--force", action="store_true", help="accept the risk that was named")


async def declare(arguments: Arguments) -> int:
    """It asks no node, so that none can hold it up."""
    items = []
    async with operating(arguments) as (settings, database):
        # One key is the same account on every EVM network.
        for network in common.networks_of(settings, arguments.network):
            if (address := listed_as(network, arguments.address)) is None:
                continue
            try:
                is_new = await declaration.declare(
                    database, network, address, operator(), wall_clock()
                )
                result = "leaked" if is_new else "already leaked"
            except AccountingRefused as refusal:
                result = f"refused: {refusal}"
            items.append({"network": network.id, "treasury": address, "result": result})
    if not items:
        raise CommandError(f"{arguments.address} is no treasury in the settings of those networks")
    return _print_results(arguments, items)


class _Leak(Struct, frozen=True):
    """A network with a leaked treasury, whose histories have just been read."""

    settings: Settings
    database: Database
    rpc: Callable[[Network], JsonRpc]
    network: Network
    unconfirmed: Sequence[Movement]

    async def report(self) -> LeakReport:
        return await report(self.database, self.network, self.unconfirmed)

    def accountant(self, row: TreasuryRow, address: str) -> Accountant:
        own = self.network.with_treasury(address)
        history = treasury_of(self.rpc, own)
        matcher = OutflowMatcher(self.settings, self.database, own, history, row.tag)
        signer = adapter_of(own).verifier(own, self.rpc(own), wall_clock).address(address)
        return Accountant(matcher, signer, operator(), wall_clock)


@asynccontextmanager
async def _leaks(arguments: Arguments) -> AsyncIterator[list[_Leak]]:
    async with operating(arguments) as (settings, database), open_rpc(settings.outbound) as rpc:
        rosters = await treasuries.rosters(
            database, common.networks_of(settings, arguments.network)
        )
        found = []
        for network in (roster.network for roster in rosters.values() if leaked_of(roster)):
            unconfirmed = await read_histories(database, rpc, network)
            found.append(_Leak(settings, database, rpc, network, unconfirmed))
        if not found:
            raise CommandError("no treasury is marked as leaked there: see `tollway leak declare`")
        yield found


async def book(arguments: Arguments) -> int:
    items = []
    async with _leaks(arguments) as found:
        for leak in found:
            database, network = leak.database, leak.network
            for row in leaked_of(await treasuries.roster(database, network)):
                if (address := listed_as(network, row.address)) is None:
                    continue
                hashes = list({theft.tx_hash: 0 for theft in await unbooked_thefts(database, row)})
                await leaks.note_unknown(database, row, hashes)
                accountant = leak.accountant(row, address)
                for tx_hash in hashes:
                    try:
                        result = await accountant.as_theft(tx_hash, force=arguments.force)
                    except AccountingRefused as refusal:
                        result = f"refused: {refusal}"
                    items.append({"network": network.id, "txHash": tx_hash, "result": result})
    return _print_results(arguments, items)


async def resume(arguments: Arguments) -> int:
    items = []
    async with _leaks(arguments) as found:
        for leak in found:
            obstacles = "; ".join((await leak.report()).obstacles)
            if obstacles and not arguments.force:
                result = f"refused: {obstacles}"
            else:
                why = f"forced, though {obstacles}" if obstacles else "the leak is made good"
                was_held = await declaration.resume(
                    leak.database, leak.network, why, operator(), wall_clock()
                )
                result = "resumed" if was_held else "the leak has no hold: see `tollway holds list`"
            items.append({"network": leak.network.id, "result": result})
    return _print_results(arguments, items)


def _print_results(arguments: Arguments, items: list[dict[str, str]]) -> int:
    print_listing(arguments, {"items": items}, (), (list(item.values()) for item in items))
    return int(any(item["result"].startswith("refused") for item in items))


async def show(arguments: Arguments) -> int:
    async with _leaks(arguments) as found:
        reports = [await leak.report() for leak in found]
    if arguments.json:
        print_json({"networks": {each.network: each for each in reports}})
    else:
        for each in reports:
            _print_report(each)
    return 0


def _print_report(report: LeakReport) -> None:
    print(f"{report.network}, in atomic units of {report.decimals} decimals")
    summary = [
        ("Leaked", ", ".join(report.leaked)),
        ("Current", report.successor or "none"),
        ("Payouts", "held" if report.is_held else "not held"),
        ("Taken", report.taken),
        ("Saved", report.saved),
        ("Left to save", report.left),
        ("Still to be swept into it", report.unswept),
        ("Unattributed deposits", report.unattributed),
        ("Your own funds", report.own_funds),
        ("Shortfall", report.shortfall),
    ]
    _print_part((), summary)
    taken = ((t.tx_hash, t.amount, t.recipient, t.status) for t in report.transactions)
    _print_part(("TAKEN IN", "AMOUNT", "TO", "STATUS"), taken)
    merchants = ((m.merchant_id, m.payments, m.amount) for m in report.merchants)
    _print_part(("MERCHANT", "PAYMENTS", "OWED BEFORE FEES"), merchants)
    payers = ((p.payer, p.payments, p.amount) for p in report.payers)
    _print_part(("PAYER", "PAYMENTS", "REFUND DUE"), payers)
    _print_part(("STILL BEING PULLED INTO IT",), zip(report.arriving))
    _print_part(("SIGNED WITH ITS KEY, AND CAN STILL LAND",), zip(report.signed))
    for obstacle in report.obstacles:
        print(plain(f"Before payouts resume: {obstacle}"))


def _print_part(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if listed := list(rows):
        print_table(header, listed)
        print()
