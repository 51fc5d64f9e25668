"""What commands connect to, and who they act as."""

import getpass
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import Movement, Treasury
from tollway.chains.rpc import JsonRpc
from tollway.cli.common import Arguments, CommandError, settings_of
from tollway.cli.output import print_json
from tollway.clock import Clock, wall_clock
from tollway.config.connections import Outbound
from tollway.config.settings import Settings
from tollway.operations.audit.history import catch_up
from tollway.operations.errors import ApiError
from tollway.operations.networks import Chains
from tollway.store.database import Database, open_database
from tollway.store.schema import missing_migrations
from tollway.store.treasuries import check_treasuries

NATS_SECONDS = 15

_T = TypeVar("_T")


@asynccontextmanager
async def operating(arguments: Arguments) -> AsyncIterator[tuple[Settings, Database]]:
    """Yields the settings and the database, on which commands work with no gateway up."""
    settings = settings_of(arguments)
    async with open_database(settings.database, "cli", may_be_read_only=True) as database:
        if await missing_migrations(database):
            raise CommandError("the database's schema is behind: run `tollway migrate`")
        await check_treasuries(database, settings.networks.values())
        try:
            yield settings, database
        except ApiError as error:
            if getattr(arguments, "json", False):
                print_json(error.problem)
            raise CommandError(str(error)) from None


@asynccontextmanager
async def open_rpc(outbound: Outbound | None = None) -> AsyncIterator[Callable[[Network], JsonRpc]]:
    """Yields a function that returns the client for a network's nodes."""
    # It brings in OpenTelemetry, which would slow the start of every command.
    from tollway.runtime.outbound import http_client
    from tollway.runtime.process import rpc_of

    async with http_client(outbound) as http:
        yield partial(rpc_of, http)


@asynccontextmanager
async def treasuries_of(settings: Settings) -> AsyncIterator[dict[str, Treasury]]:
    async with open_rpc(settings.outbound) as rpc:
        yield {id: treasury_of(rpc, network) for id, network in settings.networks.items()}


def treasury_of(rpc: Callable[[Network], JsonRpc], network: Network) -> Treasury:
    return adapter_of(network).treasury(network, rpc(network).for_history(), wall_clock)


async def read_histories(
    database: Database, rpc: Callable[[Network], JsonRpc], network: Network
) -> list[Movement]:
    """Books what is final in each of a network's treasuries, and returns what is not."""
    unconfirmed: list[Movement] = []
    for own in map(network.with_treasury, network.treasury_addresses):
        unconfirmed += await catch_up(database, own, treasury_of(rpc, own)) or ()
    return unconfirmed


@asynccontextmanager
async def with_chains(
    kind: Callable[[Settings, Database, Chains, Clock], _T], arguments: Arguments
) -> AsyncIterator[_T]:
    """Yields operations that need the chains too, such as `Merchants`."""
    async with operating(arguments) as (settings, database), open_rpc(settings.outbound) as rpc:
        yield kind(settings, database, Chains(settings, rpc, wall_clock), wall_clock)


def operator() -> str:
    """Returns the name under which the journal records this user's commands."""
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):  # A container's user often has no name.
        return f"cli:{os.getuid()}"
