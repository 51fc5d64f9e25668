"""Makes a settlement of each final claim on a channel."""

from typing import Final

from tollway.config.settings import Settings
from tollway.coordinator.committer import Committer
from tollway.coordinator.prices import price_list
from tollway.saga.channels.crediting import settlement_of
from tollway.saga.table import Trigger

MAX_PER_TRANSACTION: Final = 500


async def credit_claims(committer: Committer, settings: Settings) -> bool:
    """Returns whether more may wait. A puller then proves each claim, as it does any pull."""
    if not await committer.store.has_new_claims():
        return False
    prices = await price_list(committer.store, settings)
    async with committer.unit_of_work() as work:
        claims = await work.transaction.lock_new_claims(
            list(settings.networks), MAX_PER_TRANSACTION
        )
        for claim in claims:
            route = prices.route(claim.payment.network, claim.merchant.network, claim.merchant)
            charges_gas = settings.fees.channel_gas
            decision = work.decide(
                settlement_of(claim, route, committer.clock(), charges_gas=charges_gas)
            )
            decision.journal(Trigger.INCLUDED, "claimed on its channel", tx_hash=claim.tx_hash)
            decision.apply_timer()
        if claims:
            await work.transaction.add_claims([decision.saga for decision in work.decisions])
    return len(claims) == MAX_PER_TRANSACTION
