"""What a node leaves out proves nothing, and holds nothing up for ever."""

from collections import Counter
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count

import aiohttp
import msgspec
import pytest
from solders.hash import Hash
from solders.keypair import Keypair
from solders.message import MessageV0
from solders.null_signer import NullSigner
from solders.system_program import transfer
from solders.transaction import VersionedTransaction

from tests.support.hostile.solana import Backends
from tests.support.rpc_proxy import error, rpc_proxy
from tests.support.solana_cluster import BUYER, GAS, KEYS, TREASURY, USDC, mint_for, put_tokens
from tests.support.solana_payloads import BURN
from tollway.chains.ports import Keys, Unavailable, Unseen, Void
from tollway.chains.rpc import JsonRpc
from tollway.chains.solana import adapter, blocks, observer, treasury
from tollway.chains.solana.addresses import token_account
from tollway.chains.solana.calls import OPEN_TOKEN_ACCOUNT
from tollway.clock import wall_clock
from tollway.devnet.chains import SOLANA
from tollway.devnet.solana.faucet import FAUCET, mint_to
from tollway.devnet.solana.local import by_faucet
from tollway.messages.calls import Pull, Transfer, Upkeep

REFUND = Transfer(recipient=str(BUYER.pubkey()), amount=700)
NO_HISTORY = {
    "getSignatureStatuses": lambda result: result | {"value": [None] * len(result["value"])},
    "getTransaction": lambda receipt: None,
    "getSignaturesForAddress": lambda listed: [],
}


def lamports_to_treasury(amount):
    ends = {"from_pubkey": FAUCET.pubkey(), "to_pubkey": TREASURY.pubkey()}
    return transfer(ends | {"lamports": amount})


async def one_of_each(cluster):
    direct, _ = await cluster.offer(pay_to=(wallet := Keypair().pubkey()))
    put_tokens(cluster.bank, wallet, 0)
    anchored = msgspec.structs.replace(direct.payment, anchor=cluster.ledger.height)
    calls = [REFUND, BURN, await cluster.pull(), Pull(anchored), mint_for(Keypair().pubkey())]
    calls.append(Upkeep(name=OPEN_TOKEN_ACCOUNT))
    return [await cluster.signed(str(Keypair().pubkey()), call) for call in calls]


def counting(cluster, *methods):
    calls = Counter()

    def count_one(method, result):
        calls[method] += 1
        return result

    cluster.distortions |= {method: partial(count_one, method) for method in methods}
    return calls


@asynccontextmanager
async def through(cluster, rule):
    async with rpc_proxy(cluster.url) as proxy, aiohttp.ClientSession() as http:
        proxy.rules.append(rule)
        yield JsonRpc(http, SOLANA, [proxy.url], 30)


def lagging(cluster, is_stale):
    async def rule(call, forward):
        return await (Backends().behind(5, call, forward) if is_stale(call) else forward(call))

    return through(cluster, rule)


# The status of an attempt


async def test_what_landed_is_found_without_any_history_and_the_rest_is_dead(cluster):
    landed, lost = await one_of_each(cluster), await one_of_each(cluster)
    truth = {each.signed.tx_hash: await cluster.send(each) for each in landed}
    # The balances are as they would be had the refund not landed.
    cost = truth[landed[0].signed.tx_hash].cost
    await by_faucet(
        cluster.rpc, [mint_to(USDC, TREASURY.pubkey(), 700), lamports_to_treasury(cost)]
    )
    cluster.bank.credit(TREASURY.pubkey(), 1)
    cluster.ledger.skip(1000, 0)
    cluster.distortions |= NO_HISTORY

    assert await cluster.chain.observe(landed) == truth
    assert all(status.proof for status in truth.values())
    assert {type(status) for status in (await cluster.chain.observe(lost)).values()} == {Void}


