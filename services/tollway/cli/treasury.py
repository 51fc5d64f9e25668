"""`tollway treasury`: the way out of a halt, and withdrawing fees."""

import argparse
from collections.abc import Callable
from typing import Any, Final

from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import Refusal
from tollway.chains.rpc import JsonRpc
from tollway.cli import replacement
from tollway.cli.common import Arguments, CommandError, Commands, add_command, add_group, network_of
from tollway.cli.connections import open_rpc, operating, operator, treasury_of
from tollway.cli.output import plain, print_json, print_record
from tollway.clock import wall_clock
from tollway.config.settings import Settings
from tollway.operations.audit.history import catch_up
from tollway.operations.treasury import losses, withdrawal
from tollway.operations.treasury.accounting import Accountant, AccountingRefused
from tollway.operations.treasury.destinations import why_unlisted
from tollway.operations.treasury.matching import OutflowMatcher, UnknownOutflow, sole_match
from tollway.operations.treasury.replacement import why_not_ready
from tollway.store import treasuries
from tollway.store.database import Database
from tollway.store.rosters import Roster, Standing, listed_as

MAX_DESCRIBED: Final = 1000


def register(commands: Commands) -> None:
    actions = add_group(
        commands, "treasury", "look at treasuries, lift a halt, replace one, withdraw fees"
    )
    add_command(actions, "status", status, "list the transactions that halt each treasury")

    command = add_command(actions, "account", account, "say what unknown transactions were")
    command.add_argument("hashes", nargs="*", metavar="HASH", type=str.strip)
    way = command.add_mutually_exclusive_group(required=True)
    way.add_argument("--payout", metavar="ID", type=str.strip, help="it made this payout")
    way.add_argument("--refund", metavar="ID", type=str.strip, help="it made this refund")
    way.add_argument(
        "--part-of", metavar="SETTLEMENT", type=str.strip, help="it made a lost refund of this"
    )
    way.add_argument("--merchant", metavar="ID", type=str.strip, help="it made a lost payout")
    way.add_argument("--withdrawal", action="store_true", help="it was a withdrawal of fees")
    way.add_argument("--deposit", metavar="ID", type=str.strip, help="it returned this deposit")
    way.add_argument("--move", action="store_true", help="it paid another of our treasuries")
    way.add_argument("--operator", action="store_true", help="it paid nothing that is owed")
    way.add_argument("--auto", action="store_true", help="all with one match, or without USDC")
    command.add_argument("--dry-run", action="store_true", help="with --auto: change nothing")
    command.add_argument(
        "--with-unclaimed", action="store_true", help="with --merchant: it paid those too"
    )
    command.add_argument("--force", action="store_true", help="accept the risk that was named")

    command = add_command(actions, "withdraw", withdraw, "send earned fees to a wallet")
    command.add_argument("--network", required=True, metavar="ID")
    command.add_argument("--to", required=True, metavar="WALLET", help="on that network")
    command.add_argument("--amount", required=True, type=_amount, help='atomic units, or "all"')

    summary = "accept what advances have lost, so that it counts against their limit no more"
    command = add_command(actions, "write-off", write_off, summary)
    command.add_argument("--network", required=True, metavar="ID")
    command.add_argument("--amount", required=True, type=_amount, help='atomic units, or "all"')
    replacement.add_commands(actions)


def _amount(text: str) -> int | str:
    text = text.strip().lower()
    if text != "all" and not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f'expected atomic units above 0, or "all", got {text!r}')
    return text if text == "all" else int(text)


async def status(arguments: Arguments) -> int:
    async with operating(arguments) as (settings, database), open_rpc(settings.outbound) as rpc:
        report: dict[str, dict[str, Any]] = {}
        for id, roster in (await treasuries.rosters(database, settings.networks.values())).items():
            entries = [
                await _entry(_matcher(settings, database, rpc, roster, address), roster)
                for address in roster.network.treasury_addresses
            ]
            report[id] = {
                "address": roster.advertised,
                "state": roster.state,
                "unknownCount": sum(entry["unknownCount"] for entry in entries),
                "unknown": [unknown for entry in entries for unknown in entry["unknown"]],
                "treasuries": entries,
            }
    if arguments.json:
        print_json({"networks": report})
        return 0
    for id, network in report.items():
        for entry in network["treasuries"]:
            use = [entry["standing"], entry["detail"]] if len(network["treasuries"]) > 1 else []
            print("  ".join(filter(None, (id, entry["address"], entry["state"], *use))))
            for unknown in entry["unknown"]:
                _print_unknown(unknown)
            if more := entry["unknownCount"] - len(entry["unknown"]):
                print(f"  and {more} more")
    return 0


