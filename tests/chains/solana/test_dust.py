"""Dust, rewards and slow plans only slow the treasury's watch."""

from collections import Counter
from itertools import count

import aiohttp
import pytest
from solders.instruction import Instruction
from solders.message import Message
from solders.signature import Signature
from solders.system_program import transfer
from solders.transaction import VersionedTransaction

from tests.chains.solana.test_restore import Restored, backup
from tests.chains.solana.test_silence import REFUND, counting, hide, made, read_through, through
from tests.support.hostile.solana import Backends
from tests.support.metered import UNBATCHED_PLAN, Plan, metered_provider
from tests.support.rpc_proxy import HangUp, error, result
from tests.support.solana_cluster import TREASURY, USDC
from tollway.chains.ports import Unavailable
from tollway.chains.rpc import JsonRpc
from tollway.chains.solana import adapter, listings, statements
from tollway.chains.solana.addresses import MEMO, token_account
from tollway.chains.solana.node import FIRST_LISTED
from tollway.clock import wall_clock
from tollway.devnet.chains import SOLANA
from tollway.devnet.solana.faucet import FAUCET

OURS = TREASURY.pubkey()
KINDS = pytest.mark.parametrize("kind", ["history", "signings"])


def sprinkle(cluster, transfers, *, to=OURS, per_block=7):
    ledger, faucet = cluster.ledger, FAUCET.pubkey()
    for number in range(transfers):
        dust = transfer({"from_pubkey": faucet, "to_pubkey": to, "lamports": 1})
        unique = Instruction(MEMO, b"%d" % len(ledger.records), [])
        blockhash = ledger.blockhash(ledger.height - 1)
        message = Message.new_with_blockhash([dust, unique], faucet, blockhash)
        record = ledger.process(VersionedTransaction(message, [FAUCET]))
        # A cluster shows token balances only where the Token program is named.
        record.before.tokens.clear()
        record.after.tokens.clear()
        ledger.skip(number % per_block == per_block - 1, 0)
    ledger.skip(1, 0)


def watch(cluster, rpc=None):
    return adapter.treasury(cluster.network, rpc or cluster.rpc, wall_clock)


@pytest.mark.parametrize(
    "plan", [Plan(calls_per_second=50), UNBATCHED_PLAN], ids=["50 a second", "no batches"]
)
async def test_dust_behind_a_plan_is_read_once_and_the_guard_clears(cluster, plan):
    opening = await backup(cluster)
    sprinkle(cluster, 120)

    async with metered_provider(cluster.url, plan) as provider, aiohttp.ClientSession() as http:
        restored = Restored(cluster, opening, JsonRpc(http, SOLANA, [provider.url], 30))
        assert await restored.state_after(12, blocks_apart=60) == "open"

    assert provider.refused
    # The fence is two more.
    assert provider.served["getTransaction"] == 122


@pytest.mark.parametrize(
    ("kind", "to"),
    [("signings", OURS), ("history", OURS), ("history", token_account(OURS, USDC))],
    ids=["guard", "audit", "dust that shows no balance"],
)
async def test_thousands_of_dust_transfers_cost_a_receipt_each_and_no_block(cluster, kind, to):
    opening, sent = await backup(cluster), []
    for _ in range(2):
        sent.append(await made(cluster, REFUND))
        sprinkle(cluster, 1700 * (len(sent) - 1) + 500, to=to)
    sent.append(await made(cluster, REFUND))
    calls, listed = counting(cluster, "getTransaction", "getBlock"), []
    cluster.distortions["getSignaturesForAddress"] = lambda page: listed.append(len(page)) or page

    assert (await read_through(cluster.treasury, kind, opening.cursor, 40))[0] == sent
    assert calls == {"getTransaction": 2703}
    # Walking the whole backlog for each of the 27 pages would take about a hundred.
    assert sum(entries > 4 for entries in listed) < 50


@KINDS
async def test_a_node_that_fails_every_few_calls_loses_no_progress(cluster, kind):
    opening, calls, receipts = await backup(cluster), count(1), Counter()
    sprinkle(cluster, 120, per_block=120)
    sent = [await made(cluster, REFUND)]

    async def fails_often(call, forward):
        if call["method"] == "getTransaction":
            if next(calls) % 25 == 0:
                raise HangUp
            receipts[call["params"][0]] += 1
        return await forward(call)

    async with through(cluster, fails_often) as rpc:
        assert (await read_through(watch(cluster, rpc), kind, opening.cursor))[0] == sent
    assert receipts.total() < 2 * 121


async def test_a_bookmark_that_the_node_does_not_know_is_given_up(cluster, monkeypatch):
    monkeypatch.setattr(listings, "ENTRIES_BETWEEN_BOOKMARKS", 15)
    opening, unknown, asked = await backup(cluster), str(Signature.new_unique()), []
    sprinkle(cluster, 240, per_block=2)
    sent = [await made(cluster, REFUND)]

    async def wrong_once(call, forward):
        if call["method"] != "getSignaturesForAddress":
            return await forward(call)
        asked.append(before := call["params"][1]["before"])
        if before == unknown:
            return error(f"Transaction {unknown} not found", -32020)
        reply = await forward(call)
        if len(asked) == 2:
            # The 45th entry, from which the second page is listed.
            reply["result"][44 - FIRST_LISTED]["signature"] = unknown
        return reply

    async with through(cluster, wrong_once) as rpc:
        assert (await read_through(watch(cluster, rpc), "signings", opening.cursor, 6))[0] == sent
    assert unknown in asked