async def test_a_transaction_lands_one_block_past_its_last_valid_height(cluster):
    attempt = await cluster.signed("refund", REFUND)
    last = attempt.signed.notes["lastValidBlockHeight"]
    cluster.ledger.skip(last + 1 - cluster.ledger.height, 0)
    cluster.distortions |= NO_HISTORY

    assert (await cluster.send(attempt)).proof.amount == 700


@pytest.mark.parametrize("keys", [KEYS, Keys()], ids=["with the key", "after it was retired"])
@pytest.mark.parametrize("offset", [0, 400, -100], ids=["exact", "too high", "too low"])
async def test_a_pull_is_found_in_the_blocks_whatever_its_anchor(cluster, keys, offset):
    cluster.ledger.skip(200, 0)
    pull = await cluster.pull()
    cluster.ledger.skip(120, 0)
    mined = await cluster.make("pull", pull)
    cluster.ledger.skip(1000, 0)
    cluster.distortions |= NO_HISTORY

    noted = Pull(msgspec.structs.replace(pull.payment, anchor=pull.payment.anchor + offset))
    assert await adapter.chain(cluster.network, cluster.rpc, wall_clock, keys).find(noted) == mined


async def test_an_anchor_from_a_short_fork_does_not_end_a_pull_that_can_land(cluster):
    cluster.ledger.skip(1000, 0)
    pull = await cluster.pull()
    noted = Pull(msgspec.structs.replace(pull.payment, anchor=pull.payment.anchor - 300))
    cluster.ledger.skip(20, 20)
    assert await cluster.chain.find(noted) is None

    mined = await cluster.make("pull", pull)
    cluster.ledger.skip(1000, 1000)
    cluster.distortions |= NO_HISTORY
    assert await adapter.chain(cluster.network, cluster.rpc, wall_clock, KEYS).find(noted) == mined


async def test_a_search_that_has_moved_up_does_not_start_again(cluster, monkeypatch):
    monkeypatch.setattr(blocks, "REMEMBERED_BLOCKS", blocks.MAX_DEPTH + 2 * blocks.LIFE_BLOCKS)
    monkeypatch.setattr(observer, "READING_SECONDS", 600)
    chain = adapter.chain(cluster.network, cluster.rpc, wall_clock, KEYS)
    cluster.ledger.skip(2000, 0)
    pull = await cluster.pull()
    noted = Pull(msgspec.structs.replace(pull.payment, anchor=pull.payment.anchor - 1000))
    calls = counting(cluster, "getBlock")
    assert await chain.find(noted) is None
    assert calls.pop("getBlock") > blocks.REMEMBERED_BLOCKS

    assert await chain.find(noted) is None
    assert calls["getBlock"] < blocks.LIFE_BLOCKS


async def test_a_pull_under_the_blockhash_of_a_dropped_fork_is_dead(cluster):
    payment = (await cluster.pull()).payment
    old = VersionedTransaction.from_bytes(payment.authorization).message
    forked = MessageV0(old.header, old.account_keys, Hash.new_unique(), old.instructions, [])
    raw = bytes(VersionedTransaction(forked, [NullSigner(GAS.pubkey()), BUYER]))
    payment = msgspec.structs.replace(payment, authorization=raw)
    cluster.ledger.skip(1000, 1000)

    assert isinstance(await cluster.chain.find(Pull(payment)), Void)
    assert await cluster.chain.find(Pull(msgspec.structs.replace(payment, checked_at=None))) is None


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        (lambda block: None, "does not show the block at height 50"),
        (lambda block: block | {"signatures": None}, "does not show the block at height 50"),
        (lambda block: block | {"blockhash": str(Hash.default())}, "50 and 51 do not join"),
    ],
    ids=["null", "without signatures", "of another chain"],
)
async def test_one_block_that_is_missing_leaves_a_doubt_that_names_it(cluster, change, doubt):
    attempt = await cluster.signed("refund", REFUND)
    cluster.ledger.skip(1000, 0)

    cluster.distortions["getBlock"] = lambda b: change(b) if b["blockHeight"] == 50 else b
    assert doubt in (await cluster.status_of(attempt)).doubt
    cluster.distortions.clear()
    assert isinstance(await cluster.status_of(attempt), Void)


