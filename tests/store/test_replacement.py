"""Which treasury may sign what, how a replaced one is emptied, and when it may be dropped."""

import asyncio
from datetime import timedelta

import asyncpg
import pytest
from msgspec.structs import replace as changed

from tests.store.rows import NETWORK, NOW, apply_signals, at, network, payout, settlement, signing
from tests.store.stores import SqlStore
from tests.support.locks import blocks_another
from tollway.chains.ports import History, Movement
from tollway.chains.sender.attempts import EffectRequest, End, Ending
from tollway.config.secrets import ConfigError
from tollway.messages.calls import Proof, Transfer, Upkeep
from tollway.messages.steps import Step
from tollway.operations.treasury import emptying
from tollway.operations.treasury.accounting import AccountingRefused
from tollway.operations.treasury.replacement import replace, set_overlap
from tollway.saga.table import State
from tollway.store import funds, movements, standings, treasuries
from tollway.store.attempts import SqlAttemptStore
from tollway.store.rosters import Standing
from tollway.store.signing_rights import AWAITS_FUNDS
from tollway.store.treasuries import SqlTreasuryBook, check_treasuries

OLD, NEW, THIRD = NETWORK.treasury, "treasury-2", "treasury-3"
ALL = network(NETWORK.id, OLD, NEW, THIRD)


class Treasuries:
    """The old one opens with 2000, and the others with nothing. A payout is of 900."""

    def __init__(self, store):
        self.store, self.database = store, store.database
        self._slots = iter(range(1000))

    def tag(self, address):
        return "" if address == OLD else address

    def book(self, address):
        return SqlTreasuryBook(self.database, ALL, self.tag(address))

    def journal(self, address):
        return SqlAttemptStore(self.database, ALL, "burner", treasury=True, tag=self.tag(address))

    async def row(self, address):
        return await self.book(address).read()

    async def finds(self, address, *tx_hashes, clear=False):
        seen = await self.row(address)
        await self.book(address).compare(seen, tx_hashes, f"{seen.signings_cursor}0", clear=clear)

    async def copies(self, address, event_id, amount):
        moved = Movement(event_id=event_id, tx_hash=event_id, amount=amount, counterparty="buyer")
        page = History(movements=[moved], cursor=event_id)
        assert await movements.append(self.database, await self.row(address), page)

    async def replace(self, address=NEW, overlap=0):
        await replace(self.database, ALL, address, timedelta(seconds=overlap), "operator", NOW)

    async def signs(self, address, *saga_ids, amount=900, number=1):
        """Gives the reasons for which any was refused."""
        fresh = []
        for id in saga_ids:
            order, attempt = signing(id, slot=next(self._slots), number=number)
            fresh.append((changed(order, call=Transfer(recipient="x", amount=amount)), attempt))
        return list((await self.journal(address).append(fresh)).values())

    async def ends(self, address, saga_id, end, amount=900):
        tx_hash = f"{saga_id}-1"
        proof = Proof(tx_hash=tx_hash, event_id=tx_hash, amount=amount)
        proofs = {f"{saga_id}:transfer": proof} if end is End.LANDED else {}
        await self.journal(address).conclude([Ending(tx_hash, end)], proofs, NOW)

    async def empty(self, address=OLD):
        """Gives the moves that are under way then, as the coordinator has started them."""
        await emptying.empty(self.database, ALL, address, at(-100 - next(self._slots)))
        await self.database.execute("UPDATE payouts SET state = 'transferring' WHERE state = 'new'")
        await apply_signals(self.store)
        return await funds.unsent_transfers(self.database, await self.row(address))

    async def move_all(self):
        [move] = await self.empty()
        assert not await self.signs(OLD, move.id)
        await self.ends(OLD, move.id, End.LANDED, move.amount)
        sql = """UPDATE payouts SET state = 'settled', departure = '{"tx_hash": "", "event_id": ""}'
                 WHERE id = $1"""
        await self.database.execute(sql, move.id)
        return move

    async def give_up(self):
        async with self.database.transaction() as connection:
            return await emptying.close(connection, ALL, OLD, "operator", NOW, give_up=True)


