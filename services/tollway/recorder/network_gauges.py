"""Exports what only a network's nodes can tell: its time, and how long its gas will last."""

import asyncio
import math
from typing import Final

from prometheus_client import Gauge

from tollway.chains.families import adapter_of, family_of
from tollway.chains.network import Network
from tollway.chains.ports import Treasury
from tollway.runtime.process import Process
from tollway.store import gauges, treasuries

_BY_ACCOUNT: Final = ("network", "role", "address")
GAS: Final = Gauge("tollway_gas_balance", "In the chain's coin", _BY_ACCOUNT)
GAS_LASTS: Final = Gauge("tollway_gas_lasts_seconds", "At the last hour's rate", _BY_ACCOUNT)


async def checked_node(process: Process, network: Network) -> Treasury:
    """Waits for the chain to pass its check. The ledger and the webhooks need none."""
    await asyncio.to_thread(adapter_of, network)  # Importing an SDK takes a second.
    await process.check_chain(network, is_needed=False)
    return process.treasury(network)


async def read_gas(process: Process, network: Network, node: Treasury) -> None:
    family = family_of(network.id)
    rates = await gauges.gas_per_second(process.database, network.id)
    roster = await treasuries.roster(process.database, network)
    for address in (*network.treasury_addresses, *network.gas_addresses):
        is_treasury = address in network.treasury_addresses
        labels = (network.id, "treasury" if is_treasury else "gas", address)
        if (row := roster.find(address)) and row.is_closed:
            # It needs no more gas, so it must raise no alert for having none.
            GAS.remove(*labels)
            GAS_LASTS.remove(*labels)
            continue
        balance = await node.gas_balance(address)
        GAS.labels(*labels).set(balance / 10**family.gas_decimals)
        if family.treasury_pays_gas or not is_treasury:
            rate = rates.get(address.lower(), 0)
            GAS_LASTS.labels(*labels).set(balance / rate if rate > 0 else math.inf)