async def test_a_status_that_the_blocks_contradict_leaves_a_doubt(cluster):
    attempt = await cluster.signed("refund", REFUND)
    await cluster.send(attempt)
    cluster.ledger.skip(1000, 0)
    cluster.distortions["getTransaction"] = lambda receipt: None
    cluster.distortions["getBlock"] = lambda block: block | {"signatures": []}

    assert "has its status" in (await cluster.status_of(attempt)).doubt


async def test_a_node_without_history_gives_a_doubt_and_holds_up_nothing_else(cluster):
    old = await cluster.signed("old", REFUND)
    cluster.ledger.skip(1000, 0)
    await cluster.send(new := await cluster.signed("new", REFUND))

    async def keeps_none(call, forward):
        if call["method"] == "getBlocks" or {"searchTransactionHistory": True} in call["params"]:
            return error("Transaction history is not available from this node", -32011)
        return await forward(call)

    async with through(cluster, keeps_none) as rpc:
        statuses = await adapter.chain(cluster.network, rpc, wall_clock, KEYS).observe([old, new])

    assert "history is not available" in statuses[old.signed.tx_hash].doubt
    assert statuses[new.signed.tx_hash].proof


@pytest.mark.parametrize("shown_by", ["getSignatureStatuses", "getBlock"])
async def test_what_is_known_to_be_in_a_block_is_not_for_an_operator_to_void(cluster, shown_by):
    await cluster.send(attempt := await cluster.signed("refund", REFUND))
    cluster.ledger.skip(1000, 0)
    cluster.distortions |= NO_HISTORY | {"getBlock": lambda block: None}
    assert not (await cluster.status_of(attempt)).is_in_block

    cluster.distortions[shown_by] = lambda reply: None if "transactions" in reply else reply
    status = await cluster.status_of(attempt)
    assert "has landed" in status.doubt
    assert status.is_in_block


@pytest.mark.parametrize("code", [-32004, -32007, -32009])
async def test_a_backend_with_a_hole_does_not_lose_the_blocks_that_others_gave(cluster, code):
    attempt, calls = await cluster.signed("refund", REFUND), count()
    cluster.ledger.skip(1000, 0)

    async def one_in_seven(call, forward):
        if call["method"] == "getBlock" and next(calls) % 7 == 3:
            return error("Slot 9 was skipped, or missing due to ledger jump", code)
        return await forward(call)

    async with through(cluster, one_in_seven) as rpc:
        chain = adapter.chain(cluster.network, rpc, wall_clock, KEYS)
        statuses = [(await chain.observe([attempt]))[attempt.signed.tx_hash] for _ in range(30)]

    assert isinstance(statuses[-1], Void)


@pytest.mark.parametrize(
    ("method", "refusal"),
    [
        ("getSignatureStatuses", error("Node is unhealthy", -32005)),
        ("getTransaction", error("Transaction version (2) is not supported", -32015)),
    ],
)
async def test_a_failure_over_an_old_transaction_holds_up_no_other(cluster, method, refusal):
    landed = await cluster.send(old := await cluster.signed("old", REFUND))
    cluster.ledger.skip(1000, 0)
    await cluster.send(new := await cluster.signed("new", REFUND))

    async def fails_over_the_old(call, forward):
        if call["method"] == method and call["params"][0] in (tx_hash, [tx_hash]):
            return refusal
        return await forward(call)

    tx_hash = old.signed.tx_hash
    async with through(cluster, fails_over_the_old) as rpc:
        statuses = await adapter.chain(cluster.network, rpc, wall_clock, KEYS).observe([old, new])

    assert statuses[tx_hash] == landed
    assert statuses[new.signed.tx_hash].proof


