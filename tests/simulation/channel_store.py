"""The SQL of channels, under the names by which the real code calls it.

`tests/store/test_channel_copy.py` holds it to that. Addresses here have one spelling.
"""

from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from tests.simulation.channel_contract import CONTRACT
from tests.simulation.database import Transaction
from tests.simulation.loop import EPOCH
from tollway.chains.ports import Movement
from tollway.chains.tags import tagged
from tollway.saga.channels import following
from tollway.saga.channels.calls import EFFECT_NAME, CallStatus, ChannelRefund, Claim, Sweep
from tollway.saga.channels.crediting import NewClaim
from tollway.saga.channels.records import FinalClaim
from tollway.saga.postings import BookedAs, StrayMovement, stray_postings
from tollway.saga.records import Payout
from tollway.saga.table import AWAITING_DEPTH, State
from tollway.store.channels import authorizers, calls, channels, claims, sweeps
from tollway.store.rosters import Standing
from tollway.store.settlements import claim_of

_RESTING = AWAITING_DEPTH | {State.ACCRUING, State.REPULLING, State.PULL_REVERSED}


class ClaimRecord(Struct, frozen=True):
    """A row of `channel_claims`."""

    claim: FinalClaim
    receiver: tuple[str, str]
    position: int | None
    calls: int
    found_at: datetime
    is_settlement: bool = False


class Receiver(Struct, frozen=True):
    claimed: int = 0
    swept: int = 0


class Inflow(Struct, frozen=True):
    """A row of `movements` that the contract sent."""

    treasury: tuple[str, str]
    movement: Movement
    seen_at: datetime
    booked_as: BookedAs | None = None


def _server_time(source):
    return EPOCH + timedelta(seconds=source.database.sim.loop.now)


async def _read(source):
    await (source.statement() if isinstance(source, Transaction) else source.request())
    return source.tables


def _poll(source):
    source.connect()
    return source.tables


@asynccontextmanager
async def _writing(target, rows=()):
    """Gives a list for the writes of one statement, which may be part of a transaction."""
    if isinstance(target, Transaction):
        await target.statement(rows)
        yield target.writes
        return
    await target.request()
    await target.wait_for_rows(rows)
    yield (writes := [])
    for write in writes:
        write()
    await target.reply()


def _change(table, key, **columns):
    table[key] = replace(table[key], **columns)


async def _take_due(target, rows, now, again_at, limit, table, order):
    due = [row for row in rows if row.due_at and row.due_at <= now]
    due = sorted((row for row in due if not target.database.is_locked(row.id)), key=order)
    if taken := [replace(row, due_at=again_at) for row in due[:limit]]:
        table.update((row.id, row) for row in taken)
        await target.reply()
    return taken


# authorizers


async def _publish_keys(target, network, public_keys):
    async with _writing(target) as writes:
        old, _ = target.tables.authorizers.get(network, ((), ()))
        keys = (public_keys[0], *sorted({*old, *public_keys} - {public_keys[0]}))
        row = (keys, [key for key in keys if key not in public_keys])
        writes.append(partial(target.tables.authorizers.update, {network: row}))


async def _load_keys(source, network):
    return list(_poll(source).authorizers.get(network, ((), ()))[0])


async def _dropped_keys(source, network):
    return list(_poll(source).authorizers.get(network, ((), ()))[1])


# calls


async def _find_calls(source, ids):
    return list(map((await _read(source)).channel_calls.get, ids))


def _can_begin_again(call):
    is_done = call.status is CallStatus.FINAL and isinstance(call.task, Claim | Sweep)
    return is_done or call.status is CallStatus.FAILED


async def _put_calls(target, *batch):
    new, begun = {call.id: call for call in batch}, {}
    async with _writing(target, list(new)) as writes:
        table = target.tables.channel_calls
        for id, call in new.items():
            if (old := table.get(id)) is None or _can_begin_again(old):
                kept = ("traceparent", "effect_key", "tx_hash", "told")
                begun[id] = replace(call, **{name: getattr(old or call, name) for name in kept})
        writes.append(partial(table.update, begun))
    return set(begun)


async def _take_due_calls(target, network, now, again_at, limit):
    table = _poll(target).channel_calls
    rows = [call for call in table.values() if call.network == network]

    def order(call):
        return call.status is not CallStatus.SENDING, call.due_at

    return await _take_due(target, rows, now, again_at, limit, table, order)


async def _update_calls(target, changes):
    async with _writing(target, [before.id for before, _ in changes]) as writes:
        table, checks = target.tables.channel_calls, target.database.sim.checks.channels
        ours = [
            new for old, new in changes if old.id in table and table[old.id].due_at == old.due_at
        ]
        for after in ours:
            progress = {name: getattr(after, name) for name in calls._PROGRESS}
            writes.append(partial(checks.progressed, table[after.id], after))
            writes.append(partial(_change, table, after.id, **progress))
    return {call.id for call in ours}


