"""Shows a merchant's reserves for refunds, and sets how much they keep."""

from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.operations import journal
from tollway.operations.errors import bad_request
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_merchant, find_network
from tollway.operations.parsing import atomic_units
from tollway.operations.quotes import price_list
from tollway.saga.fees import MAX_AMOUNT
from tollway.saga.merchants import Merchant
from tollway.store import refund_fees, reserves
from tollway.store.database import Database
from tollway.store.reserves import Standing


class ReserveTarget(Json):
    # How much to keep back from sales, in the network's atomic units. 0 keeps nothing.
    target: str | int


class ReserveView(Json, kw_only=True):
    """In the network's atomic units. `balance` is part of what the merchant is owed there."""

    network: str
    target: str
    balance: str
    waiting_refunds: int
    # What sales or a top-up must bring, after their fees, before anything is paid out again.
    shortfall: str


class ReserveList(Json):
    items: list[ReserveView]


class Reserves:
    """Raises `ApiError`."""

    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self._settings = settings
        self._database = database
        self._clock = clock

    async def show(self, merchant_id: str) -> ReserveList:
        """Returns one for each network that is served, or where the merchant still has money."""
        merchant = await find_merchant(self._database, merchant_id)
        found = {id: Standing(network=id) for id in self._settings.networks}
        found |= {
            each.network: each for each in await reserves.standings(self._database, merchant.id)
        }
        return ReserveList(items=[_view(s, await self._fees(merchant, s)) for s in found.values()])

    async def keep(
        self, merchant_id: str, name: str, new: ReserveTarget, sender: str
    ) -> ReserveView:
        network = find_network("network", name, self._settings.networks).id
        try:
            target = 0 if str(new.target).strip() == "0" else atomic_units(new.target)
        except ValueError:
            expected = f"a whole number of atomic units from 0 to {MAX_AMOUNT}"
            raise bad_request(f"target: expected {expected}") from None
        id = (await find_merchant(self._database, merchant_id)).id
        async with self._database.transaction() as connection:
            if (old := await reserves.set_target(connection, id, network, target)) != target:
                before, after = ({"network": network, "target": str(n)} for n in (old, target))
                now, detail = self._clock(), f"{target} on {network}"
                await journal.record(
                    connection, id, "reserve_set", sender, now, detail, before=before, after=after
                )
        return next(view for view in (await self.show(id)).items if view.network == network)

    async def _fees(self, merchant: Merchant, standing: Standing) -> int:
        """What the refunds that wait would cost their merchant now."""
        settings, network = self._settings, standing.network
        if not standing.waiting or network not in settings.networks:
            return 0
        free = settings.refunds.free_per_payment
        charged = await refund_fees.count_due(self._database, merchant.id, network, free)
        prices = await price_list(self._database, settings)
        return charged * prices.route(network, network, merchant).tariff.payout_fee


def _view(standing: Standing, fees: int) -> ReserveView:
    return ReserveView(
        network=standing.network,
        target=str(standing.target),
        balance=str(standing.balance),
        waiting_refunds=standing.waiting,
        shortfall=str(max(standing.waiting_amount + fees + standing.target - standing.balance, 0)),
    )
