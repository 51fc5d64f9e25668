"""Finds a merchant's channel as its chain has it."""

from collections.abc import Mapping

from tollway.chains.channel_ports import ChannelContract, reason
from tollway.chains.ports import Refusal
from tollway.clock import Clock
from tollway.gateway.channels import rules
from tollway.gateway.channels.owners import Owners
from tollway.gateway.channels.states import States
from tollway.loops import Batcher
from tollway.saga.channels.calls import ClaimRow
from tollway.saga.channels.records import Channel
from tollway.saga.merchants import Merchant
from tollway.store.channels import channels
from tollway.store.channels.channels import Known
from tollway.store.database import Database


class Lookups:
    def __init__(
        self,
        database: Database,
        contracts: Mapping[str, ChannelContract],
        owners: Owners,
        clock: Clock,
    ) -> None:
        self.states = {network: States(contract) for network, contract in contracts.items()}
        self._contracts = contracts
        self._owners = owners
        self._known = Batcher[str, Known](lambda ids: channels.known(database, ids, clock()))

    async def channel(
        self, merchant: Merchant, network: str, row: ClaimRow, *, is_for_claim: bool = False
    ) -> tuple[Channel, int]:
        """Returns the row's channel with its voucher, and a block's height. Raises `Refusal`."""
        known = await self._known(row.channel_id)
        if known.is_refunding and not is_for_claim:
            raise Refusal(reason("channel_busy"), "a refund from the channel is under way")
        reading = await self.states[network].reportable(row.channel_id, known.height)
        if is_for_claim and not (known.channel or reading.states[row.channel_id].balance):
            raise rules.not_found(row.channel_id)
        channel = await self._owners.own(merchant, network, known.channel, row, reading)
        await self._contracts[network].check_voucher(row)
        return channel, reading.height
