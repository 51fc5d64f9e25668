"""What the simulation's copy says of a treasury's funds is what the SQL says."""

from contextlib import nullcontext

from tests.simulation.treasuries import in_place_of_sql
from tests.store.rows import NETWORK, NOW, payout, settlement, signing
from tests.store.stores import SqlStore
from tollway.chains.ports import History, Movement
from tollway.chains.sender.attempts import End, Ending
from tollway.messages.calls import Proof
from tollway.saga.records import Purpose
from tollway.saga.table import State
from tollway.store import funds, movements
from tollway.store.funds import Expected, Funds


async def test_each_effect_counts_once_on_its_way_into_the_history(store):
    is_sql, book, journal = isinstance(store, SqlStore), store.book(), store.journal(treasury=True)
    source = store.database if is_sql else store
    await book.open(History(cursor="0", balance=5000))
    move = payout(2, merchant_id=None, purpose=Purpose.MOVE, treasury=NETWORK.treasury)
    pulls = [settlement(2, State.PULLING, due_at=NOW), settlement(3, State.PULL_FAILED, due_at=NOW)]
    await store.put(settlement(1), *pulls, payout(1, gross=900), move)
    pulled = Proof(tx_hash="in", event_id="in:0", amount=1000)
    paid = Proof(tx_hash="pay_1-1", event_id="pay_1-1:0", amount=900)

    async def ask(question, *arguments):
        row = await book.read()
        with nullcontext() if is_sql else in_place_of_sql():
            module = movements if question == "append" else funds
            return await getattr(module, question)(source, row, *arguments)

    assert await ask("expected_by") == Expected(pull="stl_2", failed_pull="stl_3")
    assert [each.id for each in await ask("unsent_transfers")] == [move.id]
    assert not await journal.append([signing("pay_1")])
    assert await ask("of") == Funds(balance=5000, outgoing=900)

    proofs = {"stl_1:pull": pulled, "pay_1:transfer": paid}
    assert not await journal.conclude([Ending(paid.tx_hash, End.LANDED)], proofs, NOW)
    assert await ask("of") == Funds(balance=5000, incoming=1000, outgoing=900)

    copied = [
        Movement(event_id=p.event_id, tx_hash=p.tx_hash, amount=sign * p.amount, counterparty="")
        for p, sign in ((pulled, 1), (paid, -1))
    ]
    assert await ask("append", History(movements=copied, cursor="1", balance=5100))
    assert await ask("of") == Funds(balance=5100)