def _matcher(
    settings: Settings,
    database: Database,
    rpc: Callable[[Network], JsonRpc],
    roster: Roster,
    address: str,
) -> OutflowMatcher:
    network = roster.network.with_treasury(address)
    history = treasury_of(rpc, network)
    return OutflowMatcher(settings, database, network, history, roster.tag_of(address))


async def _entry(matcher: OutflowMatcher, roster: Roster) -> dict[str, Any]:
    row = roster.find(address := matcher.network.treasury)
    hashes = row.unknown if row else []
    is_standby = row is not None and row.standing is Standing.STANDBY
    return {
        "address": address,
        "state": row.state if row else "unopened",
        "standing": row and ("closed" if row.is_closed else row.standing),
        "acceptedUntil": row and row.accepted_until,
        # What keeps it from its next standing.
        "detail": (why_not_ready(row) or "") if is_standby else row.remaining if row else "",
        "unknownCount": len(hashes),
        "unknown": [await matcher.describe(each) for each in hashes[:MAX_DESCRIBED]],
    }


def _print_unknown(unknown: UnknownOutflow) -> None:
    deed = f"{'burned' if unknown.burn else 'sent'} {unknown.amount} to {unknown.recipient}"
    print(plain(f"  {unknown.tx_hash}  {deed if unknown.recipient else 'moved no USDC'}"))
    for label, names in (
        ("matches", [f"--{match.kind} {match.id}" for match in unknown.matches]),
        ("is", ["--move"] if unknown.is_move and not unknown.matches else []),
        ("pays the wallet of", unknown.merchants),
        ("could be --part-of", [] if unknown.matches else unknown.part_of),
        ("could be the same money as", [] if unknown.matches else unknown.at_risk),
    ):
        if names:
            print(f"      {label} {', '.join(names)}")


async def account(arguments: Arguments) -> int:
    _check_options(arguments)
    items: list[dict[str, str]] = []
    async with operating(arguments) as (settings, database), open_rpc(settings.outbound) as rpc:
        rosters = await treasuries.rosters(database, settings.networks.values())
        matchers = {
            (id, row.tag): _matcher(settings, database, rpc, roster, address)
            for id, roster in rosters.items()
            for row in roster.rows
            if (address := listed_as(roster.network, row.address))
        }
        halted = {
            tx_hash: (id, row.tag)
            for id, roster in rosters.items()
            for row in roster.listed
            for tx_hash in row.unknown
        }
        chosen = _chosen(arguments.hashes, list(halted))
        networks = {halted[tx_hash][0] for tx_hash in chosen}
        # A move is in two histories, and an outflow is charged to the deposits of all.
        for (id, _), matcher in matchers.items():
            if id in networks and not arguments.dry_run:
                await catch_up(database, matcher.network, treasury_of(rpc, matcher.network))
        taken: set[str] = set()
        for tx_hash in chosen:
            matcher = matchers[halted[tx_hash]]
            network = matcher.network
            verifier = adapter_of(network).verifier(network, rpc(network), wall_clock)
            signer = verifier.address(network.treasury)
            accountant = Accountant(matcher, signer, operator(), wall_clock)
            try:
                result, detail = await _account(arguments, matcher, accountant, tx_hash, taken)
            except AccountingRefused as refusal:
                result, detail = "refused", str(refusal)
            items.append(
                {"network": network.id, "txHash": tx_hash, "result": result, "detail": detail}
            )
            if not arguments.json:
                print(plain(f"{tx_hash}  {result}: {detail}"))
        left = sum(len(row.unknown) for row in await treasuries.load_all(database))
    if arguments.json:
        print_json({"items": items, "unknownCount": left})
    else:
        print(f"Unknown transactions left: {left}")
    return int(any(each["result"] == "refused" for each in items))


