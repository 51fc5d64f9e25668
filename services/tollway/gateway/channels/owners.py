"""Which merchant a channel belongs to, and which authorizer each merchant has."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Final

from msgspec.structs import replace

from tollway.cache import Recent
from tollway.chains.channel_ports import ChannelContract, reason
from tollway.chains.ports import Refusal
from tollway.clock import Clock
from tollway.gateway.settle.kinds import PATIENCE_SECONDS
from tollway.loops import Batcher, Outage
from tollway.operations.addresses import Addresses
from tollway.saga.channels.calls import ClaimRow
from tollway.saga.channels.contract import Reading
from tollway.saga.channels.following import MARGIN_BLOCKS
from tollway.saga.channels.records import Channel
from tollway.saga.merchants import Merchant
from tollway.store.channels import authorizers, channels
from tollway.store.database import Database
from tollway.store.rosters import listed_as

KEYS_FRESH_SECONDS: Final = 1


class Owners:
    def __init__(
        self,
        database: Database,
        contracts: Mapping[str, ChannelContract],
        addresses: Addresses,
        clock: Clock,
    ) -> None:
        self._put = Batcher(partial(channels.put, database))
        self._contracts = contracts
        self._addresses = addresses
        self._clock = clock
        self._public_keys = Recent(partial(authorizers.load, database), KEYS_FRESH_SECONDS)
        self._dropped_keys = Recent(partial(authorizers.dropped, database), KEYS_FRESH_SECONDS)
        self._last_keys: dict[str, list[str]] = {}

    async def authorizers_of(self, network: str, merchant_id: str) -> list[str]:
        """The first is for new channels."""
        contract = self._contracts[network]
        return [contract.authorizer(key, merchant_id) for key in await self._public_keys(network)]

    async def advertised(self, network: str, merchant_id: str) -> str | None:
        """Does not raise. While the database is away, the key that was last seen stands."""
        with suppress(Outage, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                self._last_keys[network] = await self._public_keys(network)
        keys = self._last_keys.get(network)
        return self._contracts[network].authorizer(keys[0], merchant_id) if keys else None

    async def own(
        self,
        merchant: Merchant,
        network: str,
        known: Channel | None,
        row: ClaimRow,
        reading: Reading,
    ) -> Channel:
        """Returns the row's channel with that voucher. Raises `Refusal` if it is another's."""
        channel = known or await self._new(merchant, network, row, reading)
        if channel.merchant_id != merchant.id:
            raise _anothers(channel.id)
        state, now = reading.states[channel.id], self._clock()
        return replace(channel, voucher=row.voucher, charged=row.total, state=state, due_at=now)

    async def store(self, channel: Channel) -> None:
        """Raises `Refusal` if another merchant has just become its owner."""
        if not await self._put(channel):
            raise _anothers(channel.id)

    async def check_signer(self, channel: Channel, signature_field: str) -> None:
        """Raises `Refusal` unless the channel's authorizer is one of ours for its merchant."""
        ours = await self.authorizers_of(channel.network, channel.merchant_id)
        if channel.config.receiver_authorizer not in ours:
            detail = f"{channel.id} has an authorizer of the seller's: send {signature_field}"
            raise Refusal(reason("authorizer_address_mismatch"), detail)

    async def check_claimable(self, channel: Channel) -> None:
        """Raises `Refusal` if its authorizer is one of ours that no puller can sign for."""
        contract, keys = self._contracts[channel.network], await self._dropped_keys(channel.network)
        gone = (contract.authorizer(key, channel.merchant_id) for key in keys)
        if channel.config.receiver_authorizer in gone:
            detail = "its authorizer has been replaced: read /supported again"
            raise Refusal(reason("receiver_authorizer_mismatch"), detail)

    async def check_credited(self, channel: Channel) -> None:
        """Raises `Refusal` if a claim on the channel would not be paid out."""
        roster = (await self._addresses.recent(channel.network)).roster
        if not (channel.direct or roster.takes_claims(channel.config.receiver)):
            detail = f"{channel.id} pays a treasury that is lost: refund it, or ask the operator"
            raise Refusal("treasury_unavailable", detail)

    async def _new(
        self, merchant: Merchant, network: str, row: ClaimRow, reading: Reading
    ) -> Channel:
        config, standing = row.config, await self._addresses.recent(network)
        direct = not listed_as(standing.network, config.receiver)
        if direct and (network, config.receiver) != (merchant.network, merchant.wallet):
            detail = f"payTo must be the treasury, {standing.treasury}, or the merchant's wallet"
            raise Refusal("invalid_payment_requirements", detail + " on its own network")
        if not direct:
            # It is all that tells two merchants' channels into one treasury apart.
            own = await self.authorizers_of(network, merchant.id)
            if config.receiver_authorizer not in own:
                detail = "a channel into the treasury needs the authorizer that /supported gives"
                raise Refusal(reason("receiver_authorizer_mismatch"), detail)
        now = self._clock()
        return Channel(
            id=row.channel_id,
            network=network,
            merchant_id=merchant.id,
            config=config,
            direct=direct,
            created_at=now,
            active_at=now,
            due_at=now,
            # A restore has forgotten the channel if it has claims, and they may have been paid out.
            credited=reading.states[row.channel_id].claimed,
            anchor=max(0, reading.height - MARGIN_BLOCKS),
        )


def _anothers(channel_id: str) -> Refusal:
    return Refusal("merchant_mismatch", f"the channel {channel_id} is another merchant's")
