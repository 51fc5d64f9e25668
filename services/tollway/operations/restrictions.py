"""What operators have put in a merchant's way. Sellers never see this."""

from collections.abc import Sequence
from typing import NamedTuple

from tollway.config.settings import Settings
from tollway.saga.merchants import Merchant
from tollway.store import held, merchants
from tollway.store.controls import Bar
from tollway.store.database import Database
from tollway.store.held import HoldRules
from tollway.store.holds import Hold


class Restrictions(NamedTuple):
    # Each refuses all its new payments: a pause of it or of its network, or its wallet's denial.
    bars: list[Bar]
    # Each stops all its payouts.
    holds: list[Hold]


async def restrictions_of(
    database: Database, settings: Settings, some: Sequence[Merchant]
) -> dict[str, Restrictions]:
    """Returns them by merchant id."""
    rules = HoldRules.of(settings)
    subjects = {merchant.id: _subjects(merchant, rules) for merchant in some}
    bars = await merchants.bars_on(database, set[str]().union(*subjects.values()))
    holds = await held.on_merchants(database, subjects.keys(), rules)
    return {
        id: Restrictions([bar for bar in bars if bar.subject in names], holds.get(id, []))
        for id, names in subjects.items()
    }


def _subjects(merchant: Merchant, rules: HoldRules) -> set[str]:
    aliases = rules.aliases(merchant.network, merchant.wallet) if rules.deny_list else ()
    return {merchant.id, merchant.network, merchant.wallet, *aliases}
