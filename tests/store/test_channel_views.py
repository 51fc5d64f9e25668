"""What is shown, told, counted and kept of channels."""

import json
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from msgspec.structs import replace

from tests.store.rows import NOW, at, merchant, payout, settlement, signing
from tests.store.stores import SqlStore
from tests.store.test_lost_payouts import HERE, SETTINGS, THERE
from tollway.chains.sender.attempts import EffectRequest, End, Ending
from tollway.config.settings import Retention
from tollway.messages.calls import Upkeep
from tollway.operations import statements
from tollway.operations.channels import ChannelQuery, Channels
from tollway.operations.errors import ApiError
from tollway.operations.holds import Holds, NewHold
from tollway.operations.lookups import find_any_settlement, find_settlement
from tollway.operations.refunds import NewRefund, Refunds
from tollway.operations.settlements import Settlements
from tollway.operations.webhooks import EndpointChange, Endpoints, NewEndpoint
from tollway.recorder.retention import sweep
from tollway.recorder.webhooks.fanout import fan_out
from tollway.saga.changes import Change
from tollway.saga.channels.calls import (
    CallStatus,
    ChannelRefund,
    Claim,
    ClaimRow,
    Deposit,
    effect_name,
    new_call,
)
from tollway.saga.channels.contract import ChannelConfig, ChannelState, Voucher
from tollway.saga.channels.records import Channel, FinalClaim, Sighting, withdrawal_of
from tollway.saga.postings import BookedAs, StrayMovement, postings_of, stray_postings
from tollway.saga.signals import SignalKind
from tollway.saga.table import State
from tollway.store import changes, ledger
from tollway.store.attempts import decode_attempt
from tollway.store.channels import backlogs, calls, channels, claims
from tollway.store.holds import Kind

SECRET, HASH = b"a signature", "0x" + "ab" * 32
CONFIG = ChannelConfig(
    payer="0xBuyer",
    payer_authorizer="0xBuyer",
    receiver="Treasury-1",
    receiver_authorizer="0xOurs",
    token="0xUsdc",
    withdraw_delay=900,
    salt=bytes(32),
)


def channel(number=1, *, balance=5000, claimed=0, since=0, **changes):
    """`since` is when its buyer began to withdraw."""
    state = ChannelState(
        balance=balance, claimed=claimed, withdrawal_started=since, withdrawing=since and 700
    )
    made = Channel(
        id=f"0x{number:064x}",
        network=HERE,
        merchant_id="mer_1",
        config=CONFIG,
        direct=False,
        created_at=at(number),
        active_at=NOW,
        due_at=NOW,
        state=state,
        voucher=Voucher(3000, SECRET),
        charged=3000,
    )
    return replace(made, **changes)


async def claim(sql, number, on, state=State.ACCRUING, **changes):
    """A final claim of 1,000, with its settlement unless `state` is None."""
    fields = {"protocol": "channel", "pull_tx": HASH, "merchant_id": on.merchant_id}
    sale = settlement(number, state or State.ACCRUING, **fields | changes)
    final = FinalClaim(settlement_id=sale.id, channel_id=on.id, payment=sale.payment, tx_hash=HASH)
    async with sql.database.transaction() as connection:
        await claims.add(connection, on, final)
        if state:
            await claims.credit(connection, [sale])
    return sale


@pytest.fixture
async def sql(database):
    store = await SqlStore.emptied(database)
    for id in ("mer_1", "mer_2"):
        await store.save(merchant(id=id))
    return store


def of(kind, sql, *owner):
    return kind(SETTINGS, sql.database, lambda: NOW, *owner)


async def refusal(awaitable):
    with pytest.raises(ApiError) as raised:
        await awaitable
    return raised.value.problem.error


@pytest.mark.parametrize("with_a_deposit", [False, True])
async def test_a_voucher_that_is_refused_and_then_served_is_kept_whole(sql, with_a_deposit):
    await channels.put(sql.database, [own := channel(charged=2000)])
    if with_a_deposit:
        deposit = Deposit(channel_id=own.id, payment=settlement().payment)
        await calls.put(sql.database, call := new_call(HERE, "mer_1", deposit, NOW))
        row = ClaimRow(channel_id=own.id, config=CONFIG, voucher=own.voucher, total=3000)
        await calls.tell(sql.database, [calls.Telling(call.id, "caller/1", row)])
    else:
        await channels.put(sql.database, [channel()])
    await channels.put(sql.database, [channel(voucher=Voucher(1000, SECRET), charged=1000)])

    assert (await channels.find(sql.database, [own.id]))[own.id].charged == 3000