@pytest.fixture
async def ours(database):
    ours = Treasuries(await SqlStore.emptied(database))
    await ours.store.put(*(payout(number, gross=900) for number in (1, 2, 3)))
    for address in ALL.treasury_addresses:
        await ours.book(address).open(History(cursor="1", balance=2000 * (address == OLD)))
        await ours.book(address).note_ready()
    return ours


async def test_only_the_current_treasury_pays_what_is_owed(ours):
    await ours.copies(NEW, "funding", 5000)
    assert await ours.signs(NEW, "pay_1") == [f"{NEW} is not the current treasury"]
    assert not await ours.signs(OLD, "pay_1")
    await ours.replace()
    assert await ours.signs(OLD, "pay_2") == [f"{OLD} is not the current treasury"]
    assert not await ours.signs(NEW, "pay_2")


async def test_bytes_wait_for_a_replacement_that_is_being_committed(ours):
    async with ours.database.transaction() as connection:
        roster = await standings.lock(connection, ALL)
        await standings.put(connection, roster.current, Standing.RETIRING)
        signing = asyncio.create_task(ours.signs(OLD, "pay_1"))
        await blocks_another(ours.database, connection)
    assert await signing == [f"{OLD} is not the current treasury"]


async def test_an_attempt_and_its_repriced_copy_stay_with_the_treasury_that_signed(ours):
    await ours.copies(NEW, "funding", 5000)
    await ours.replace()
    await ours.signs(NEW, "pay_1")
    await ours.replace(THIRD)
    assert await ours.journal(THIRD).append_replacement(signing(number=2)[1])
    [effect] = (await ours.journal(THIRD).effects(["pay_1:transfer"])).values()
    assert [attempt.treasury for attempt in effect.live] == [NEW, NEW]
    tended = [len(await ours.journal(each).neglected(at(60), 10)) for each in (OLD, THIRD, NEW)]
    assert tended == [0, 0, 2]


async def test_a_released_burner_signs_until_a_replacement_and_never_after(ours):
    released = SqlAttemptStore(ours.database, ALL, "burner", treasury=False)
    await released.insert(ours.database, [signing()[1]], replacement=False)
    await ours.replace()
    with pytest.raises(asyncpg.RaiseError, match="upgrade this burner"):
        await released.insert(ours.database, [signing("pay_2", slot=1)[1]], replacement=False)


async def test_the_new_treasury_signs_no_more_than_it_holds_until_the_move_is_final(ours):
    await ours.replace(overlap=60)
    await ours.copies(NEW, "funding", 1000)
    assert await ours.signs(NEW, "pay_1", "pay_2") == [AWAITS_FUNDS]
    assert not await ours.signs(NEW, "pay_1")
    assert await ours.signs(NEW, "pay_2") == [AWAITS_FUNDS]
    await ours.ends(NEW, "pay_1", End.LANDED)
    assert await ours.signs(NEW, "pay_2") == [AWAITS_FUNDS]
    await ours.copies(NEW, "pay_1-1", -900)

    move = await ours.move_all()
    assert (await funds.of(ours.database, await ours.row(NEW))).spendable == 2100
    await ours.copies(NEW, f"{move.id}-1", 2000)
    assert (await funds.of(ours.database, await ours.row(NEW))).spendable == 2100
    assert not await ours.signs(NEW, "pay_2", "pay_3")


async def test_a_move_leaves_what_the_old_treasury_has_signed_and_takes_it_once_that_is_dead(ours):
    await ours.signs(OLD, "pay_1")
    await ours.replace()
    first = await ours.move_all()
    assert (first.amount, first.wallet, first.treasury) == (1100, NEW, OLD)
    assert not await ours.empty()
    await ours.ends(OLD, "pay_1", End.VOID)
    assert [move.amount for move in await ours.empty()] == [900]


async def test_burners_open_one_move_between_them(ours):
    await ours.replace()
    await asyncio.gather(*(emptying.empty(ours.database, ALL, OLD, at(-n)) for n in range(5)))
    assert [move.amount for move in await ours.empty()] == [2000]


async def test_a_move_is_signed_only_by_its_treasury_and_only_to_the_current_one(ours):
    await ours.replace()
    [move] = await ours.empty()
    assert await ours.signs(NEW, move.id) == [f"only {OLD} may send it"]
    await ours.replace(THIRD)
    assert await ours.signs(OLD, move.id) == [f"{NEW} is not the current treasury"]
    await ours.empty(NEW)
    assert (await ours.row(NEW)).remaining == f"{move.id} is on its way into it"
    assert not await ours.empty()
    assert [(each.wallet, each.amount) for each in await ours.empty()] == [(THIRD, 2000)]


