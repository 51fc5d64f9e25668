"""`tollway merchants`."""

import argparse
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from tollway.cli.common import (
    Arguments,
    CommandError,
    Commands,
    add_command,
    add_group,
    operating,
    operator,
    print_json,
    print_record,
    print_table,
    request_from,
)
from tollway.clock import wall_clock

if TYPE_CHECKING:
    from tollway.operations.merchants import Merchants


def register(commands: Commands) -> None:
    actions = add_group(commands, "merchants", "register and change merchants")
    _add_details(add_command(actions, "add", add, "register one, and print its API key"), new=True)
    add_command(actions, "list", list_all, "list them all")
    changing = add_command(actions, "update", update, "change one")
    changing.add_argument("id")
    _add_details(changing, new=False)
    changing.add_argument("--immediate", action="store_true", help="stop batching its payouts")
    changing.add_argument("--suspended", action=argparse.BooleanOptionalAction)
    add_command(actions, "pay-now", pay_now, "pay what has accrued").add_argument("id")


def _add_details(command: argparse.ArgumentParser, *, new: bool) -> None:
    command.add_argument("--wallet", required=new, help="where it is paid")
    command.add_argument("--network", required=new, help="the wallet's network, as a CAIP-2 id")
    command.add_argument("--name")
    command.add_argument("--threshold", help="batch payouts up to this many millionths of a USDC")
    command.add_argument("--max-age-seconds", type=int, help="and for at most this long")
    command.add_argument(
        "--pay-unclaimed",
        action=argparse.BooleanOptionalAction,
        help="pay out, rather than refund, a payment whose success no one claimed",
    )
    command.add_argument(
        "--keyless", action=argparse.BooleanOptionalAction, help="let its URL work without a key"
    )
    command.add_argument(
        "--discoverable",
        action=argparse.BooleanOptionalAction,
        help="list its resources in the public catalogue",
    )


def _details(arguments: Arguments) -> dict[str, object]:
    policy = {"threshold": arguments.threshold, "maxAgeSeconds": arguments.max_age_seconds}
    given = {name: value for name, value in policy.items() if value is not None}
    return {
        "wallet": arguments.wallet,
        "network": arguments.network,
        "name": arguments.name,
        "payout": given or None,
        "payUnclaimed": arguments.pay_unclaimed,
        "keyless": arguments.keyless,
        "discoverable": arguments.discoverable,
    }


@asynccontextmanager
async def _registry(arguments: Arguments) -> AsyncIterator["Merchants"]:
    from tollway.operations.merchants import Merchants
    from tollway.operations.networks import Chains
    from tollway.runtime.process import http_client, rpc_of

    async with operating(arguments) as (settings, database), http_client() as http:
        chains = Chains(settings, partial(rpc_of, http), wall_clock)
        yield Merchants(settings, database, chains, wall_clock)


async def add(arguments: Arguments) -> int:
    from tollway.operations.merchants import NewMerchant

    new = request_from(NewMerchant, **_details(arguments))
    async with _registry(arguments) as registry:
        print_record(arguments, await registry.add(new, operator()))
    return 0


async def update(arguments: Arguments) -> int:
    from tollway.operations.merchants import MerchantChange

    change = request_from(MerchantChange, suspended=arguments.suspended, **_details(arguments))
    if arguments.immediate:
        if change.payout:
            raise CommandError("--immediate contradicts --threshold")
        change.payout = None
    async with _registry(arguments) as registry:
        print_record(arguments, await registry.change(arguments.id, change, operator()))
    return 0


async def list_all(arguments: Arguments) -> int:
    async with _registry(arguments) as registry:
        page = await registry.page()
        while page.next_cursor:
            following = await registry.page(page.next_cursor)
            page.items += following.items
            page.next_cursor = following.next_cursor
    if arguments.json:
        print_json(page)
        return 0
    print_table(
        ("MERCHANT", "NAME", "NETWORK", "WALLET", "PAYOUTS", ""),
        (
            (
                *(m.merchant_id, m.name, m.network, m.wallet),
                f"at {m.payout.threshold} or {m.payout.max_age_seconds} s"
                if m.payout
                else "immediate",
                "suspended" if m.suspended else "",
            )
            for m in page.items
        ),
    )
    return 0


async def pay_now(arguments: Arguments) -> int:
    async with _registry(arguments) as registry:
        await registry.pay_now(arguments.id, operator())
    print_record(arguments, {"id": arguments.id, "signal": "pay_now"})
    return 0
