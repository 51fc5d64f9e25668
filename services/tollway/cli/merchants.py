"""`tollway merchants`."""

import argparse
from typing import Final

from tollway.cli import common, statements
from tollway.cli.common import Arguments, CommandError, Commands, add_command, add_group
from tollway.cli.connections import operating, operator, with_chains
from tollway.cli.output import print_listing, print_record
from tollway.clock import wall_clock
from tollway.operations.holds import Holds
from tollway.operations.merchants import MerchantChange, Merchants, MerchantView, NewMerchant

_FEES: Final = {
    "pull": "each payment",
    "transfer": "each payout on the same chain",
    "bridge": "each payout across chains",
    "rent": "opening its token account",
}


def register(commands: Commands) -> None:
    actions = add_group(commands, "merchants", "register and change merchants")
    _add_details(add_command(actions, "add", add, "register one, and print its API key"), new=True)
    listing = add_command(actions, "list", list_all, "list them all, or those that match")
    listing.add_argument("--search", default="", help="a name, an id or a wallet, or its start")
    changing = add_command(actions, "update", update, "change one")
    changing.add_argument("id")
    _add_details(changing, new=False)
    changing.add_argument("--immediate", action="store_true", help="stop batching its payouts")
    changing.add_argument("--usual-prices", action="store_true", help="drop its own prices")
    changing.add_argument("--suspended", action=argparse.BooleanOptionalAction)
    add_command(actions, "pay-now", pay_now, "pay what has accrued").add_argument("id")
    statements.add_actions(actions)


def _add_details(command: argparse.ArgumentParser, *, new: bool) -> None:
    command.add_argument("--wallet", required=new, help="where it is paid")
    command.add_argument("--network", required=new, help="the wallet's network, by id or by name")
    command.add_argument("--name")
    command.add_argument("--threshold", help="batch payouts up to this many millionths of a USDC")
    command.add_argument("--max-fee-bps", type=int, help="or until a payout costs under this share")
    command.add_argument("--max-age-seconds", type=int, help="and for at most this long")
    own = command.add_argument_group("its own prices", "These replace all that it had.")
    own.add_argument("--platform-bps", type=int, help="your share of each payment")
    own.add_argument("--margin-percent", type=int, help="on fees that follow cost")
    for name, what in _FEES.items():
        own.add_argument(f"--{name}-fee", help=f"millionths of a USDC for {what}")
    for flag, help in (
        ("--pay-unclaimed", "pay out, rather than refund, a payment whose success no one claimed"),
        ("--keyless", "let its URL work without a key"),
        ("--discoverable", "list its resources in the public catalogue"),
    ):
        command.add_argument(flag, action=argparse.BooleanOptionalAction, help=help)


def _given(**options: object) -> dict[str, object] | None:
    return {name: value for name, value in options.items() if value is not None} or None


def _details(arguments: Arguments) -> dict[str, object]:
    policy = _given(
        threshold=arguments.threshold,
        maxFeeBps=arguments.max_fee_bps,
        maxAgeSeconds=arguments.max_age_seconds,
    )
    prices = _given(
        platformBps=arguments.platform_bps,
        marginPercent=arguments.margin_percent,
        **{name: getattr(arguments, f"{name}_fee") for name in _FEES},
    )
    return {
        "wallet": arguments.wallet,
        "network": arguments.network,
        "name": arguments.name,
        "payout": policy,
        "prices": prices,
        "payUnclaimed": arguments.pay_unclaimed,
        "keyless": arguments.keyless,
        "discoverable": arguments.discoverable,
    }


async def add(arguments: Arguments) -> int:
    new = common.request_from(NewMerchant, **_details(arguments))
    async with with_chains(Merchants, arguments) as merchants:
        print_record(arguments, await merchants.add(new, operator()))
    return 0


async def update(arguments: Arguments) -> int:
    details = _details(arguments)
    change = common.request_from(MerchantChange, suspended=arguments.suspended, **details)
    if arguments.immediate:
        if change.payout:
            raise CommandError("--immediate contradicts --threshold and --max-fee-bps")
        change.payout = None
    if arguments.usual_prices:
        if change.prices:
            raise CommandError("--usual-prices contradicts prices of its own")
        change.prices = None
    async with with_chains(Merchants, arguments) as merchants:
        print_record(arguments, await merchants.change(arguments.id, change, operator()))
    return 0


async def list_all(arguments: Arguments) -> int:
    matching = getattr(arguments, "search", "")
    async with with_chains(Merchants, arguments) as merchants:
        page = await merchants.page(matching=matching)
        while page.next_cursor:
            following = await merchants.page(page.next_cursor, matching)
            page.items += following.items
            page.next_cursor = following.next_cursor
    async with operating(arguments) as (settings, database):
        await Holds(settings, database, wall_clock).mark_merchants(page.items)
    header = ("MERCHANT", "NAME", "NETWORK", "WALLET", "PAYOUTS", "")
    print_listing(arguments, page, header, map(_row, page.items))
    return 0


def _row(view: MerchantView) -> tuple[str, ...]:
    policy, state = view.payout, "suspended" if view.suspended else ""
    if pending := view.pending_wallet_change:
        state = f"{state} changing to {pending.wallet}".strip()
    payouts = "immediate"
    if policy:
        cheap = policy.max_fee_bps and f"a fee under {policy.max_fee_bps / 100:g}%"
        whens = (policy.threshold, cheap, f"{policy.max_age_seconds} s")
        payouts = "at " + " or ".join(str(when) for when in whens if when)
    if view.prices:
        state = f"{state} own prices".strip()
    if view.held:
        state = f"{state} held: {view.held.reason}".strip()
    return view.merchant_id, view.name, view.network, view.wallet, payouts, state


async def pay_now(arguments: Arguments) -> int:
    async with with_chains(Merchants, arguments) as merchants:
        print_record(arguments, await merchants.pay_now(arguments.id, operator()))
    return 0
