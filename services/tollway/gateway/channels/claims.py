"""Has a seller's claim sent, so that no buyer's row can hold up the others.

A stock seller gives up at the first claim that fails, and sends the same rows again for ever.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from tollway.chains.channel_ports import reason
from tollway.chains.ports import Refusal
from tollway.gateway.channels.lookups import Lookups
from tollway.gateway.channels.outcomes import Outcomes
from tollway.gateway.channels.owners import Owners
from tollway.saga.channels.calls import ChannelCall, Claim, ClaimRow, kept_apart
from tollway.saga.channels.records import Channel
from tollway.saga.merchants import Merchant

# What a buyer, or the loss of a treasury, can bring on one row.
_OF_ONE_ROW: Final = (
    reason("channel_not_found"),
    reason("voucher_signature"),
    "treasury_unavailable",
)
# How long the main part of a claim waits for the others. They go on without it.
OTHERS_WAIT_SECONDS: Final = 5


class Claims:
    def __init__(self, lookups: Lookups, owners: Owners, outcomes: Outcomes) -> None:
        self._lookups = lookups
        self._owners = owners
        self._outcomes = outcomes

    async def send(
        self,
        merchant: Merchant,
        network: str,
        claim: Claim,
        traceparent: str,
        new_call: Callable[[Claim, int], ChannelCall],
    ) -> tuple[ChannelCall | None, dict[str, int]]:
        """Returns the main call, and by channel what cannot be claimed. Raises `Refusal`.

        No pause, list or limit stops it: the seller has served, and holds stop the payout.
        """
        looks = await asyncio.gather(*(self._look(merchant, network, claim, r) for r in claim.rows))
        found = {look[0].id: look[0] for look in looks if look}
        height = max((look[1] for look in looks if look), default=0)
        traced = (replace(channel, traceparent=traceparent) for channel in found.values())
        await asyncio.gather(*map(self._owners.store, traced))

        balances = {id: channel.state.balance for id, channel in found.items()}
        short = ((r.channel_id, r.total - balances.get(r.channel_id, 0)) for r in claim.rows)
        lost = {id: amount for id, amount in short if amount > 0}
        kept = replace(claim, rows=tuple(row for row in claim.rows if row.channel_id in found))
        if not (parts := [new_call(part, height) for part in kept_apart(kept)]):
            return None, lost
        await asyncio.gather(*map(self._outcomes.begin, parts))
        main = await self._outcomes.of(parts[0])
        with suppress(TimeoutError):
            async with asyncio.timeout(OTHERS_WAIT_SECONDS):
                for part in parts[1:]:
                    try:
                        await self._outcomes.of(part)
                    except Refusal:
                        lost |= {
                            id: found[id].charged - found[id].state.claimed
                            for id in part.channel_ids
                        }
        return main, lost

    async def _look(
        self, merchant: Merchant, network: str, claim: Claim, row: ClaimRow
    ) -> tuple[Channel, int] | None:
        """None for a row that is left out."""
        try:
            look = await self._lookups.channel(merchant, network, row, is_for_claim=True)
            await self._owners.check_credited(look[0])
        except Refusal as refusal:
            if claim.signature or len(claim.rows) == 1 or refusal.code not in _OF_ONE_ROW:
                raise
            return None
        if not claim.signature:
            await self._owners.check_signer(look[0], "claimAuthorizerSignature")
        return look
