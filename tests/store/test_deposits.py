"""Each deposit is disposed of once, whatever races with it and whatever a restore forgot."""

import asyncio
from contextlib import nullcontext
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from tests.store.rows import NOW, apply_signals, merchant, payable, settlement
from tests.store.stores import SqlStore
from tests.store.test_lost_payouts import HERE, SETTINGS, THERE
from tests.support.sagas import Walk
from tollway.chains.network import OtherTreasury
from tollway.chains.ports import BurnTerms, History, Movement, Origin, Outflow
from tollway.messages.calls import Proof
from tollway.operations.errors import ApiError
from tollway.operations.treasury import disposal
from tollway.operations.treasury.accounting import Accountant
from tollway.operations.treasury.matching import OutflowMatcher
from tollway.saga.signals import SignalKind
from tollway.saga.table import State
from tollway.store import burn_terms, ledger, movements, standings
from tollway.store.rosters import Standing
from tollway.store.treasuries import SqlTreasuryBook

NETWORK = SETTINGS.networks[HERE]
VERIFIER = SimpleNamespace(wallet=str, room=AsyncMock(return_value=10**12))
WAYS = {
    "return": lambda it: it.send_back(VERIFIER, None),
    "assign": lambda it: it.assign("mer_1"),
    "keep": lambda it: it.keep(),
}
each_way = pytest.mark.parametrize("way", WAYS)


class Books:
    """A treasury into which `buyer` has sent 1,000 twice: `0xa:0` and `0xb:0`."""

    def __init__(self, store):
        self.store, self.database = store, store.database
        self.settings = SETTINGS

    async def move(self, tx_hash, amount):
        sql = """INSERT INTO movements (network, event_id, tx_hash, amount, counterparty)
                 VALUES ($1, $2 || ':0', $2, $3, 'buyer')"""
        await self.database.execute(sql, HERE, tx_hash, amount)
        await movements.book_deposits(self.database, NETWORK, 10)

    async def into_another_treasury(self, standing, sender="buyer"):
        """Lists the treasury `other`, which has a deposit of 1,000 in `0xc`."""
        network = replace(NETWORK, other_treasuries=(OtherTreasury(address="other"),))
        self.settings = replace(SETTINGS, networks={**SETTINGS.networks, HERE: network})
        book = SqlTreasuryBook(self.database, network, "other")
        await book.open(History(cursor="0", balance=0))
        inflow = Movement(event_id="0xc:0", tx_hash="0xc", amount=1000, counterparty=sender)
        row = await book.read()
        await movements.append(self.database, row, History(cursor="1", movements=[inflow]))
        await movements.book_deposits(self.database, network, 10)
        async with self.database.transaction() as connection:
            if standing is not Standing.STANDBY:
                await standings.put(connection, row, standing)
        return row

    async def dispose(self, way, id="0xa", *, may_be_payment=False, after=None, force=False):
        deposit = await disposal.find(self.database, [HERE], id)
        origin = Origin(is_from_wallet=True, may_be_payment=may_be_payment)
        treasury = SimpleNamespace(origin=AsyncMock(return_value=origin))
        now = deposit.seen_at + (after or timedelta())
        return await WAYS[way](
            disposal.Disposal(
                self.settings,
                self.database,
                deposit,
                treasury,
                "operator",
                lambda: now,
                force=force,
            )
        )

    async def pulled_by_a_payment(self, id="0xa"):
        """Whether a puller can store the deposit's event as a payment's proof."""
        proof = Proof(tx_hash=id, event_id=f"{id}:0", amount=1000)
        return not await self.store.journal().conclude([], {f"stl_{id}:pull": proof}, NOW)

    async def forget_a_return(self):
        """As after a restore: the treasury is halted by a transfer of 1,000 to `buyer`."""
        await self.move("0xlost", -1000)
        book = self.store.book(NETWORK)
        assert await book.compare(await book.read(), ["0xlost"], "1", clear=False)
        treasury = SimpleNamespace(
            outflow=AsyncMock(return_value=Outflow(amount=1000, recipient="buyer", slot=0)),
            prove=AsyncMock(return_value=Proof(tx_hash="0xlost", event_id="0xlost:0", amount=1000)),
        )
        matcher = OutflowMatcher(SETTINGS, self.database, NETWORK, treasury)
        return Accountant(matcher, "key", "operator", lambda: NOW)

    async def statuses(self):
        page = await disposal.page_of(self.database, [HERE], disposal.Paging(), only_open=False)
        return {each.tx_hash: each.status for each in page.items}

    async def unattributed(self):
        return (await movements.unowed_funds(self.database, HERE)).deposits


