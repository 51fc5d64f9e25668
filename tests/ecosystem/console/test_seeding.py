"""Pages are judged on planted rows, so those must be what the services would have written."""

import asyncpg
import msgspec

from tests.ecosystem.console.seeding import LARGEST_PAYOUT, payout_id, refund_id, settlement_id
from tollway.saga.postings import Posting, postings_of
from tollway.saga.records import Payout
from tollway.store import sagas

NUMBERS = range(1, 7201, 8)


async def test_planted_sagas_have_their_postings_and_their_merchants_wallets(archive):
    ids = [name(n) for name in (settlement_id, payout_id, refund_id) for n in NUMBERS]
    ids += [LARGEST_PAYOUT, settlement_id(8), payout_id(13), payout_id(14), payout_id(6020)]
    connection = await asyncpg.connect(archive.stack.database)
    found = await sagas.load(connection, ids)
    await connection.close()

    rows = await archive.sql("SELECT row_to_json(l) FROM ledger l WHERE reference = ANY($1)", ids)
    booked = {msgspec.json.decode(row[0], type=Posting) for row in rows}
    assert booked == {posting for saga in found for posting in postings_of(saga)}
    assert {p.kind for p in booked} == {
        "pull",
        "direct",
        "refund",
        "transfer",
        "burn",
        "mint",
        "fee",
    }

    wallets = await archive.sql("SELECT id, network, wallet FROM merchants")
    paid = (saga for saga in found if isinstance(saga, Payout) and not saga.purpose)
    assert {(p.merchant_id, p.seller_network, p.wallet) for p in paid} <= set(map(tuple, wallets))
