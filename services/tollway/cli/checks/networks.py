"""One network's nodes, contracts, keys and gas."""

import asyncio
from collections.abc import AsyncIterator

import aiohttp

from tollway.chains.families import adapter_of
from tollway.chains.network import Network
from tollway.chains.ports import Keys, Misconfigured, Treasury, Unavailable
from tollway.chains.rpc import JsonRpc
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.stellar.settings import StellarNetwork
from tollway.cli.checks.findings import Finding, failed, is_here, not_checked, ok, warning
from tollway.clock import wall_clock
from tollway.config.secrets import ConfigError, keys_of, reveal
from tollway.runtime.process import rpc_of


async def check_network(network: Network, http: aiohttp.ClientSession) -> AsyncIterator[Finding]:
    id, adapter = network.id, await asyncio.to_thread(adapter_of, network)
    table = f'networks."{id}"'
    try:
        rpc = rpc_of(http, network)
        nodes = [adapter.treasury(network, node, wall_clock) for node in rpc.each()]
    except (ConfigError, Misconfigured) as error:
        yield failed(f"{id} settings", error, f"correct it in {table}")
        return

    outcomes = await asyncio.gather(*(node.check() for node in nodes), return_exceptions=True)
    sound = [node for node, outcome in zip(nodes, outcomes, strict=True) if outcome is None]
    for number, outcome in enumerate(outcomes):
        check = f"{id} rpcUrls[{number}]"
        if outcome is None:
            yield await _check_sound_node(check, network, rpc.each()[number])
        elif isinstance(outcome, Misconfigured):
            # Each node was asked alone, so it takes itself for the first.
            detail = str(outcome).replace("rpcUrls[0]", "it").replace("entry 1 of rpcUrls", "it")
            yield failed(check, detail, f"correct this URL, or what it names in {table}")
        elif isinstance(outcome, Unavailable):
            mend = "check the URL and its key, and that the node is in reach"
            yield (warning if sound else failed)(check, outcome, mend)
        else:
            raise outcome

    yield _check_key(network, rpc, "treasuryKey", network.treasury_key)
    yield _check_key(network, rpc, "gasKeys", network.gas_keys)
    if isinstance(network, SolanaNetwork):
        yield _check_lookup_table(network, seen=bool(sound))
    try:
        yield await _check_gas(network, sound[0]) if sound else not_checked(f"{id} gas", "no node")
    except Unavailable as error:
        yield failed(f"{id} gas", error, "check the node, and try again")


async def _check_sound_node(check: str, network: Network, node: JsonRpc) -> Finding:
    """The services start without `getTransactions`, and need it only on a bad day."""
    if isinstance(network, StellarNetwork):
        try:
            held = await node.call("getHealth", None)
            # Between the ends, so that every backend has it.
            start = (held["oldestLedger"] + held["latestLedger"]) // 2
            await node.call("getTransactions", {"startLedger": start, "pagination": {"limit": 1}})
        except Unavailable as error:
            mend = "use a node that serves it, or money can wait for evidence"
            return warning(check, f"getTransactions was not served: {error}", mend)
    return ok(check, f"{network.name}, with its USDC and CCTP contracts")


def _check_key(network: Network, rpc: JsonRpc, setting: str, reference: str | None) -> Finding:
    check = f"{network.id} {setting}"
    if reference is None or not is_here(reference):
        return not_checked(check, f"{reference} is not here" if reference else "it is not set here")
    try:
        is_treasurys = setting == "treasuryKey"
        keys = (
            Keys(treasury=reveal(reference)) if is_treasurys else keys_of(network, treasury=False)
        )
        adapter_of(network).chain(network, rpc, wall_clock, keys)
    except (ConfigError, Misconfigured) as error:
        return failed(check, error, f"put the right key in {reference}, or correct the address")
    return ok(check, "fits treasury" if is_treasurys else f"{len(keys.gas)} fit gasAddresses")


def _check_lookup_table(network: SolanaNetwork, *, seen: bool) -> Finding:
    """A node that passes its own check has shown that the table is in service."""
    check = f"{network.id} lookupTable"
    if network.lookup_table is None:
        mend = "set it to the address that `tollway solana lookup-table` prints"
        return failed(check, "without one, no mint fits in a transaction", mend)
    return ok(check, network.lookup_table) if seen else not_checked(check, "no node")


async def _check_gas(network: Network, node: Treasury) -> Finding:
    check = f"{network.id} gas"
    # On Stellar the gas accounts pay for the treasury's transactions too.
    treasury = () if isinstance(network, StellarNetwork) else (network.treasury,)
    payers = (*treasury, *network.gas_addresses)
    empty = [address for address in payers if not await node.gas_balance(address)]
    if not empty:
        return ok(check, f"{len(payers)} accounts hold some")
    stops_work = network.treasury in empty or set(network.gas_addresses) <= set(empty)
    detail = f"{', '.join(empty)} cannot pay for gas"
    return (failed if stops_work else warning)(check, detail, "send each the chain's own coin")
