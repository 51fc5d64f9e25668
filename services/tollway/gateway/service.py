"""Puts the gateway together and opens its two listeners."""

from tollway.gateway.catalogue import Catalogue
from tollway.gateway.console.mount import mount
from tollway.gateway.context import GatewayContext
from tollway.gateway.listeners import routes_of
from tollway.gateway.settle.charges import Charges
from tollway.gateway.settle.payments import Payments
from tollway.gateway.web.access import Authenticator
from tollway.gateway.web.http import application
from tollway.messages.envelopes import PULLS_DECIDED_SUBJECT
from tollway.operations.controls import Controls
from tollway.operations.merchants import Merchants
from tollway.operations.networks import Chains
from tollway.operations.settlements import Settlements
from tollway.runtime.ops import listening, metrics
from tollway.runtime.process import Process


async def start(process: Process) -> None:
    settings, database, clock = process.settings, process.database, process.clock
    chains = Chains(settings, process.rpc, clock)
    controls = Controls(settings, database, chains, clock)
    gateway = GatewayContext(
        settings=settings,
        database=database,
        bus=process.bus,
        clock=clock,
        chains=chains,
        controls=controls,
        payments=Payments(settings, database, process.bus, chains, controls, clock),
        charges=Charges(settings, database, chains, clock),
        catalogue=Catalogue(settings.discovery, database, clock),
        merchants=Merchants(settings, database, chains, clock),
        settlements=Settlements(settings, database, clock),
        authenticator=Authenticator(settings.gateway, database),
        readiness=process.readiness,
    )
    await process.bus.listen(PULLS_DECIDED_SUBJECT, gateway.payments.claims.wake)
    process.spawn(gateway.catalogue.run())
    for network in settings.networks.values():
        process.spawn(process.check_chain(network))

    options = settings.gateway
    admin, seller = (
        application(
            routes_of(listener),
            gateway.admit,
            settings.limits,
            refuse_unknown_fields=options.refuse_unknown_fields,
        )
        for listener in ("admin", "seller")
    )
    admin.router.add_get("/metrics", metrics)
    mount(admin, gateway)
    process.draining.push_async_callback(gateway.payments.claims.drain)
    for app, address, setting in (
        (admin, options.admin_listen, "gateway.adminListen"),
        (seller, options.listen, "gateway.listen"),
    ):
        drain_seconds = options.settle_wait_seconds + 2
        await process.draining.enter_async_context(
            listening(
                app, address, setting, reuse_port=options.reuse_port, drain_seconds=drain_seconds
            )
        )
