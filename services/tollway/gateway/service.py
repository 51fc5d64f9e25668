"""Puts the gateway together and opens its listeners."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Final

from msgspec.structs import replace

from tollway.chains.channels import authorizer_setting, contract_of
from tollway.config.approvers import check_approvers
from tollway.config.keyring import Keyring
from tollway.config.roles import Role
from tollway.gateway.catalogue import Catalogue
from tollway.gateway.channels.outcomes import Outcomes
from tollway.gateway.channels.requests import ChannelRequests
from tollway.gateway.channels.sales import Sales
from tollway.gateway.console.mount import mount
from tollway.gateway.context import GatewayContext
from tollway.gateway.listeners import LISTENERS, routes_of
from tollway.gateway.settle.charges import Charges
from tollway.gateway.settle.own_faults import OwnFaults
from tollway.gateway.settle.payments import Payments
from tollway.gateway.settle.routes import COSTS_SECONDS
from tollway.gateway.settle.screening import PaymentScreening
from tollway.gateway.settle.treasuries import Treasuries
from tollway.gateway.web.access import Authenticator
from tollway.gateway.web.http import application
from tollway.gateway.web.slashes import merge_slashes
from tollway.loops import repeat
from tollway.messages.envelopes import CHANNEL_CALLS_DECIDED_SUBJECT, PULLS_DECIDED_SUBJECT
from tollway.operations import wallet_changes
from tollway.operations.controls import Controls
from tollway.operations.merchants import Merchants
from tollway.operations.networks import Chains
from tollway.operations.settlements import Settlements
from tollway.runtime.connections import ConnectionLimits
from tollway.runtime.ops import connections_allowed, listening, metrics
from tollway.runtime.process import Process
from tollway.screening.sources import Sources, open_sources
from tollway.store.logins import open_as

# Beyond those with a request in hand: an ingress's idle pool, and requests on their way.
SPARE_CONNECTIONS: Final = 2048
ADMIN_CONNECTIONS: Final = 1024


async def start(process: Process, listeners: Sequence[str] = LISTENERS) -> None:
    """The process's own pool acts as the role of the first listener."""
    settings, database, clock = process.settings, process.database, process.clock
    chains = Chains(settings, process.rpc, clock)
    controls = Controls(settings, database, chains, clock)
    tokens = settings.gateway
    if "admin" not in listeners:
        tokens = replace(tokens, admin_token=None, admin_tokens=())
    own_faults = OwnFaults(process.chain_checks, process.clocks, process.reporter.refusals)
    screening = await open_sources(process) if "seller" in listeners else Sources()
    payments = Payments(
        settings, database, process.bus, chains, controls, clock, own_faults, screening
    )
    treasuries = Treasuries(settings, database, clock)
    screened = PaymentScreening(settings.screening, screening)
    channels = ChannelRequests(
        database,
        {
            id: contract_of(network, process.rpc(network), clock)
            for id, network in settings.networks.items()
            if authorizer_setting(network)
        },
        payments,
        Sales(settings, chains, controls, payments, treasuries, screened, clock),
        Outcomes(database, process.bus),
        own_faults,
        clock,
    )
    gateway = GatewayContext(
        settings=settings,
        database=database,
        bus=process.bus,
        clock=clock,
        chains=chains,
        controls=controls,
        payments=payments,
        channels=channels,
        screening=screening,
        charges=Charges(settings, database, chains, clock),
        catalogue=Catalogue(settings.discovery, database, clock),
        merchants=Merchants(settings, database, chains, clock),
        settlements=Settlements(settings, database, clock),
        authenticator=Authenticator(tokens, database),
        readiness=process.readiness,
        keyring=Keyring(settings.webhooks.encryption_keys),
    )
    contexts = dict.fromkeys(listeners, gateway)
    if len(contexts) > 1 and settings.roles.enabled:
        contexts["admin"] = await _as_admin(process, gateway)
    for network in settings.networks.values():
        process.spawn(process.watch_chain(network))
    if admin := contexts.get("admin"):
        check_approvers(settings)
        process.spawn(repeat(admin.merchants.wallet_changes.apply_due, wallet_changes.POLL_SECONDS))
    if "seller" in contexts:
        await process.bus.listen(PULLS_DECIDED_SUBJECT, gateway.payments.pulls_decided)
        await process.bus.listen(CHANNEL_CALLS_DECIDED_SUBJECT, channels.outcomes.wake)
        process.spawn(gateway.catalogue.run())
        if settings.fees.follow_cost:
            process.spawn(repeat(gateway.payments.routes.read_costs, COSTS_SECONDS))
        process.draining.push_async_callback(gateway.payments.claims.drain)
        process.draining.push_async_callback(gateway.overdue.drain)
    await _listen(process, contexts)


async def _as_admin(process: Process, gateway: GatewayContext) -> GatewayContext:
    """Returns the gateway with a second pool, so that the seller API never has the admin's role."""
    settings, chains, clock = gateway.settings, gateway.chains, gateway.clock
    database = await process.closing.enter_async_context(open_as(settings, Role.ADMIN, "admin"))
    process.readiness_checks.append(database.problem)
    return dataclasses.replace(
        gateway,
        database=database,
        controls=Controls(settings, database, chains, clock),
        merchants=Merchants(settings, database, chains, clock),
        settlements=Settlements(settings, database, clock),
    )


async def _listen(process: Process, contexts: Mapping[str, GatewayContext]) -> None:
    options, limits = process.settings.gateway, process.settings.limits
    # As many requests again as are in hand may wait for their keys to be looked up.
    wanted = limits.max_connections or 2 * limits.max_requests + SPARE_CONNECTIONS
    for_admin, for_sellers = connections_allowed([min(wanted, ADMIN_CONNECTIONS), wanted])
    for listener, address, setting, connections in (
        ("admin", options.admin_listen, "gateway.adminListen", for_admin),
        ("seller", options.listen, "gateway.listen", for_sellers),
    ):
        if (gateway := contexts.get(listener)) is None:
            continue
        # Requests in hand are never shed, so they must leave connections for others.
        in_hand = min(limits.max_requests, connections // 2)
        app = application(
            routes_of(listener),
            gateway.admit,
            replace(limits, max_requests=in_hand),
            refuse_unknown_fields=options.refuse_unknown_fields,
        )
        if listener == "admin":
            app.router.add_get("/metrics", metrics)
            mount(app, gateway)
        else:
            # It calls the route's handler itself, so it must come last.
            app.middlewares.append(merge_slashes)
        await process.draining.enter_async_context(
            listening(
                app,
                address,
                setting,
                reuse_port=options.reuse_port,
                drain_seconds=options.settle_wait_seconds + 2,
                limits=ConnectionLimits(connections, limits.header_seconds, limits.body_seconds),
            )
        )