@pytest.fixture
async def books(database):
    books = Books(store := await SqlStore.emptied(database))
    await store.save(merchant())
    await store.book(NETWORK).open(History(cursor="0", balance=0))
    for tx_hash in ("0xa", "0xb"):
        await books.move(tx_hash, 1000)
    return books


async def test_of_racing_disposals_and_a_payment_exactly_one_gets_the_deposit(books):
    async def by_operator(way, id):
        try:
            return bool(await books.dispose(way, id))
        except ApiError:
            return False

    async def by_payment(id, delay):
        await asyncio.sleep(delay)
        return await books.pulled_by_a_payment(id)

    for number in range(12):
        await books.move(id := f"0xc{number}", 1000)
        ways = [*WAYS, *WAYS][number % 3 :]
        rivals = (by_operator(way, id) for way in ways)
        assert sum(await asyncio.gather(by_payment(id, number / 500), *rivals)) == 1


@each_way
async def test_a_disposal_is_journaled_and_leaves_nothing_for_a_repeat_or_a_payment(books, way):
    await books.dispose(way, " 0XA:0 ")

    for again in WAYS:
        with pytest.raises(ApiError, match="already"):
            await books.dispose(again, force=True)
    assert not await books.pulled_by_a_payment()
    assert await books.unattributed() == 1000
    [entry] = await books.database.fetch("SELECT sender, after->>'depositId' FROM journal")
    assert tuple(entry) == ("operator", "0xa:0")
    # A return is no withdrawal of fees.
    assert await ledger.withdrawals(books.database, HERE) == (0, 0)


@each_way
async def test_a_deposit_waits_while_a_seller_can_present_it(books, way):
    with pytest.raises(ApiError, match="may yet present"):
        await books.dispose(way, may_be_payment=True, after=timedelta(minutes=11))
    await books.dispose(way, may_be_payment=True, after=timedelta(minutes=15))


@pytest.mark.parametrize(
    "payment",
    [
        settlement(state=State.PULLING, pulled_at=None, due_at=NOW),
        settlement(state=State.PULL_FAILED, pulled_at=None, due_at=NOW),
        # A result outlived a restore on the bus, so its proof is lost.
        settlement(pull_tx="0xa"),
    ],
    ids=lambda payment: payment.state,
)
async def test_a_deposit_that_may_be_a_known_payments_pull_stays(books, payment):
    await books.store.put(payment)
    with pytest.raises(ApiError, match="the pull of stl_1"):
        await books.dispose("return", force=True)


@pytest.mark.parametrize(("sibling", "is_the_pull"), [(1, True), (1000, False)])
async def test_a_pull_whose_proof_is_numbered_otherwise_stays(books, sibling, is_the_pull):
    """The proof names another transfer, which can be the pull only if it is as large."""
    sql = """INSERT INTO movements (network, event_id, tx_hash, amount, counterparty)
             VALUES ($1, '0xa:1:@other', '0xa', $2, 'buyer')"""
    await books.database.execute(sql, HERE, sibling)
    await books.store.put(settlement(pull_tx="0xa"))
    proof = Proof(tx_hash="0xa", event_id="0xa:1", amount=1000)
    await books.store.journal().conclude([], {"stl_1:pull": proof}, NOW)

    with pytest.raises(ApiError, match="the pull of stl_1") if is_the_pull else nullcontext():
        await books.dispose("return", "0xa:0")
    assert (await books.statuses())["0xa"] == ("open" if is_the_pull else "returning")


async def test_a_return_keeps_to_the_list_of_withdrawal_addresses(books):
    def listing(wallet):
        changes = replace(SETTINGS.changes, withdrawal_addresses={HERE: (wallet,)})
        return replace(SETTINGS, changes=changes)

    books.settings = listing("operator")
    with pytest.raises(ApiError, match="buyer is not in changes"):
        await books.dispose("return", force=True)
    books.settings = listing("buyer")
    await books.dispose("return")


