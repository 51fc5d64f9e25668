"""`tollway pauses` and `tollway denied`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from tollway.cli.common import (
    Arguments,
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
from tollway.store.controls import Kind

if TYPE_CHECKING:
    from tollway.operations.controls import Controls


def register(commands: Commands) -> None:
    pauses = add_group(commands, "pauses", "pause and resume a network or a merchant")
    denied = add_group(commands, "denied", "keep the deny list of addresses")
    for actions, (setting, lifting), subject, addresses in (
        (pauses, ("pause", "resume"), "NETWORK|MERCHANT", False),
        (denied, ("add", "remove"), "ADDRESS", True),
    ):
        barring = add_command(actions, setting, bar, "refuse its new payments")
        barring.add_argument("--reason", help="a note for the journal")
        for command in (barring, add_command(actions, lifting, lift, "accept them again")):
            command.add_argument("subject", metavar=subject)
            command.set_defaults(addresses=addresses)
        add_command(actions, "list", list_all, "list them").set_defaults(addresses=addresses)


@asynccontextmanager
async def _controls(arguments: Arguments) -> AsyncIterator["Controls"]:
    from tollway.operations.controls import Controls
    from tollway.operations.networks import Chains
    from tollway.runtime.process import http_client, rpc_of

    async with operating(arguments) as (settings, database), http_client() as http:
        chains = Chains(settings, partial(rpc_of, http), wall_clock)
        yield Controls(settings, database, chains, wall_clock)


def _kind(arguments: Arguments) -> Kind:
    if arguments.addresses:
        return Kind.ADDRESS
    return Kind.MERCHANT if arguments.subject.strip().lower().startswith("mer_") else Kind.NETWORK


async def bar(arguments: Arguments) -> int:
    from tollway.operations.controls import Why

    reason = request_from(Why, reason=arguments.reason).reason
    async with _controls(arguments) as controls:
        standing = await controls.bar(_kind(arguments), arguments.subject, operator(), reason)
    print_record(arguments, standing)
    return 0


async def lift(arguments: Arguments) -> int:
    async with _controls(arguments) as controls:
        standing = await controls.lift(_kind(arguments), arguments.subject, operator())
    print_record(arguments, standing)
    return 0


async def list_all(arguments: Arguments) -> int:
    async with _controls(arguments) as controls:
        standing = await controls.standing()
    found = [bar for bar in standing if (bar.kind is Kind.ADDRESS) == arguments.addresses]
    if arguments.json:
        print_json({"items": found})
    else:
        rows = ((b.subject, f"{b.since:%F %T}", b.sender, b.reason) for b in found)
        print_table(("WHAT", "SINCE", "BY", "REASON"), rows)
    return 0
