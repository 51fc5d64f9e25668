"""Shows a merchant's reserves for refunds, and sets how much they keep."""

from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.operations import journal
from tollway.operations.errors import bad_request
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_merchant, find_network
from tollway.operations.parsing import atomic_units
from tollway.saga.fees import MAX_AMOUNT
from tollway.store import reserves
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
        return ReserveList(items=list(map(_view, found.values())))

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


def _view(standing: Standing) -> ReserveView:
    return ReserveView(
        network=standing.network,
        target=str(standing.target),
        balance=str(standing.balance),
        waiting_refunds=standing.waiting,
        shortfall=str(max(standing.waiting_amount + standing.target - standing.balance, 0)),
    )
