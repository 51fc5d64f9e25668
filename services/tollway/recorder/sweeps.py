"""Books sweeps sooner than the audit would, while a payout or a refund waits for one."""

from functools import partial

from cachetools import cached

from tollway.chains.channels import authorizer_setting
from tollway.chains.network import Network
from tollway.loops import repeat
from tollway.operations.audit.history import catch_up
from tollway.runtime.process import Process
from tollway.store.channels import sweeps
from tollway.store.rosters import listed_as


async def start(process: Process) -> None:
    treasury_of = cached({}, key=lambda network: (network.id, network.treasury))(process.treasury)

    async def book(network: Network) -> None:
        for receiver in await sweeps.needed(process.database, network.id):
            if address := listed_as(network, receiver):
                one = network.with_treasury(address)
                await catch_up(process.database, one, treasury_of(one))

    for network in filter(authorizer_setting, process.settings.networks.values()):
        process.spawn(repeat(partial(book, network), network.treasury_watch_seconds))
