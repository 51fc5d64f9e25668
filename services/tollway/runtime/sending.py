"""What the puller, the burner and the minter share: a sender for each network."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from tollway.chains.agreement.chain import AgreeingChain
from tollway.chains.families import FinalityAdapter, adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import Chain, Finality, Keys
from tollway.chains.rpc import JsonRpc
from tollway.chains.sender.sender import Sender
from tollway.chains.sender.waits import WaitStore
from tollway.clock import Clock
from tollway.config.secrets import ConfigError, keys_of
from tollway.messages.steps import Step
from tollway.runtime.process import Process
from tollway.runtime.vetting import Vetting
from tollway.runtime.worker import Handler, serve_step
from tollway.store.attempts import SqlAttemptStore
from tollway.store.held import HoldRules
from tollway.store.waits import SqlWaitStore


def chain_of(network: Network, rpc: JsonRpc, clock: Clock, keys: Keys) -> Chain[Any]:
    """The network's `Chain`, whose verdicts wait for two providers if the settings ask for that."""
    adapter = adapter_of(network)
    chain = adapter.chain(network, rpc, clock, keys)
    if not network.require_agreement:
        return chain
    if not rpc.has_independent_urls:
        why = "expected two rpcUrls or more, each of another provider"
        raise ConfigError(f'networks."{network.id}".requireAgreement: {why}')
    # They sign nothing that is sent. Solana needs the keys to know a pull's hash.
    each = [adapter.chain(network, node, clock, keys) for node in rpc.each_checked()]
    return AgreeingChain(network, chain, each)


def sender_for(
    process: Process,
    network: Network,
    *,
    treasury: bool,
    wrap: Callable[[Network, Chain[Any]], Chain[Any]] = lambda _, chain: chain,
    keys: Keys | None = None,
    tag: str = "",
) -> tuple[Sender, Chain[Any]]:
    """`keys` are from `process.keys.open`. Without them, only keys in memory can sign."""
    keys = keys or keys_of(network, treasury=treasury)
    # The watcher shares it, and with it the choice of node and the provider's limits.
    rpc = process.rpc(network)
    chain = chain_of(network, rpc, process.clock, keys)
    journal = SqlAttemptStore(
        process.database,
        network,
        process.service,
        treasury=treasury,
        tag=tag,
        hold_rules=HoldRules.of(process.settings),
    )
    sender = Sender(
        network,
        wrap(network, chain),
        journal,
        process.clock,
        signs_remotely=keys.are_remote,
        tag=tag,
        watching=_watching(process, network, rpc, tag),
    )
    return sender, chain


def _watching(
    process: Process, network: Network, rpc: JsonRpc, tag: str
) -> tuple[Finality, WaitStore] | None:
    if not isinstance(adapter := adapter_of(network), FinalityAdapter):
        return None
    store = SqlWaitStore(process.database, network, process.service, tag)
    return adapter.finality(network, rpc, process.clock), store


async def send_on(
    process: Process,
    network: Network,
    handlers: Mapping[Step, Handler],
    *loops: Callable[[], Awaitable[object]],
) -> None:
    """Starts nothing until the chain has shown that it is the configured one."""
    await process.check_chain(network)
    vetted = Vetting(process.database, network).perform
    await asyncio.gather(
        *(serve_step(process, s, network.id, partial(vetted, s, h)) for s, h in handlers.items()),
        *(loop() for loop in loops),
    )


async def start_with_gas_keys(
    process: Process, step: Step, *jobs: Callable[[Network, Sender], Awaitable[None]]
) -> None:
    """Each job shares its network's sender."""

    async def serve(network: Network) -> None:
        keys = await process.keys.open(network, treasury=False)
        sender, _ = sender_for(process, network, treasury=False, keys=keys)
        loops = (partial(job, network, sender) for job in jobs)
        await send_on(process, network, {step: sender.perform}, sender.run, *loops)

    for network in process.networks:
        process.spawn(serve(network))