async def test_deaths_share_their_blocks_and_go_on_from_look_to_look(cluster, monkeypatch):
    attempts = [await cluster.signed(f"lost/{n}", REFUND) for n in range(20)]
    for n in range(20):
        await cluster.make(f"busy/{n}", REFUND)
    cluster.ledger.skip(100_000, 0)
    calls = counting(cluster, "getBlock", "getBlocks", "getTransaction", "getSignaturesForAddress")
    # A second passes with each request for blocks.
    monkeypatch.setattr(observer, "READING_SECONDS", 3)
    for module in (observer, blocks):
        monkeypatch.setattr(module, "monotonic", lambda: calls["getBlocks"])

    looks = [set(map(type, (await cluster.chain.observe(attempts)).values())) for _ in range(4)]

    assert looks == [{Unseen}] * 3 + [{Void}]
    assert calls.total() <= 160 + 16


async def test_a_backend_from_before_the_buyers_deposit_fails_no_pull(cluster):
    cluster.ledger.skip(20, 0)
    offer, terms = await cluster.offer(10_000_001)
    cluster.ledger.skip(20, 0)
    await by_faucet(cluster.rpc, [mint_to(USDC, BUYER.pubkey(), 1)])
    pull = Pull(await cluster.verifier.check(offer, terms))

    async with lagging(cluster, lambda call: True) as rpc:
        with pytest.raises(Unavailable):
            await adapter.chain(cluster.network, rpc, wall_clock, KEYS).prepare("pull", pull)


async def test_a_backend_that_learns_the_blockhash_late_refuses_no_payment(cluster):
    cluster.ledger.skip(20, 0)
    offer, terms = await cluster.offer()
    calls = count()

    async with lagging(cluster, lambda call: next(calls) < 4) as rpc:
        assert (await adapter.verifier(cluster.network, rpc, wall_clock).check(offer, terms)).anchor


# The treasury's past


async def read_through(treasury, kind, cursor, most_looks=12):
    """The hashes, and the last cursor."""
    hashes = []
    for _ in range(most_looks):
        with suppress(Unavailable):
            page = await getattr(treasury, kind)(cursor)
            cursor = page.cursor
            hashes += page.tx_hashes if kind == "signings" else [m.tx_hash for m in page.movements]
            if page.caught_up if kind == "signings" else page.balance is not None:
                return hashes, cursor
    raise AssertionError(f"the {kind} stopped at {cursor}")


def hide(cluster, *hashes):
    cluster.distortions["getSignaturesForAddress"] = lambda listed: [
        entry for entry in listed if entry["signature"] not in hashes
    ]


async def made(cluster, call):
    return (await cluster.make(str(Keypair().pubkey()), call)).proof.tx_hash


async def test_a_payment_and_its_refund_do_not_hide_each_other(cluster):
    opening = await cluster.treasury.opening()
    pair = [await made(cluster, await cluster.pull(700)), await made(cluster, REFUND)]
    hide(cluster, *pair)

    assert (await read_through(cluster.treasury, "history", opening.cursor))[0] == pair


@pytest.mark.parametrize("kind", ["history", "signings"])
async def test_lamports_that_come_by_no_transaction_stop_nothing_and_hide_nothing(cluster, kind):
    opening = await cluster.treasury.opening()
    sent = [await made(cluster, REFUND)]
    cluster.ledger.skip(130, 0)
    cluster.bank.credit(TREASURY.pubkey(), 1_000_000)
    sent.append(await made(cluster, REFUND))
    hide(cluster, sent[-1])

    hashes, cursor = await read_through(cluster.treasury, kind, opening.cursor)
    assert hashes == sent

    calls, later = counting(cluster, "getBlock"), await made(cluster, REFUND)
    assert (await read_through(cluster.treasury, kind, cursor))[0] == [later]
    assert not calls