async def _tell(database, batch):
    rows = [id for telling in batch for id in (telling.call_id, telling.row.channel_id)]
    async with _writing(database, rows):
        return [_tell_one(database.tables, telling) for telling in batch]


def _tell_one(tables, telling):
    call, caller, row = tables.channel_calls.get(telling.call_id), telling.caller, telling.row
    if call is None or claim_of(call.told or caller) != claim_of(caller):
        return False
    told = caller if call.told in (None, caller) else claim_of(caller)
    _change(tables.channel_calls, call.id, told=told)
    channel = tables.channels.get(row.channel_id)
    if channel and row.voucher.ceiling >= _ceiling(channel):
        _change(tables.channels, channel.id, voucher=row.voucher, charged=row.total)
    return True


async def _give_success_back(target, id, caller):
    async with _writing(target, [id]) as writes:
        if id in (table := target.tables.channel_calls) and table[id].told == caller:
            writes.append(partial(_change, table, id, told=None))


def _is_sending(call):
    return call.status is CallStatus.SENDING


def _calls_of(tables, merchant_id, network):
    rows = tables.channel_calls.values()
    return [call for call in rows if (call.merchant_id, call.network) == (merchant_id, network)]


async def _newest_height(source, merchant_id, network, now):
    found = _calls_of(await _read(source), merchant_id, network)
    return max((call.height for call in found if call.created_at > now - calls.RECENT), default=0)


async def _count_sending(source, merchant_id, network):
    return sum(map(_is_sending, _calls_of(_poll(source), merchant_id, network)))


def held_refunds(tables, keys, *, deny_list=True):
    def is_held(call):
        payer = [call.task.config.payer] if deny_list else []
        return not tables.holds.keys().isdisjoint([call.merchant_id, call.network, *payer])

    ids = {key: key.partition(f":{EFFECT_NAME}:")[2].partition(":")[0] for key in keys}
    found = tables.channel_calls
    return {key for key, id in ids.items() if id in found and is_held(found[id])}


async def _held(source, keys, *, deny_list):
    return held_refunds(await _read(source), keys, deny_list=deny_list)


# channels


def is_open(channel):
    return channel.state.balance > channel.credited


def _ceiling(channel):
    return channel.voucher.ceiling if channel.voucher else 0


def _into(tables, receiver):
    return [c for c in tables.channels.values() if (c.network, c.config.receiver) == receiver]


async def _find_channels(source, ids):
    table = (await _read(source)).channels
    return {id: table[id] for id in ids if id in table}


async def _known(source, ids, now):
    tables = await _read(source)
    recent = [
        c for c in tables.channel_calls.values() if c.due_at or c.created_at > now - calls.RECENT
    ]

    def of(id):
        own = [call for call in recent if id in call.channel_ids]
        is_refunding = any(isinstance(c.task, ChannelRefund) and _is_sending(c) for c in own)
        height = max((call.height for call in own), default=0)
        return channels.Known(tables.channels.get(id), height, is_refunding)

    return list(map(of, ids))


def _merged(old, new):
    best = new if new.voucher and _ceiling(new) >= _ceiling(old) else old
    is_hurried = new.state != old.state or old.state.withdrawal_started
    return replace(
        old,
        voucher=best.voucher,
        charged=best.charged,
        traceparent=new.traceparent or old.traceparent,
        due_at=min(old.due_at, new.due_at) if is_hurried else old.due_at,
    )


async def _put_channels(database, found):
    async with _writing(database, [channel.id for channel in found]):
        table = database.tables.channels
        for new in found:
            if (old := table.get(new.id)) is None or old.merchant_id == new.merchant_id:
                table[new.id] = _merged(old, new) if old else new
        return [table[new.id].merchant_id == new.merchant_id for new in found]


async def _pays(source, merchant_id, network, receiver):
    found = _into(await _read(source), (network, receiver))
    return any(channel.merchant_id == merchant_id for channel in found)


async def _hurry(target, network, ids, now, billed=()):
    def hurry(table, id):
        unbilled = table[id].unbilled_calls + billed.count(id)
        _change(table, id, due_at=now, active_at=now, unbilled_calls=unbilled)

    async with _writing(target, ids := sorted(ids)) as writes:
        table = target.tables.channels
        found = filter(None, map(table.get, ids))
        writes += [partial(hurry, table, c.id) for c in found if c.network == network]


async def _has_open(source, network):
    return any(c.network == network and is_open(c) for c in _poll(source).channels.values())


