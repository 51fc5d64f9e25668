"""One network's nodes, contracts, keys and gas."""

import asyncio
from collections.abc import AsyncIterator, Iterable

import aiohttp

from tollway.chains.families import adapter_of, family_of
from tollway.chains.findings import Finding, failed, not_checked, ok, warning
from tollway.chains.network import Network
from tollway.chains.ports import Keys, Misconfigured, Treasury, Unavailable
from tollway.cli.checks.keys import check_keys
from tollway.clock import wall_clock
from tollway.config.connections import Outbound
from tollway.config.secrets import ConfigError
from tollway.operations.burns import check_burns
from tollway.runtime.process import rpc_of
from tollway.runtime.sending import chain_of


async def check_network(
    network: Network,
    http: aiohttp.ClientSession,
    networks: Iterable[Network] = (),
    outbound: Outbound | None = None,
) -> AsyncIterator[Finding]:
    """`networks` are all that are configured, to which this one must be able to burn."""
    id, adapter = network.id, adapter_of(network)
    table = f'networks."{id}"'
    try:
        rpc = rpc_of(http, network)
        chain_of(network, rpc, wall_clock, Keys())  # As a sender starts.
        nodes = [adapter.treasury(network, node, wall_clock) for node in rpc.each()]
    except (ConfigError, Misconfigured) as error:
        yield failed(f"{id} settings", error, f"correct it in {table}")
        return

    outcomes = await asyncio.gather(*(node.check() for node in nodes), return_exceptions=True)
    sound = [node for node, outcome in zip(nodes, outcomes, strict=True) if outcome is None]
    by_name = {f"{id} rpcUrls[{number}]": node for number, node in enumerate(rpc.each())}
    results = dict(zip(by_name, outcomes, strict=True))
    passed = {name: node for name, node in by_name.items() if results[name] is None}
    # The family's probes come last, since they may get a node to throttle.
    try:
        gas = await _check_gas(network, sound[0]) if sound else not_checked(f"{id} gas", "no node")
    except Unavailable as error:
        gas = failed(f"{id} gas", error, "check the node, and try again")
    burns = [
        await check_burns(adapter.verifier(network, node, wall_clock), network, networks)
        for node in list(passed.values())[:1]
    ]
    own = {finding.check: finding for finding in await adapter.checks(network, passed)}
    for check, outcome in results.items():
        if outcome is None:
            yield own.pop(check, ok(check, f"{network.name}, with its USDC and CCTP contracts"))
        elif isinstance(outcome, Misconfigured):
            # Each node was asked alone, so it takes itself for the first.
            detail = str(outcome).replace("rpcUrls[0]", "it").replace("entry 1 of rpcUrls", "it")
            yield failed(check, detail, f"correct this URL, or what it names in {table}")
        elif isinstance(outcome, Unavailable):
            mend = "check the URL and its key, and that the node is in reach"
            yield (warning if sound else failed)(check, outcome, mend)
        else:
            # One network's odd answer must not hide what the other checks found.
            detail = f"its answer cannot be read ({type(outcome).__name__})"
            yield failed(check, detail, f"check that the URL is that of a node of {network.name}")

    for finding in await check_keys(network, rpc, outbound or Outbound()):
        yield finding
    for finding in (*own.values(), gas, *burns):
        yield finding


async def _check_gas(network: Network, node: Treasury) -> Finding:
    check = f"{network.id} gas"
    treasuries = network.treasury_addresses if family_of(network.id).treasury_pays_gas else ()
    payers = (*treasuries, *network.gas_addresses)
    empty = [address for address in payers if not await node.gas_balance(address)]
    if not empty:
        return ok(check, f"{len(payers)} accounts hold some")
    # Of several treasuries, the check on payouts knows whether the current one is empty.
    stops_work = any(
        each and set(each) <= set(empty) for each in (treasuries, network.gas_addresses)
    )
    detail = f"{', '.join(empty)} cannot pay for gas"
    return (failed if stops_work else warning)(check, detail, "send each the chain's own coin")