async def refund_that_leaves_the_lamports_alone(cluster):
    mined = await cluster.make("refund", REFUND)
    await by_faucet(cluster.rpc, [lamports_to_treasury(mined.cost)])
    return mined.proof.tx_hash, cluster.ledger.records[-1].signature


async def test_what_a_listing_shows_late_is_still_read(cluster):
    opening = await cluster.treasury.opening()
    refund, deposit = await refund_that_leaves_the_lamports_alone(cluster)
    hide(cluster, refund, deposit)
    cursor = (await cluster.treasury.signings(opening.cursor)).cursor
    cluster.distortions.clear()

    assert (await cluster.treasury.signings(cursor)).tx_hashes == [refund]


async def test_after_a_restore_an_empty_listing_is_not_believed_though_it_adds_up(cluster):
    opening = await cluster.treasury.opening()
    refund, _ = await refund_that_leaves_the_lamports_alone(cluster)
    cluster.distortions["getEpochInfo"] = lambda tip: cluster.ledger.skip(50, 0) or tip
    cluster.distortions["getBlockTime"] = lambda time: time + 1000
    await cluster.treasury.wait_out()
    cluster.distortions = dict(NO_HISTORY)

    assert (await read_through(cluster.treasury, "signings", opening.cursor))[0] == [refund]


@pytest.mark.parametrize("kind", ["history", "signings"])
async def test_a_page_does_not_end_in_a_slot_that_is_listed_in_part(cluster, kind, monkeypatch):
    monkeypatch.setattr(treasury, "PAGE", 1)
    opening = await cluster.treasury.opening()
    crowd = [(await cluster.signed(f"crowd/{n}", REFUND)).signed for n in range(2)]
    await cluster.chain.broadcast(crowd)
    sent = [each.tx_hash for each in crowd] + [await made(cluster, REFUND) for _ in range(3)]
    hide(cluster, sent[1])

    assert (await read_through(cluster.treasury, kind, opening.cursor))[0] == sent


async def test_dust_that_shows_no_balance_needs_no_blocks(cluster, monkeypatch):
    monkeypatch.setattr(treasury, "PAGE", 2)
    opening, account = await cluster.treasury.opening(), token_account(TREASURY.pubkey(), USDC)
    for _ in range(9):
        ends = {"from_pubkey": FAUCET.pubkey(), "to_pubkey": account}
        await by_faucet(cluster.rpc, [transfer(ends | {"lamports": 1})])
        # A cluster shows token balances only where the Token program is named.
        cluster.ledger.records[-1].before.tokens.clear()
        cluster.ledger.records[-1].after.tokens.clear()
    sent, calls = [await made(cluster, REFUND)], counting(cluster, "getBlock")

    assert (await read_through(cluster.treasury, "history", opening.cursor))[0] == sent
    assert not calls


async def test_a_stored_cursor_with_one_balance_goes_on_without_blocks(cluster):
    slot, usdc, lamports = (await cluster.treasury.opening()).cursor.split(":")
    sent, calls = [await made(cluster, REFUND) for _ in range(2)], counting(cluster, "getBlock")

    assert (await read_through(cluster.treasury, "history", f"{slot}:{usdc}:0", 1))[0] == sent
    assert (await read_through(cluster.treasury, "signings", f"{slot}:0:{lamports}", 1))[0] == sent
    assert not calls


async def test_books_do_not_open_on_a_reply_without_accounts(cluster):
    cluster.distortions["getMultipleAccounts"] = lambda r: r | {"value": [None] * len(r["value"])}
    with pytest.raises(Unavailable):
        await cluster.treasury.opening()


async def test_a_null_does_not_say_that_a_transaction_proves_nothing(cluster):
    tx_hash = await made(cluster, REFUND)
    cluster.distortions["getTransaction"] = lambda receipt: None
    with pytest.raises(Unavailable):
        await cluster.treasury.prove(tx_hash, REFUND)