async def _take_due_channels(target, network, now, again_at, limit):
    table = _poll(target).channels
    rows = [channel for channel in table.values() if channel.network == network]
    return await _take_due(target, rows, now, again_at, limit, table, lambda row: row.due_at)


async def _give_back(target, ids, due_at):
    def bring_forward(table, id):
        _change(table, id, due_at=min(table[id].due_at, due_at))

    async with _writing(target, ids := sorted(ids)) as writes:
        table = target.tables.channels
        writes += [partial(bring_forward, table, id) for id in ids if id in table]


async def _lock_unchanged(connection, taken):
    await connection.statement([channel.id for channel in taken])
    table = connection.tables.channels
    return {c.id for c in taken if c.id in table and table[c.id].read_at == c.read_at}


async def _store_readings(connection, found, taken_until):
    def store(table, new):
        old, read = table[new.id], {name: getattr(new, name) for name in channels._READ}
        due_at = new.due_at if old.due_at == taken_until else old.due_at
        _change(table, new.id, **read, active_at=max(old.active_at, new.active_at), due_at=due_at)

    await connection.statement()
    connection.writes += [partial(store, connection.tables.channels, each) for each in found]


async def _tell_of_withdrawal(connection, channel, withdrawal, now):
    checks = connection.database.sim.checks.channels
    connection.writes.append(partial(checks.told_of_withdrawal, channel.id, withdrawal))


# claims


async def _add_claim(connection, channel, claim):
    tables, receiver = connection.tables, (channel.network, channel.config.receiver)

    def add():
        unbilled, position = tables.channels[channel.id].unbilled_calls, None
        _change(tables.channels, channel.id, unbilled_calls=0)
        if claim.settlement_id in tables.channel_claims:
            return
        if not channel.direct:
            line = tables.receivers.get(receiver, Receiver())
            position = line.claimed + claim.payment.amount
            tables.receivers[receiver] = replace(line, claimed=position)
        row = ClaimRecord(claim, receiver, position, unbilled, _server_time(connection))
        tables.channel_claims[claim.settlement_id] = row

    await connection.statement([receiver])
    connection.writes.append(add)


def has_new_claims(tables):
    return not all(row.is_settlement for row in tables.channel_claims.values())


def lock_new_claims(transaction, networks, limit):
    tables, found = transaction.tables, []
    for id, row in tables.channel_claims.items():
        channel = tables.channels[row.claim.channel_id]
        merchant = tables.merchants[channel.merchant_id]
        is_wanted = not row.is_settlement and {channel.network, merchant.network} <= set(networks)
        if is_wanted and len(found) < limit and transaction.try_lock(("claim", id)):
            own = {"merchant": merchant, "direct": channel.direct, "calls": row.calls}
            place = {"tx_hash": row.claim.tx_hash, "traceparent": channel.traceparent}
            found.append(NewClaim(payment=row.claim.payment, **own, **place))
    return found


def credit(database, settlement):
    _change(database.tables.channel_claims, settlement.id, is_settlement=True)
    database.write_saga(settlement)


# sweeps


def _unswept(tables):
    return [
        row
        for row in tables.channel_claims.values()
        if row.position is not None and row.position > tables.receivers[row.receiver].swept
    ]


def _unswept_settlements(tables):
    found = ((row, tables.sagas.get(row.claim.settlement_id)) for row in _unswept(tables))
    return [(row, settlement) for row, settlement in found if settlement]


def channel_that_can_pay(tables, treasury):
    """The part of `funds.expected_by`."""
    receiver = (treasury.network, treasury.address)
    ids = [
        channel.id
        for channel in _into(tables, receiver)
        if is_open(channel) or channel.changed_height
    ]
    busy = [id for call in tables.channel_calls.values() if call.due_at for id in call.channel_ids]
    ids += [channel.id for channel in _into(tables, receiver) if channel.id in busy]
    ids += [row.claim.channel_id for row in _unswept(tables) if row.receiver == receiver]
    return next(iter(ids), None)


async def _waiting(source, saga_ids):
    tables = await _read(source)

    def draws_on(saga, claim):
        pool = (claim.merchant_id, claim.network)
        is_from_reserve = isinstance(saga, Payout) and saga.from_reserve > 0
        return claim.withheld > 0 and is_from_reserve and (saga.merchant_id, saga.network) == pool

    rows = tables.treasuries.values()
    lost = [(t.network, t.address) for t in rows if t.standing is Standing.LEAKED or t.is_given_up]
    unswept = [s for row, s in _unswept_settlements(tables) if row.receiver not in lost]
    return [
        any(id in (s.id, s.payout_id) or draws_on(tables.sagas.get(id), s) for s in unswept)
        for id in saga_ids
    ]