async def test_a_restart_loses_one_page_at_most(cluster):
    cursor = (await backup(cluster)).cursor
    sprinkle(cluster, 350)
    calls, pages = counting(cluster, "getTransaction"), []

    while not (pages and pages[-1].caught_up):
        pages.append(await watch(cluster).signings(cursor))
        cursor = pages[-1].cursor
        assert calls.pop("getTransaction") < 120
    assert len(pages) == 4


async def test_a_page_that_took_minutes_gives_the_audit_no_balance(cluster, monkeypatch):
    cursor = (await backup(cluster)).cursor
    sprinkle(cluster, 70)
    calls = counting(cluster, "getTransaction")
    monkeypatch.setattr(statements, "monotonic", calls.total)

    assert (page := await cluster.treasury.history(cursor)).balance is None
    assert (await cluster.treasury.history(page.cursor)).balance == cluster.usdc(OURS)


def blocks_read(cluster):
    """Counts the blocks that are read from now on, by whether they are whole."""
    read = Counter()

    def note(block):
        read["whole" if "transactions" in block else "rewards"] += 1
        return block

    cluster.distortions["getBlock"] = note
    return read


async def reward(cluster, lamports):
    await cluster.rpc.call("payReward", [str(OURS), lamports])
    cluster.ledger.skip(1, 0)


@KINDS
async def test_a_treasury_long_stuck_at_a_reward_recovers_without_whole_blocks(cluster, kind):
    slot, usdc, lamports = (await backup(cluster)).cursor.split(":")
    released = {"history": f"{slot}:{usdc}:0", "signings": f"{slot}:0:{lamports}"}[kind]
    sent = [await made(cluster, REFUND)]
    cluster.ledger.skip(20, 0)
    for _ in range(4):
        await reward(cluster, 1)
    cluster.ledger.skip(400_000, 0)
    sent.append(await made(cluster, REFUND))
    read = blocks_read(cluster)

    hashes, cursor = await read_through(cluster.treasury, kind, released, 6)

    assert hashes == sent
    assert read == {"rewards": 30}
    await reward(cluster, 10**9)
    sent = [await made(cluster, REFUND)]
    assert (await read_through(cluster.treasury, kind, cursor, 6))[0] == sent
    assert "whole" not in read


@pytest.mark.parametrize("fault", ["lags", "lists nothing"])
async def test_a_reward_past_a_short_list_of_blocks_is_still_found(cluster, fault):
    cursor, faults = (await backup(cluster)).cursor, [fault] * 2
    cluster.ledger.skip(20, 0)
    await reward(cluster, 5)
    read = blocks_read(cluster)

    async def short(call, forward):
        if call["method"] != "getBlocks" or not faults:
            return await forward(call)
        return await Backends().behind(5, call, forward) if faults.pop() == "lags" else result([])

    async with through(cluster, short) as rpc:
        await read_through(watch(cluster, rpc), "signings", cursor, 4)
    assert not faults
    assert "whole" not in read


@KINDS
async def test_a_reward_that_is_the_last_change_is_counted_once(cluster, kind):
    cursor = (await backup(cluster)).cursor
    cluster.ledger.skip(100, 0)
    await reward(cluster, 5)
    _, cursor = await read_through(cluster.treasury, kind, cursor, 3)
    sent = [await made(cluster, REFUND)]

    assert (await read_through(watch(cluster), kind, cursor, 1))[0] == sent


@pytest.mark.parametrize("reward_first", [True, False])
@pytest.mark.parametrize("times_the_cost", [1, 1000])
async def test_a_reward_and_a_hole_hide_no_unknown_transaction(
    cluster, reward_first, times_the_cost
):
    cost = (await cluster.make("earlier refund", REFUND)).cost
    opening = await backup(cluster)
    if reward_first:
        await reward(cluster, cost * times_the_cost + 1)
    hide(cluster, refund := await made(cluster, REFUND))
    if not reward_first:
        await reward(cluster, cost * times_the_cost + 1)

    restored = Restored(cluster, opening, cluster.rpc)

    assert await restored.state_after(30) == "halted"
    assert restored.row.unknown == [refund]


async def test_while_no_block_explains_a_surplus_the_guard_stays_shut_and_says_why(cluster):
    opening = await backup(cluster)
    await reward(cluster, 10**6)
    cluster.distortions["getBlock"] = lambda block: None

    assert await Restored(cluster, opening, cluster.rpc).state_after(8) == "checking"
    with pytest.raises(Unavailable, match="does not explain the lamports"):
        await cluster.treasury.signings(opening.cursor)


async def test_a_treasury_that_is_paid_a_reward_in_every_block_keeps_up(cluster):
    cursor, read = (await backup(cluster)).cursor, blocks_read(cluster)
    await reward(cluster, 9000)
    for _ in range(4):
        _, cursor = await read_through(cluster.treasury, "signings", cursor, most_looks=3)
        for _ in range(25):
            await reward(cluster, 9000)

    assert "whole" not in read
