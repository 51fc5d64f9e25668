"""Whether each refund is covered by its payment, and each reserve by what was withheld."""

from collections.abc import AsyncIterator, Sequence
from typing import Final

from tollway.operations.audit.report import Difference, DifferenceKind
from tollway.saga.records import Saga, is_refund_id
from tollway.store import refunds, reserves
from tollway.store.database import Database

MERCHANTS_PER_PAGE: Final = 100


async def unfounded(database: Database, sagas: Sequence[Saga]) -> list[Difference]:
    networks = {saga.id: saga.network for saga in sagas if is_refund_id(saga.id)}
    detail = "it is not what was asked, or its buyer has got more than it paid"
    return [
        Difference(DifferenceKind.REFUND_UNFOUNDED, networks[id], id, detail)
        for id in (await refunds.unfounded(database, list(networks)) if networks else ())
    ]


async def misstated_reserves(database: Database) -> AsyncIterator[Difference]:
    after = ""
    while page := await reserves.recount(database, after, MERCHANTS_PER_PAGE):
        for each in page:
            if each.balance != each.counted:
                detail = f"its reserve holds {each.balance}, but what was withheld less what was "
                detail += f"taken from it makes {each.counted}"
                kind = DifferenceKind.RESERVE_MISSTATED
                yield Difference(kind, each.network, each.merchant_id, detail, in_ledger=True)
        after = page[-1].merchant_id