async def test_an_assigned_deposit_is_payable_and_is_never_refunded(books):
    id = (await books.dispose("assign")).settlement_id

    assert await payable(books.store) == [id]
    assert "no buyer" in (await books.store.send_signal(id, SignalKind.REFUND)).reason
    # The seller's role can take the claim off any payment.
    unclaimed = replace(await books.store.get(id), state=State.UNCLAIMED, claim=None, due_at=NOW)
    assert Walk(unclaimed).wake().saga.state is State.ACCRUING


async def test_a_deposit_that_no_burn_could_carry_is_not_assigned(books):
    await books.store.save(merchant(network=THERE))
    await burn_terms.save(books.database, HERE, BurnTerms(limit=999))
    with pytest.raises(ApiError, match="carries 1 to 999"):
        await books.dispose("assign")


@each_way
async def test_a_cancelled_return_opens_the_deposit_again(books, way):
    first = (await books.dispose("return")).payout_id
    await books.database.execute("UPDATE payouts SET state = 'transferring'")
    assert await books.store.send_signal(first, SignalKind.CANCEL) is None
    await apply_signals(books.store)

    assert (await books.statuses())["0xa"] == "open"
    assert (await books.dispose(way)).payout_id != first
    assert await books.unattributed() == 1000


@each_way
async def test_nothing_is_disposed_of_until_a_restored_treasury_is_checked(books, way):
    await books.store.restart()
    with pytest.raises(ApiError, match="checking"):
        await books.dispose(way, force=True)


@each_way
async def test_a_deposit_in_a_treasury_on_standby_is_not_paid_with_other_money(books, way):
    await books.into_another_treasury(Standing.STANDBY)
    with pytest.raises(ApiError, match="on standby"):
        await books.dispose(way, "0xc", force=True)
    await books.dispose(way, "0xa")


@pytest.mark.parametrize("way", ["return", "assign"])
@pytest.mark.parametrize("standing", [Standing.LEAKED, Standing.RETIRING])
async def test_a_deposit_that_may_never_be_moved_is_paid_out_only_by_force(books, way, standing):
    row = await books.into_another_treasury(standing)
    if standing is Standing.RETIRING:
        async with books.database.transaction() as connection:
            await standings.close(connection, row, "it holds 1000")
    with pytest.raises(ApiError, match="leaked or given up"):
        await books.dispose(way, "0xc")
    await books.dispose(way, "0xc", force=True)


@each_way
async def test_a_deposit_in_a_retiring_treasury_is_like_any_other(books, way):
    await books.into_another_treasury(Standing.RETIRING)
    await books.dispose(way, "0xc")


@each_way
async def test_a_move_that_a_restore_forgot_is_not_taken_for_a_deposit(books, way):
    await books.into_another_treasury(Standing.RETIRING, sender=NETWORK.treasury)
    with pytest.raises(ApiError, match="--move"):
        await books.dispose(way, "0xc")


async def test_a_return_that_a_restore_forgot_is_not_made_again(books):
    accountant = await books.forget_a_return()
    with pytest.raises(ApiError, match="halted"):
        await books.dispose("return", force=True)

    await accountant.as_return("0xlost", "0xa")

    with pytest.raises(ApiError, match="already returning"):
        await books.dispose("return", force=True)
    [payout] = await books.database.fetch("SELECT id FROM payouts")
    [effect] = (await books.store.journal().effects([f"{payout[0]}:transfer"])).values()
    assert effect.proof.tx_hash == "0xlost"
    await books.dispose("return", "0xb")


async def test_an_outflow_charged_to_the_deposits_casts_doubt_on_each_and_uses_one_up(books):
    await (await books.forget_a_return()).as_operator("0xlost", force=False)

    with pytest.raises(ApiError, match="0xlost was charged"):
        await books.dispose("return")
    await books.dispose("return", force=True)
    with pytest.raises(ApiError, match="used it up"):
        await books.dispose("return", "0xb", force=True)
    assert await books.statuses() == {"0xa": "returning", "0xb": "spent"}


async def test_the_list_is_paged_and_leaves_out_what_is_disposed_of(books):
    await books.move("0xc", 5)
    await books.dispose("keep", "0xb")

    async def page(cursor):
        paging = disposal.Paging(cursor=cursor, limit=1)
        return await disposal.page_of(books.database, [HERE], paging, only_open=True)

    last = await page((first := await page(None)).next_cursor)
    assert [each.deposit_id for each in first.items + last.items] == ["0xc:0", "0xa:0"]
    assert last.next_cursor is None
