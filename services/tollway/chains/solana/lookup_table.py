"""The address lookup table without which a mint is too large for a transaction."""

import asyncio
from collections.abc import Iterable
from typing import Final

from msgspec.structs import replace
from solders.account import Account
from solders.address_lookup_table_account import AddressLookupTable, AddressLookupTableAccount
from solders.pubkey import Pubkey
from solders.system_program import create_lookup_table, extend_lookup_table, freeze_lookup_table

from tollway.chains.network import Network
from tollway.chains.ports import Keys, Misconfigured, Unavailable
from tollway.chains.rpc import JsonRpc
from tollway.chains.solana import cctp, errors
from tollway.chains.solana.addresses import LOOKUP_TABLES, Addresses
from tollway.chains.solana.keys import address_of, first_gas_signer
from tollway.chains.solana.node import Node
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.solana.transactions import TransactionPlan, sign_all, unit_price

ADVICE: Final = "set lookupTable to the address that `tollway solana lookup-table` prints"
# Ample: the three instructions take about a third of this.
SET_UP_UNITS: Final = 100_000

_NEVER_DEACTIVATED: Final = 2**64 - 1


def read(address: Pubkey, account: Account | None) -> AddressLookupTableAccount | None:
    """The lookup table in the account, or None if it holds none that is active."""
    if account is None or account.owner != LOOKUP_TABLES:
        return None
    table = AddressLookupTable.deserialize(account.data)
    if table.meta.deactivation_slot != _NEVER_DEACTIVATED:
        return None
    return AddressLookupTableAccount(address, table.addresses)


def network_among(networks: Iterable[Network]) -> SolanaNetwork:
    """The Solana network, ready for `create`. Clusters share a domain, so there is one at most."""
    for network in networks:
        if isinstance(network, SolanaNetwork):
            # A table that is set but missing would fail the check of every node.
            return replace(network, lookup_table=None)
    raise Misconfigured("networks: expected a Solana network")


async def create(network: SolanaNetwork, rpc: JsonRpc, keys: Keys) -> str:
    """Makes a table with the first gas key, and returns its address once that is final.

    It is frozen, so it outlives the key that made it, and a stolen gas key cannot close it.
    """
    signer, ours, node = first_gas_signer(keys, network.id), Addresses.of(network), Node(rpc)
    if (payer := address_of(signer)) not in ours.gas:
        raise Misconfigured(f"the table is made by a gas key, and {payer} is not in gasAddresses")
    programs = cctp.Cctp(ours)
    slot, [messenger] = await node.final_accounts(programs.messenger_state)
    if messenger is None:
        raise Misconfigured(f"the node of {network.id} knows no CCTP at tokenMessenger")

    make, table = create_lookup_table(
        {"authority_address": payer, "payer_address": payer, "recent_slot": slot}
    )
    extend = extend_lookup_table(
        {
            "lookup_table_address": table,
            "authority_address": payer,
            "payer_address": payer,
            "new_addresses": programs.common_to_mints(cctp.fee_recipient(messenger)),
        }
    )
    freeze = freeze_lookup_table({"lookup_table_address": table, "authority_address": payer})
    plan = TransactionPlan(
        signers=[signer], instructions=[make, extend, freeze], units=SET_UP_UNITS
    )
    price = unit_price(await node.recent_prices([]), network)
    await land(plan, node, price=price, poll_seconds=network.block_seconds)
    return str(table)


async def land(plan: TransactionPlan, node: Node, *, price: int, poll_seconds: float) -> None:
    """Sends one transaction without storing it as an attempt, and waits until it is final."""
    payer = address_of(plan.signers[0])
    simulation = await node.simulate(plan.unsigned(), any_blockhash=True)
    if simulation.err is not None:
        name = errors.cause(simulation.err, simulation.logs)
        raise Misconfigured(f"the transaction would fail with {name}: does {payer} hold SOL?")
    blockhash, last_height = await node.blockhash()
    [signed] = await sign_all([plan.compile(blockhash, last_height, price)])
    while True:
        expired = (await node.tip()).block_height > last_height
        statuses, _ = await node.statuses([signed.tx_hash], search_history=expired)
        status = statuses[signed.tx_hash]
        if status is None and expired:
            raise Unavailable("the transaction was not seen before it expired: try again")
        if status is None:
            await node.send([signed.raw])
        elif status.final and status.err is not None:
            raise Unavailable(f"the transaction failed: {errors.cause(status.err, None)}")
        elif status.final:
            return
        await asyncio.sleep(poll_seconds)