async def test_neither_side_of_a_move_is_a_deposit_but_one_transaction_can_make_two(ours):
    await ours.replace()
    move = await ours.move_all()
    await ours.copies(OLD, f"{move.id}-1", -2000)
    await ours.copies(NEW, f"{move.id}-1", 2000)
    assert await movements.book_deposits(ours.database, ALL, 10) == 0
    assert not await movements.unexplained_outflows(ours.database, ALL.id, (), 10)
    for address in (OLD, NEW):
        await ours.copies(address, "dust", 1)
    assert await movements.book_deposits(ours.database, ALL, 10) == 2


async def test_a_treasury_on_standby_holds_up_payouts_until_its_history_is_known(ours):
    """The database may have forgotten that it became current, and what it then paid."""
    await ours.store.restart()
    for address in (OLD, NEW):
        await ours.finds(address, clear=True)
    assert "being checked" in (await ours.signs(OLD, "pay_1"))[0]
    await ours.finds(THIRD, "forgotten", clear=True)
    assert "does not know forgotten" in (await ours.signs(OLD, "pay_1"))[0]


async def test_a_replaced_treasury_halts_only_itself_unless_a_void_payout_has_landed(ours):
    await ours.signs(OLD, "pay_1")
    await ours.ends(OLD, "pay_1", End.VOID)
    await ours.copies(NEW, "funding", 5000)
    await ours.replace()
    [move] = await ours.empty()
    await ours.finds(OLD, "by hand")
    assert "halted" in (await ours.signs(OLD, move.id))[0]
    assert not await ours.signs(NEW, "pay_2")
    await ours.finds(OLD, "pay_1-1")
    assert "does not know pay_1-1" in (await ours.signs(NEW, "pay_1", number=2))[0]


async def test_each_treasury_takes_back_the_rent_of_its_own_burns_once(ours):
    await ours.copies(NEW, "funding", 5000)
    for address, id in ((OLD, "pay_1"), (NEW, "pay_2")):
        if address == NEW:
            await ours.replace()
        await ours.database.execute("UPDATE payouts SET state = 'burning' WHERE id = $1", id)
        assert not await ours.journal(address).append([signing(id, Step.BURN, signer=address)])
        await ours.journal(address).conclude([Ending(f"{id}-1", End.LANDED)], {}, NOW)
    sql = """UPDATE payouts SET departed_at = $1, arrival = '{}',
                 attested = '{"message": "", "attestation": ""}' WHERE state = 'burning'"""
    await ours.database.execute(sql, NOW)

    async def due(address):
        burns = await treasuries.unreclaimed(ours.database, ALL.id, NOW, 10, ours.tag(address))
        return [burn.effect_key for burn in burns]

    assert [await due(OLD), await due(NEW)] == [["pay_1:burn"], ["pay_2:burn"]]
    key = EffectRequest.for_upkeep(ALL.id, Upkeep(name="reclaim:pay_2:burn"), NEW).key
    await ours.journal(NEW).conclude([], {key: Proof(tx_hash="r", event_id="r")}, NOW)
    assert await due(NEW) == []


async def test_equal_upkeep_of_two_treasuries_is_two_effects(ours):
    for slot, address in enumerate((OLD, NEW)):
        order = EffectRequest.for_upkeep(ALL.id, Upkeep(name="open"), ours.tag(address))
        attempt = changed(signing(slot=slot, tx_hash=address)[1], effect_key=order.key)
        assert await ours.journal(address).append([(order, attempt)]) == {}


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("DELETE FROM later_treasuries", "no burner has opened its books"),
        ("UPDATE later_treasuries SET ready_at = NULL", "no burner that holds its key"),
        ("UPDATE later_treasuries SET ready_at = now() - interval '1 hour'", "holds its key"),
        ("UPDATE later_treasuries SET cleared_epoch = ''", "it is checking"),
        ("UPDATE treasuries SET cleared_epoch = ''", "is checking"),
        (f"INSERT INTO halts (network, tx_hash) VALUES ('{ALL.id}', 'x')", "is halted"),
    ],
)
async def test_a_replacement_is_refused_until_both_treasuries_are_sound(ours, statement, words):
    await ours.database.execute(statement)
    with pytest.raises(AccountingRefused, match=words):
        await ours.replace()
    assert (await ours.row(OLD)).standing is Standing.CURRENT


