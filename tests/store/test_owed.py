"""Each unit that a merchant has yet to receive is counted once, wherever it is."""

from msgspec.structs import replace

from tests.store.rows import NETWORK, NOW, OTHER_NETWORK, hold, merchant, payout, settlement
from tests.store.stores import SqlStore
from tollway.saga.records import HELD, Inclusions, Payout, Purpose, Settlement
from tollway.saga.table import State
from tollway.store import holds, owed, sagas
from tollway.store.owed import Place


async def test_money_is_counted_in_its_one_place(database):
    await (await SqlStore.emptied(database)).save(merchant())
    bridged = {"seller_network": OTHER_NETWORK.id}
    delivered = Inclusions(delivery_tx="0x1", delivered_at=NOW)
    payouts = [
        payout(1, gross=1),
        payout(2, gross=2, reason_code=HELD),
        payout(3, State.TRANSFER_PENDING, gross=4),
        payout(4, State.MINTING, gross=8, retried=True, **bridged),
        payout(5, State.ATTESTING, gross=16, **bridged),
        payout(6, gross=32, advanced=True),
        # None of these is owed.
        payout(7, State.VOIDED),
        payout(8, State.RECORD_PENDING),
        payout(9, State.SETTLED),
        payout(10, included=delivered),
        payout(11, purpose=Purpose.REFUND),
        payout(12, merchant_id="mer_2"),
    ]
    settlements = [
        settlement(1),
        settlement(2, withheld=300),
        settlement(3),
        settlement(4, State.IN_PAYOUT, payout_id="pay_7"),
        settlement(5, State.CONFIRMING),
        settlement(6, State.UNCLAIMED),
        replace(settlement(7, State.CONFIRMING), advance_id="pay_6"),
        settlement(8, State.IN_PAYOUT, payout_id="pay_1"),
        settlement(9, State.PULLING),
        settlement(10, State.REFUNDING),
        settlement(11, merchant_id="mer_2"),
    ]
    await sagas.insert(database, Payout, payouts)
    await sagas.insert(database, Settlement, settlements)
    await database.execute("INSERT INTO reserves VALUES ('mer_1', $1, 300, 300)", NETWORK.id)
    async with database.transaction() as connection:
        await holds.put(connection, hold("stl_3"))

    found = await owed.parts(database, ["mer_1"])

    assert {(part.place, part.is_held): part.amount for part in found} == {
        (Place.ACCRUED, False): 900 + 600 + 900,
        (Place.ACCRUED, True): 900,
        (Place.CONFIRMING, False): 900,
        (Place.UNCLAIMED, False): 900,
        (Place.RESERVE, False): 300,
        (Place.UNSENT, False): 1 + 32,
        (Place.UNSENT, True): 2,
        (Place.STUCK, False): 4 + 8,
        (Place.BRIDGING, False): 16,
    }
