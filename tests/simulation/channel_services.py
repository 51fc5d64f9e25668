"""What each service does for channels: the real code, wired to the models."""

import asyncio
from contextlib import nullcontext
from functools import partial
from itertools import count
from types import SimpleNamespace

from tests.simulation import rotation
from tests.simulation.chains import Evm
from tests.simulation.channel_contract import CONTRACT
from tests.simulation.channel_node import AUTHORIZER_KEY, ChannelNode
from tests.simulation.treasuries import ask, roster_of
from tollway.chains.ports import Offer, Refusal, Terms
from tollway.gateway.channels.outcomes import Outcomes
from tollway.gateway.channels.requests import ChannelRequests, Presented
from tollway.gateway.settle.named_addresses import check_named
from tollway.loops import Outage, repeat
from tollway.messages.calls import Payment
from tollway.operations.addresses import NetworkAddresses
from tollway.operations.audit.history import copy_movements
from tollway.puller.channel_calls import ChannelCalls
from tollway.puller.channel_watch import ChannelWatch
from tollway.runtime.process import until_answered
from tollway.saga.channels.calls import Deposit
from tollway.store.channels import authorizers, sweeps

REQUEST_SECONDS = 40
# The audit books the sweeps that no payout waits for.
LOOKS_PER_AUDIT = 3


def start_puller(service, ledger, sender):
    network, node, has_new = ledger.network, ChannelNode(ledger, service), asyncio.Event()
    process = SimpleNamespace(
        database=service.store,
        clock=service.clock,
        bus=service.bus,
        settings=SimpleNamespace(holds=SimpleNamespace(deny_list=True)),
    )

    async def send():
        publish = partial(authorizers.publish, service.store, network.id, [AUTHORIZER_KEY])
        await until_answered("opening the authorizer keys", publish)
        await ChannelCalls(process, network, sender, node, None).run(has_new)

    watch = ChannelWatch(service.store, network, node, service.clock, has_new.set)
    service.spawn(send())
    service.spawn(repeat(watch.watch, network.treasury_watch_seconds))


def start_recorder(service, ledger):
    database, network, looks = service.store, ledger.network, count()

    async def book():
        is_audit = next(looks) % LOOKS_PER_AUDIT == 0
        wanted = await sweeps.needed(database, network.id)
        for address in network.treasury_addresses if is_audit else wanted:
            if row := roster_of(database.database, network).find(address):
                one = network.with_treasury(address)
                await copy_movements(database, one, Evm(ledger, service, treasury=address))
                await sweeps.book(database, one, row, CONTRACT)

    service.spawn(repeat(book, network.treasury_watch_seconds))


async def _allow(*_):
    pass


class _Addresses:
    def __init__(self, store, network):
        self._store, self._network = store, network

    async def recent(self, _):
        await ask(self._store)
        roster = roster_of(self._store.database, self._network)
        return NetworkAddresses(
            roster=roster, treasury=roster.advertised, gas=(), retired_gas={}, network=self._network
        )

    fresh = recent


class _Sales:
    """Of what can bar a sale, only the treasury's standing is here."""

    def __init__(self, sim, network, addresses):
        self._sim, self._network, self._addresses = sim, network, addresses

    async def check(self, channel, merchant, price, deposit):
        parties = {"payer": channel.config.payer, "pay_to": channel.config.receiver}
        sale = Payment(
            network=channel.network, identity=channel.id, amount=price, authorization=b"", **parties
        )
        await check_named(self._addresses, Offer(sale, True), merchant)
        rotation.treasury_for(self._sim, self._network, sale)

    check_parties = check_refund = _allow


class Gateway:
    """The real `ChannelRequests`, behind a route's timeout. It hears no announcement, and polls."""

    def __init__(self, service, ledger):
        self.service, self._sim, self._network = service, service.sim, ledger.network
        store, addresses = service.store, _Addresses(service.store, ledger.network)
        self._requests = ChannelRequests(
            store,
            {ledger.network.id: ChannelNode(ledger, service)},
            SimpleNamespace(
                addresses=addresses,
                limiter=SimpleNamespace(meter=_allow),
                kinds=SimpleNamespace(require=_allow),
            ),
            _Sales(service.sim, ledger.network, addresses),
            Outcomes(store, service.bus),
            SimpleNamespace(named=lambda *_: nullcontext()),
            service.clock,
        )

    def ask(self, merchant_id, request, caller, price):
        """Gives the future reply of /settle, or of /verify if there is no caller."""
        reply = self._sim.loop.create_future()
        terms = Terms(asset="usdc", pay_to="", amount=price, max_timeout_seconds=0)
        merchant = self._sim.database.tables.merchants[merchant_id]
        asked = Presented(request=request, terms=terms, network=self._network.id, merchant=merchant)
        self.service.spawn(self._serve(asked, caller, reply))
        return reply

    async def _serve(self, asked, caller, reply):
        requests, checks = self._requests, self._sim.checks.channels
        checks.asked(asked.request)
        check_balances = checks.expect_balances()
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                if caller:
                    answer = await requests.settle(asked, caller, lambda: not reply.done())
                else:
                    answer = (await requests.verify(asked)).state
        except (Outage, Refusal, TimeoutError) as error:
            if not reply.done():
                reply.set_exception(error)
            return
        if not reply.done():
            check_balances(answer.states if caller else {asked.request.row.channel_id: answer})
            checks.answered(asked.request, caller)
            reply.set_result(answer)
        elif caller and answer.call and isinstance(answer.call.task, Deposit):
            await requests.give_back(answer.call, caller)
