"""Holds a sender's commands against the database: anyone on the bus can publish one."""

import logging
from collections.abc import AsyncIterator, Sequence
from typing import Final

from tollway.chains.network import Network
from tollway.loops import Batcher
from tollway.messages.envelopes import Command
from tollway.messages.outcomes import Failed, Outcome, Waiting
from tollway.messages.steps import Step
from tollway.runtime.worker import Handler
from tollway.saga.commands import task_for
from tollway.saga.records import Saga, Settlement
from tollway.store import sagas
from tollway.store.database import Database
from tollway.store.rosters import same_address

log = logging.getLogger(__name__)

# A failed payment into a treasury that has since been dropped would else be refused every minute.
WATCH_AGAIN_SECONDS: Final = 86_400


def why_unfounded(command: Command, saga: Saga | None, network: Network, step: Step) -> str | None:
    """Why the command is not what the saga's row calls for at this step and network, or None."""
    if saga is None:
        return "the database has no such saga"
    try:
        task = task_for(saga, step)
    except ValueError:
        return "its saga has not reached that step"
    its_network = saga.seller_network if step is Step.MINT else saga.network
    if (command.task, command.step, network.id) != (task, step, its_network):
        return "the command differs from what the database holds"
    if isinstance(saga, Settlement) and step is Step.PULL:
        return _why_no_pull(saga, network)
    return None


def _why_no_pull(settlement: Settlement, network: Network) -> str | None:
    """The gateway wrote the row. Its pull's proof is what lets money leave the treasury."""
    if settlement.decimals != network.decimals:
        return "the payment is not in this network's units"
    if _is_treasury(network, settlement.payment.payer):
        return "a treasury's own transfer is no payment"
    if not (settlement.direct or _is_treasury(network, settlement.payment.pay_to)):
        return "the payment is not to a treasury in this service's settings"
    return None


def _is_treasury(network: Network, address: str) -> bool:
    return any(same_address(network.id, address, ours) for ours in network.treasury_addresses)


class Vetting:
    def __init__(self, database: Database, network: Network) -> None:
        self._database = database
        self._network = network
        self._saga = Batcher(self._load)

    async def perform(
        self, step: Step, handler: Handler, command: Command
    ) -> AsyncIterator[Outcome]:
        """Gives the handler of `step` only what a saga calls for."""
        saga = await self._saga(command.saga_id)
        if why := why_unfounded(command, saga, self._network, step):
            log.warning("refusing %s: %s", command.message_id, why)
            yield Waiting(WATCH_AGAIN_SECONDS) if command.watch_only else Failed(why)
            return
        async for outcome in handler(command):
            yield outcome

    async def _load(self, ids: list[str]) -> Sequence[Saga | None]:
        found = {saga.id: saga for saga in await sagas.load(self._database, set(ids))}
        return [found.get(id) for id in ids]