async def _needed(source, network):
    tables, long_ago = _poll(source), _server_time(source) - sweeps.LONGEST_UNSWEPT
    rows = tables.treasuries.values()
    retiring = [(row.network, row.address) for row in rows if row.standing is Standing.RETIRING]
    found = {
        row.receiver[1]
        for row, s in _unswept_settlements(tables)
        if row.receiver[0] == network
        if s.state not in _RESTING
        or s.withheld
        or row.found_at < long_ago
        or row.receiver in retiring
    }
    return sorted(found)


async def _is_under_way(source, network, receiver):
    return any(
        call.due_at and (call.network, call.task.receiver) == (network, receiver)
        for call in (await _read(source)).channel_calls.values()
        if isinstance(call.task, Sweep)
    )


def note_inflows(source, treasury, movements):
    """The part of `movements.append` that only `sweeps.book` reads."""
    for movement in movements:
        if movement.counterparty == CONTRACT:
            id, place = (
                tagged(movement.event_id, treasury.tag),
                (treasury.network, treasury.address),
            )
            source.tables.inflows[id] = Inflow(place, movement, _server_time(source))


def _unbooked(tables, receiver):
    rows = tables.inflows.items()
    return [id for id, row in rows if row.treasury == receiver and not row.booked_as]


async def _book(database, network, treasury, contract):
    """One transaction in SQL, under a lock that every booking takes."""
    if not _unbooked(_poll(database), receiver := (network.id, treasury.address)):
        return
    async with _writing(database, [receiver]):
        tables, is_in_doubt = database.tables, False
        for id in _unbooked(tables, receiver):
            is_in_doubt |= not _book_one(database, network, treasury, id)
    if is_in_doubt:
        await database.request()
        now = _server_time(database)
        for channel in _into(tables, receiver):
            is_stale = channel.read_at and channel.read_at < now - following.LONGEST_PAUSE
            if is_stale and not (is_open(channel) or database.database.is_locked(channel.id)):
                _change(tables.channels, channel.id, due_at=min(channel.due_at, now))


def _book_one(database, network, treasury, id):
    """False if some of it is left in doubt."""
    tables, inflow = database.tables, database.tables.inflows[id]
    movement, line = inflow.movement, tables.receivers.get(inflow.treasury, Receiver())
    if covered := min(line.claimed - line.swept, movement.amount):
        _change(tables.receivers, inflow.treasury, swept=line.swept + covered)
    if covered == movement.amount:
        _book_as(database, network, id, BookedAs.SWEPT)
        return True
    if covered:
        part = tagged(f"{movement.event_id}:swept:{line.swept + covered}", treasury.tag)
        tables.inflows[part] = replace(inflow, movement=replace(movement, amount=covered))
        _change(tables.inflows, id, movement=replace(movement, amount=movement.amount - covered))
        _book_as(database, network, part, BookedAs.SWEPT)
        database.sim.reach("channel: a sweep is booked in parts")
    seen_at = inflow.seen_at.timestamp()
    if is_all_credited := all(c.credited_until > seen_at for c in _into(tables, inflow.treasury)):
        _book_as(database, network, id, BookedAs.DEPOSIT)
    return is_all_credited


def _book_as(database, network, id, what):
    tables = database.tables
    _change(tables.inflows, id, booked_as=what)
    movement = tables.inflows[id].movement
    stray = StrayMovement(
        network=network.id,
        event_id=id,
        tx_hash=movement.tx_hash,
        amount=movement.amount,
        booked_as=what,
    )
    for posting in stray_postings(stray, network.decimals):
        tables.ledger.setdefault((posting.reference, posting.kind), posting)


COPIES = {
    authorizers: {"publish": _publish_keys, "load": _load_keys, "dropped": _dropped_keys},
    calls: {
        "find": _find_calls,
        "put": _put_calls,
        "take_due": _take_due_calls,
        "update": _update_calls,
        "tell": _tell,
        "give_success_back": _give_success_back,
        "newest_height": _newest_height,
        "count_sending": _count_sending,
        "held": _held,
    },
    channels: {
        "find": _find_channels,
        "put": _put_channels,
        "known": _known,
        "pays": _pays,
        "hurry": _hurry,
        "has_open": _has_open,
        "take_due": _take_due_channels,
        "give_back": _give_back,
        "lock_unchanged": _lock_unchanged,
        "store_readings": _store_readings,
        "tell_of_withdrawal": _tell_of_withdrawal,
    },
    claims: {"add": _add_claim},
    sweeps: {"waiting": _waiting, "needed": _needed, "is_under_way": _is_under_way, "book": _book},
}