async def test_a_replacement_is_not_repeated_or_undone(ours):
    await ours.replace()
    for address, words in ((NEW, "already"), (OLD, "never becomes current again")):
        with pytest.raises(AccountingRefused, match=words):
            await ours.replace(address)


async def test_an_overlap_is_set_anew_only_while_its_treasury_retires(ours):
    async def accepts_for(seconds, address=OLD):
        overlap = timedelta(seconds=seconds)
        await set_overlap(ours.database, ALL, address, overlap, "operator", NOW)
        return (await ours.row(address)).is_accepted

    await ours.replace()
    assert await accepts_for(3600)
    assert "takes payments" in await ours.give_up()
    assert not await accepts_for(0)
    assert not await ours.give_up()
    for address in (OLD, NEW, THIRD):
        with pytest.raises(AccountingRefused, match="not retiring"):
            await accepts_for(3600, address)


async def test_a_treasury_closes_only_when_nothing_can_reach_it_and_may_then_be_dropped(ours):
    async def remains(words):
        await ours.empty()
        with pytest.raises(ConfigError, match=f"otherTreasuries: expected {OLD} .*{words}"):
            await check_treasuries(ours.database, [network(ALL.id, NEW)])

    async def pull_is(state, due_at="now()"):
        await ours.database.execute(f"UPDATE settlements SET state = $1, due_at = {due_at}", state)

    await ours.store.put(settlement(1, State.CONFIRMING, due_at=NOW))
    await ours.replace(overlap=60)
    move = await ours.move_all()
    await remains("takes payments until")
    await ours.database.execute("UPDATE treasury_standings SET accepted_until = now()")
    for state in (State.CONFIRMING, State.REPULLING):
        await pull_is(state)
        await remains("stl_1 is on its way into it")
    await pull_is(State.PULL_REVERSED)
    await remains("not in its final history yet")
    await ours.copies(OLD, f"{move.id}-1", -2000)
    await remains("anyone can still submit the pull of stl_1")

    await pull_is(State.PULL_REVERSED, due_at="NULL")
    await ours.empty()
    assert await check_treasuries(ours.database, [network(ALL.id, NEW)])
    await ours.copies(OLD, "late", 7)
    assert [move.amount for move in await ours.empty()] == [7]


async def test_a_pull_that_a_stranger_lands_late_is_moved_before_the_history_shows_it(ours):
    await ours.store.put(settlement(1, State.PULL_FAILED, due_at=NOW))
    await ours.replace()
    await ours.move_all()
    proof = Proof(tx_hash="late", event_id="late", amount=1000)
    await ours.store.journal().conclude([], {f"stl_1:{Step.PULL}": proof}, NOW)
    assert [move.amount for move in await ours.empty()] == [1000]


async def test_giving_up_cancels_the_move_and_counts_as_the_operators_loss(ours):
    await ours.replace()
    [move] = await ours.empty()
    await ours.signs(OLD, move.id)
    assert "not in its final history" in await ours.give_up()
    await ours.ends(OLD, move.id, End.VOID)
    assert (await movements.unowed_funds(ours.database, ALL.id)).operator == 2000
    assert await ours.give_up() == ""
    assert "signal" in (await ours.signs(OLD, move.id, number=2))[0]
    assert await ours.empty() == await ours.empty() == []
    assert (await movements.unowed_funds(ours.database, ALL.id)).operator == 0


@pytest.mark.parametrize(
    ("listed", "replaced", "problem"),
    [
        ((OLD,), False, None),
        ((NEW, OLD), False, "treasury: expected treasury-1"),
        ((NEW, OLD), True, None),
        ((OLD.upper(), NEW.upper()), True, None),
        ((OLD, THIRD), True, "it is the current treasury"),
    ],
)
async def test_the_settings_must_list_what_is_in_use(ours, listed, replaced, problem):
    if replaced:
        await ours.replace()
    roster = await treasuries.roster(ours.database, network(ALL.id, *listed))
    why = roster.why_settings_are_wrong()
    assert why is None if problem is None else problem in why