async def test_channels_are_filtered_and_paged_and_a_seller_gets_only_its_own(sql):
    made = [
        channel(1),
        channel(2, claimed=5000),
        channel(3, since=1000, network=THERE),
        channel(4, merchant_id="mer_2", config=replace(CONFIG, payer="0xOther")),
    ]
    await channels.put(sql.database, made)

    async def listed(owner=None, **filters):
        found, cursor = [], None
        while cursor or not found:
            page = await of(Channels, sql, owner).page(
                ChannelQuery(limit=1, cursor=cursor, **filters)
            )
            found.append([int(each.channel_id, 16) for each in page.items])
            cursor = page.next_cursor
        return [number for page in found for number in page]

    assert (await listed(), await listed("mer_1")) == ([4, 3, 2, 1], [3, 2, 1])
    by_status = [await listed(status=each) for each in (" Open", "empty", "WITHDRAWING")]
    assert by_status == [[4, 1], [2], [3]]
    assert await listed(payer="0XOTHER") == await listed(merchant_id="MER_2") == [4]
    assert await listed("mer_1", payer="0xOther") == []
    assert await listed(network=THERE) == [3]
    assert await listed(since=at(2).isoformat(), until=at(4).isoformat()) == [3, 2]
    assert await refusal(listed(status="closed")) == "bad_request"
    assert await refusal(listed("mer_1", merchant_id="mer_2")) == "not_found"
    for id in (made[3].id, "0x1", "\0"):
        assert await refusal(of(Channels, sql, "mer_1").show(id)) == "not_found"


async def test_a_channel_shows_its_calls_and_claims_and_no_signature(sql):
    own, other = channel(10, claimed=2000, credited=2000, since=60), channel(2, merchant_id="mer_2")
    await channels.put(sql.database, [own, other])
    await claim(sql, 1, own)
    await claim(sql, 2, other)
    await claim(sql, 3, own)
    await claim(sql, 4, own, None)
    await sql.database.execute("UPDATE channel_receivers SET swept = 2400")
    deposit = Deposit(channel_id=own.id, payment=settlement().payment)
    claiming = Claim(rows=(own.best_row,), signature=SECRET)
    refund = ChannelRefund(channel_id=own.id, config=CONFIG, amount=5, nonce=0)
    await calls.put(sql.database, replace(new_call(HERE, "mer_1", deposit, at(1)), tx_hash=HASH))
    await calls.put(sql.database, replace(new_call(HERE, "mer_1", claiming, at(2)), reason="gas"))
    await calls.put(sql.database, new_call(HERE, "mer_2", refund, at(3)))

    view = await of(Channels, sql, "mer_1").show(f" {own.id[2:].upper()}\n")

    assert (view.balance, view.claimed, view.credited) == ("5000", "2000", "2000")
    assert (view.status, view.unswept, view.best_voucher) == ("withdrawing", "1600", "3000")
    assert (view.withdrawal.amount, view.withdrawal.ends_at.timestamp()) == ("700", 960)
    assert [(c.kind, c.amount, c.tx_hash, c.reason) for c in view.calls] == [
        ("claim", None, None, "gas"),
        ("deposit", "1000", HASH, None),
    ]
    assert [(c.settlement_id, c.unswept) for c in view.claims] == [
        (None, "1000"),
        ("stl_3", "600"),
        ("stl_1", "0"),
    ]
    assert msgspec.json.encode(SECRET) not in msgspec.json.encode(view)


async def test_a_hash_that_settlements_share_never_picks_one_to_act_on(sql):
    own, other = channel(1), channel(2, merchant_id="mer_2")
    await channels.put(sql.database, [own, other])
    await claim(sql, 1, own, State.REFUNDED)
    await claim(sql, 2, own)
    await claim(sql, 3, other)

    shown = await find_any_settlement(sql.database, HASH.upper())
    assert (shown.settlement.id, shown.sharing) == ("stl_2", ("stl_1", "stl_2", "stl_3"))
    assert (await find_any_settlement(sql.database, "stl_1")).sharing == ()
    only = await find_settlement(sql.database, HASH, "mer_2")
    assert (only.settlement.id, only.channel_id) == ("stl_3", other.id)
    assert await refusal(find_settlement(sql.database, HASH, "mer_3")) == "not_found"
    for act in (
        of(Settlements, sql).signal(HASH, SignalKind.REFUND, "ann"),
        of(Refunds, sql, "mer_1").make(HASH, NewRefund(), None, "mer_1"),
        of(Holds, sql).hold(Kind.SETTLEMENT, HASH, NewHold(reason="why"), "ann"),
    ):
        assert await refusal(act) == "several_settlements"


