"""When a merchant's next payout from each network is due, and why."""

from datetime import datetime, timedelta

from tollway.config.settings import Settings
from tollway.operations.json_body import Json
from tollway.operations.quotes import price_list
from tollway.saga.merchants import Merchant
from tollway.saga.next_payout import Reason, forecast
from tollway.store import prospects
from tollway.store.database import Database
from tollway.store.held import HoldRules


class NextPayout(Json, kw_only=True):
    """If nothing more is sold or refunded. Amounts are after the fees per payment."""

    # Whether it is due now. If not, `dueAt` says when, where that is known.
    due: bool
    due_at: datetime | None = None
    reason: Reason
    accrued: str
    # What is not final or not claimed yet.
    pending: str
    # With this much accrued, it is due at once.
    due_at_amount: str | None = None
    # Only for admins. The figures above then leave it out.
    held: str | None = None


async def next_payouts(
    database: Database, settings: Settings, merchant: Merchant, now: datetime, *, with_holds: bool
) -> dict[tuple[str, int], NextPayout]:
    """Returns them by network and its decimals. A network that the settings lack pays nothing."""
    found = await prospects.of(database, merchant, HoldRules.of(settings) if with_holds else None)
    served = [p for p in found if {p.network, merchant.network} <= settings.networks.keys()]
    if not served:
        return {}
    prices, views = await price_list(database, settings), {}
    subsidy_after = timedelta(seconds=settings.sagas.subsidy_after_seconds)
    for prospect in served:
        route = prices.route(prospect.network, merchant.network, merchant)
        if (coming := forecast(prospect, route, now, subsidy_after)) is None:
            continue
        enough = prospect.due_at_amount(merchant, route)
        views[prospect.network, route.tariff.decimals] = NextPayout(
            due=coming.at == now,
            due_at=None if coming.at == now else coming.at,
            reason=coming.reason,
            accrued=str(prospect.pool.owed if prospect.pool else 0),
            pending=str(prospect.pending),
            due_at_amount=str(enough) if enough else None,
            held=str(prospect.held) if prospect.held else None,
        )
    return views