def _check_options(arguments: Arguments) -> None:
    if arguments.dry_run and not arguments.auto:
        raise CommandError("--dry-run: expected only with --auto")
    if arguments.with_unclaimed and not arguments.merchant:
        raise CommandError("--with-unclaimed: expected only with --merchant")
    if not (arguments.hashes or arguments.auto):
        raise CommandError("expected a HASH from `tollway treasury status`")
    if (arguments.payout or arguments.refund or arguments.deposit) and len(arguments.hashes) > 1:
        raise CommandError("expected one HASH: a payout, a refund or a return is one transaction")
    for option, id, prefixes in (
        ("--payout", arguments.payout, ("pay_",)),
        ("--refund", arguments.refund, ("stl_", "ref_")),
        ("--part-of", arguments.part_of, ("stl_",)),
    ):
        if id is not None and not id.lower().startswith(prefixes):
            prefix = " or ".join(prefixes)
            raise CommandError(f"{option}: expected an id that starts with {prefix}, got {id!r}")


def _chosen(given: list[str], halted: list[str]) -> list[str]:
    """Returns the given halting hashes in the chain's order, or all of them if none is given."""

    def bare(tx_hash: str) -> str:
        return tx_hash.lower().removeprefix("0x")

    known, wanted = set(map(bare, halted)), set(map(bare, given))
    for tx_hash in given:
        if bare(tx_hash) not in known:
            raise CommandError(f"{tx_hash} halts no treasury: see `tollway treasury status`")
    return [tx_hash for tx_hash in halted if bare(tx_hash) in wanted or not given]


async def _account(
    arguments: Arguments,
    matcher: OutflowMatcher,
    accountant: Accountant,
    tx_hash: str,
    taken: set[str],
) -> tuple[str, str]:
    saga_id, force = (arguments.payout or arguments.refund or "").lower(), arguments.force
    if arguments.merchant:
        return "accounted", await accountant.as_merchant(
            tx_hash, arguments.merchant, with_unclaimed=arguments.with_unclaimed, force=force
        )
    if arguments.part_of:
        return "accounted", await accountant.as_part(
            tx_hash, arguments.part_of.lower(), force=force
        )
    if arguments.withdrawal:
        return "accounted", await accountant.as_withdrawal(tx_hash)
    if arguments.deposit:
        return "accounted", await accountant.as_return(tx_hash, arguments.deposit)
    if arguments.move:
        return "accounted", await accountant.as_move(tx_hash)
    if arguments.auto and (await matcher.outflow(tx_hash)).amount:
        matches = [match for match in await matcher.matches(tx_hash) if match.id not in taken]
        if not matches and (successor := await matcher.successor_paid(tx_hash)):
            if arguments.dry_run:
                return "planned", f"a move to {successor}"
            return "accounted", await accountant.as_move(tx_hash)
        if (match := sole_match(matches)) is None:
            return "left", "it has several matches" if matches else "it has no match"
        taken.add(saga_id := match.id)
    if arguments.dry_run:
        return "planned", saga_id or "a transaction that moved no USDC"
    if saga_id:
        return "accounted", await accountant.as_saga(tx_hash, saga_id)
    if not (arguments.auto or arguments.operator):
        raise CommandError("expected an id")
    return "accounted", await accountant.as_operator(tx_hash, force=force)


async def withdraw(arguments: Arguments) -> int:
    amount = None if arguments.amount == "all" else arguments.amount
    async with operating(arguments) as (settings, database), open_rpc(settings.outbound) as rpc:
        network = network_of(settings, arguments.network)
        verifier = adapter_of(network).verifier(network, rpc(network), wall_clock)
        try:
            wallet = verifier.wallet(arguments.to.strip())
            if unlisted := why_unlisted(settings, network, wallet):
                raise ValueError(unlisted)
            if await verifier.room(wallet) < (amount or 1):
                raise ValueError("the wallet is at its limit")
        except (ValueError, Refusal) as error:
            raise CommandError(f"--to: {error}") from None
        try:
            payout = await withdrawal.withdraw(
                database, network, wallet, amount, operator(), wall_clock()
            )
        except AccountingRefused as refusal:
            raise CommandError(str(refusal)) from None
    made = {"payoutId": payout.id, "network": network.id, "to": wallet}
    print_record(arguments, made | {"amount": str(payout.amount)})
    return 0


async def write_off(arguments: Arguments) -> int:
    wanted = None if arguments.amount == "all" else arguments.amount
    async with operating(arguments) as (settings, database):
        network = network_of(settings, arguments.network)
        try:
            amount = await losses.write_off(database, network, wanted, operator(), wall_clock())
        except AccountingRefused as refusal:
            raise CommandError(str(refusal)) from None
    print_record(arguments, {"network": network.id, "writtenOff": str(amount)})
    return 0
