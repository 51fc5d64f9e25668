"""Exports what only a network's nodes can tell: its time, and how long its gas will last."""

import asyncio
import math
from typing import Final

from prometheus_client import Gauge

from tollway.chains.families import adapter_of, family_of
from tollway.chains.network import Network
from tollway.chains.ports import GasQuoter, Treasury
from tollway.runtime.process import Process
from tollway.store import gas_keys, gauges, treasuries
from tollway.store.readings import GasAccount, GasReading
from tollway.store.rosters import same_address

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
    retirements = (await gas_keys.retirements(process.database)).items()
    retired = [a for (id, a), each in retirements if id == network.id and each.seconds_left <= 0]
    accounts = []
    for address in (*network.treasury_addresses, *network.gas_addresses):
        is_treasury = address in network.treasury_addresses
        labels = (network.id, "treasury" if is_treasury else "gas", address)
        row = roster.find(address)
        if (row and row.is_closed) or any(same_address(network.id, address, a) for a in retired):
            # It gets no more work, so its gas must neither raise an alert nor hide one.
            GAS.remove(*labels)
            GAS_LASTS.remove(*labels)
            continue
        balance = await node.gas_balance(address)
        rate = rates.get(address.lower(), 0)
        GAS.labels(*labels).set(balance / 10**family.gas_decimals)
        if family.treasury_pays_gas or not is_treasury:
            GAS_LASTS.labels(*labels).set(balance / rate if rate > 0 else math.inf)
            accounts.append(
                GasAccount(
                    address=address,
                    is_treasury=is_treasury,
                    balance=balance,
                    least=await _least_gas(process, node, is_treasury),
                    spent_per_second=rate,
                )
            )
    process.reporter.note(network.id, GasReading(accounts=accounts))


async def _least_gas(process: Process, node: Treasury, is_treasury: bool) -> int:
    """An account that has run dry still holds what its last transaction left."""
    if not isinstance(node, GasQuoter):
        return 1
    # The block that was read for the chain's time will do, so this costs no call.
    max_age_seconds = 2 * process.settings.health.probe_seconds
    return max(1, await node.least_gas(is_treasury=is_treasury, max_age_seconds=max_age_seconds))