async def test_each_withdrawal_is_one_event_for_the_endpoints_that_want_it(sql):
    database = sql.database
    webhooks = Endpoints(SETTINGS.webhooks, database, lambda: NOW, "mer_1", "ann")
    wanted = {"all": None, "older": None, "changed": None, "failures": ["settlement.failed"]}
    ids = {
        name: (await webhooks.add(NewEndpoint(f"https://shop.example/{name}", types))).endpoint_id
        for name, types in wanted.items()
    }
    await webhooks.change(ids["changed"], EndpointChange(types=["payout.paid"]))
    older = "UPDATE webhook_endpoints SET channel_types = NULL WHERE id = $1"
    await database.execute(older, ids["older"])
    await channels.put(database, [own := channel(claimed=200)])
    await claim(sql, 1, own)
    for seconds, since in enumerate((60, 60, 120)):
        withdrawal = withdrawal_of(CONFIG, channel(since=since).state)
        await channels.tell_of_withdrawal(database, own, withdrawal, at(seconds))
    refunded = Change(saga_id="stl_1", merchant_id="mer_1", state=State.REFUNDED, reason="", at=NOW)
    await changes.put(database, [refunded])

    assert await fan_out(database, NOW)

    heard = {name: [] for name in ids}
    for name, id in ids.items():
        rows = "SELECT body FROM webhook_deliveries WHERE endpoint_id = $1 ORDER BY number"
        heard[name] += [json.loads(body) for (body,) in await database.fetch(rows, id)]
    first, second, about_claim = heard["all"]
    assert heard == {"all": heard["all"], "older": heard["all"], "changed": [], "failures": []}
    assert (first["type"], first["id"] != second["id"]) == ("channel.withdrawal_started", True)
    assert first["data"] == {
        "merchantId": "mer_1",
        "channelId": own.id,
        "network": HERE,
        "payer": "0xBuyer",
        "amount": "700",
        "startedAt": "1970-01-01T00:01:00Z",
        "endsAt": "1970-01-01T00:16:00Z",
        "balance": "5000",
        "claimed": "200",
        "bestVoucher": "3000",
    }
    assert about_claim["data"]["channelId"] == own.id
    older_columns = "SELECT unnest(types || refund_types) FROM webhook_endpoints"
    assert first["type"] not in {name for (name,) in await database.fetch(older_columns)}


async def test_a_statement_shows_a_claim_as_one_sale_and_nothing_of_its_sweep(sql):
    sale = settlement(protocol="channel")
    swept = StrayMovement(
        network=HERE, event_id="e", tx_hash=HASH, amount=400, booked_as=BookedAs.SWEPT
    )
    await ledger.post(sql.database, [*postings_of(sale), *stray_postings(swept, 6)])

    heading = await statements.heading(sql.database, "mer_1", statements.Period())
    text = b"".join([chunk async for chunk in statements.as_json(sql.database, heading)])

    assert [(n["kind"], n["amount"]) for n in json.loads(text)["lines"]] == [("pull", "1000")]
    assert heading.networks[0].closing_balance == "1000"
    # Or a month could end between the two.
    times = "SELECT count(*), count(DISTINCT at) FROM ledger WHERE reference = 'stl_1'"
    assert tuple((await sql.database.fetch(times))[0]) == (2, 1)


async def test_each_wait_is_dated_by_its_oldest_case_and_by_nothing_that_is_done(sql):
    now = datetime.now(UTC).replace(microsecond=0)

    def ago(seconds):
        return now - timedelta(seconds=seconds)

    def unix(seconds):
        return int(ago(seconds).timestamp())

    def read(number, seconds=1, **changes):
        return channel(number, **{"read_at": ago(seconds), "active_at": ago(9999)} | changes)

    async def waits():
        found, idle = await backlogs.by_network(sql.database, [HERE, THERE])
        assert not any(msgspec.structs.astuple(idle)[2:])
        return {
            name.removesuffix("_since"): (now - value).total_seconds() if "since" in name else value
            for name, value in msgspec.structs.asdict(found).items()
            if value and name not in ("network", "now")
        }

    await channels.put(
        sql.database,
        [
            own := read(1, 400, claimed=9, awaited=Sighting(total=9, height=1, time=unix(50))),
            read(2, 9000, claimed=5000, credited=5000),
            read(3, since=unix(200)),
            read(4, since=unix(300), claimed=3000),
            read(5, since=unix(300), balance=2000, claimed=2000),
            read(6, since=unix(2 * 86400)),
        ],
    )
    await sql.put(*(payout(n, created_at=ago(n)) for n in (800, 70)))
    await claim(sql, 1, own, State.IN_PAYOUT, payout_id="pay_800")
    await claim(sql, 2, own, State.IN_PAYOUT, payout_id="pay_70")
    await claim(sql, 3, own)
    await sql.database.execute("UPDATE channel_receivers SET swept = 1000")
    for seconds, status in ((30, CallStatus.SENDING), (90, CallStatus.INCLUDED)):
        call = new_call(HERE, "mer_1", Claim(rows=(channel(seconds).best_row,)), ago(seconds))
        await calls.put(sql.database, replace(call, status=status))

    assert await waits() == {
        "open_channels": 5,
        "unswept": 2000,
        "unread": 400,
        "uncredited": 50,
        "withdrawing": 200,
        "sending": 30,
        "awaiting_sweep": 70,
    }
    await channels.hurry(sql.database, HERE, [channel(2).id], ago(600))
    await claim(sql, 4, own, None)
    await sql.database.execute("UPDATE channel_claims SET found_at = $1", ago(500))
    assert {"unread": 600, "uncredited": 500}.items() <= (await waits()).items()


async def test_old_calls_lose_their_signatures_and_keep_what_answers_a_repeat(sql):
    database, own, old = sql.database, channel(), NOW - timedelta(days=91)

    async def stored(task, created_at=old, ending=End.LANDED, status=CallStatus.FINAL):
        call = new_call(HERE, "mer_1", task, created_at)
        due_at = NOW if status is CallStatus.INCLUDED else None
        await calls.put(database, call := replace(call, status=status, due_at=due_at, told="ann"))
        key = EffectRequest.for_upkeep(HERE, Upkeep(name=effect_name(call, task))).key
        attempt = replace(signing(tx_hash=call.id, slot=None)[1], effect_key=key)
        await sql.journal().insert(database, [attempt], replacement=False)
        if ending:
            await sql.journal().conclude([Ending(call.id, ending)], {}, NOW)
        return call

    def claiming(number):
        return Claim(rows=(channel(number).best_row,), signature=SECRET)

    payment = replace(settlement().payment, authorization=SECRET)
    refund = ChannelRefund(
        channel_id=own.id, config=CONFIG, amount=5, nonce=0, signature=SECRET, claim=claiming(1)
    )
    ended = [
        await stored(Deposit(channel_id=own.id, payment=payment)),
        await stored(refund),
        await stored(claiming(1), ending=End.MISSED, status=CallStatus.FAILED),
    ]
    kept = [
        await stored(claiming(2), NOW - timedelta(days=89)),
        await stored(claiming(3), status=CallStatus.INCLUDED),
        await stored(claiming(4), ending=None, status=CallStatus.FAILED),
    ]

    assert [await sweep(database, Retention(), NOW, 2) for _ in range(2)] == [True, False]

    trimmed = await calls.find(database, [call.id for call in ended])
    assert msgspec.json.encode(SECRET) not in msgspec.json.encode(trimmed)
    assert [replace(new, task=was.task) for new, was in zip(trimmed, ended, strict=True)] == ended
    assert (trimmed[0].task.payment.amount, trimmed[1].task.claim.rows[0].total) == (1000, 3000)
    assert await calls.find(database, [call.id for call in kept]) == kept
    bodies = await database.fetch("SELECT tx_hash, body FROM attempts")
    assert {id: bool(decode_attempt(body).signed.raw) for id, body in bodies} == {
        call.id: call in kept for call in (*ended, *kept)
    }
    # One that is begun again is trimmed again.
    assert await calls.put(database, replace(ended[2], created_at=at(1)))
    await sweep(database, Retention(), NOW + timedelta(days=91))
    assert (await calls.find(database, [ended[2].id]))[0].task == Claim()
