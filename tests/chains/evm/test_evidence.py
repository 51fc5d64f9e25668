"""What counts as proof on EVM, when each call may be answered by another backend."""

from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest

from tests.chains.evm.bench import FINAL_DEPTH, FINALIZED_DEPTH, FUNDS, new_address
from tests.support import evm_rules
from tests.support.hostile.provider import Odds, hostile_provider, skip_throttle_pauses
from tests.support.rpc_proxy import answering, error, result
from tollway.chains.evm import ancestry, broadcast, errors
from tollway.chains.fence import fence_for
from tollway.chains.ports import Depth, Mined, Refusal, Unavailable, Unseen, Void
from tollway.chains.rpc import JsonRpc
from tollway.messages.calls import Pull, Transfer

WORST = Odds(lagging=0.3, split_batch=0.5, wrong_reply=0.15, seconds_between_outages=10**6)
MOST_TRIES = 500


def transfer(amount=1000):
    return Transfer(recipient=new_address(), amount=amount)


async def test_the_treasury_signs_nothing_beyond_its_window_until_some_is_final(bench):
    bench.configure(treasury_window=2)
    drafts = [await bench.chain.prepare(f"effect-{n}", transfer()) for n in range(3)]
    answers = await bench.chain.sign(drafts, bench.lanes())
    assert [signed and signed.slot for signed in answers] == [0, 1, None]

    first, _ = await bench.send(transfer(), transfer())
    await bench.mine()
    with pytest.raises(Refusal, match=errors.TREASURY_WINDOW):
        await bench.sign(transfer())

    await bench.final(first)
    [third] = await bench.sign(transfer())
    assert third.signed.slot == 2


async def test_a_fence_starts_at_the_first_nonce_that_is_not_final(bench):
    await bench.as_key(bench.keys.treasury, {"to": new_address()})
    await bench.mine(FINAL_DEPTH)
    await bench.as_key(bench.keys.treasury, {"to": new_address()})

    displaced, landed = await bench.send(*fence_for("epoch", 2))

    assert (displaced.signed.slot, landed.signed.slot) == (1, 2)
    assert isinstance(await bench.fate(displaced), Unseen)
    assert (await bench.final(landed)).proof
    assert isinstance(await bench.fate(displaced), Void)
    assert await bench.balance(bench.network.treasury) == FUNDS


async def test_no_fence_is_signed_behind_a_whole_one_that_is_not_mined(bench):
    bench.configure(treasury_window=2)
    await bench.sign(*fence_for("one", 2))

    [upkeep] = fence_for("another", 1)

    assert await bench.chain.sign([await bench.chain.prepare("", upkeep)], bench.lanes()) == [None]


async def test_a_long_line_reaches_a_sequencer_whose_replies_get_lost(bench):
    bench.configure(mempool=False)
    fence = await bench.sign(*fence_for("epoch", 3 * broadcast.WINDOW))
    bench.proxy.drop(evm_rules.SEND, times=2, when=lambda call: evm_rules.sent_in(call).nonce == 5)

    await bench.chain.broadcast([attempt.signed for attempt in fence])
    await bench.mine()

    assert await bench.count(bench.network.treasury) == len(fence)


async def test_receipts_in_many_blocks_are_judged_though_some_block_is_always_null(bench):
    attempts = []
    for _ in range(8):
        attempts += await bench.send(transfer())
        await bench.mine()
    await bench.mine(FINAL_DEPTH)
    old, asked = await bench.height() - FINAL_DEPTH, count(1)

    async def every_fourth_is_null(call, forward):
        at = call["params"][0] if call["method"] == "eth_getBlockByNumber" else "no block"
        is_old = at.startswith("0x") and int(at, 16) < old
        return result(None) if is_old and next(asked) % 4 == 0 else await forward(call)

    with bench.proxy.using(every_fourth_is_null):
        statuses = await bench.chain.observe(attempts)

    assert {status.depth for status in statuses.values()} == {Depth.FINAL}


async def test_the_fences_of_two_epochs_share_no_transaction(bench):
    async def first_of(epoch):
        [upkeep] = fence_for(epoch, 1)
        [signed] = await bench.chain.sign([await bench.chain.prepare("", upkeep)], bench.lanes())
        return signed.tx_hash

    assert await first_of("one") == await first_of("one") != await first_of("another")


async def forked_transfer(bench):
    """A transfer that landed, and a backend that is stuck on a fork where it reverted."""
    [attempt] = await bench.send(transfer())
    await bench.mine()
    receipt = await bench.anvil.call("eth_getTransactionReceipt", [attempt.signed.tx_hash])
    block = await bench.anvil.call("eth_getBlockByNumber", [receipt["blockNumber"], False])
    await bench.reorganise(1)
    await bench.chain.broadcast([attempt.signed])
    await bench.mine(4 * FINAL_DEPTH)

    async def forked(call, forward):
        if call["method"] == "eth_getTransactionReceipt":
            return result(receipt | {"status": "0x0", "logs": []})
        if call["params"][:1] == [block["number"]]:
            return result(block)
        return await forward(call)

    return attempt, forked


@pytest.mark.parametrize("longest_fork", [ancestry.LONGEST_FORK, 2])
async def test_a_revert_that_only_an_abandoned_fork_holds_is_never_final(
    bench, monkeypatch, longest_fork
):
    monkeypatch.setattr(ancestry, "LONGEST_FORK", longest_fork)
    bench.restart()
    attempt, forked = await forked_transfer(bench)

    with bench.proxy.using(forked):
        assert await bench.fate(attempt) == Unseen()
        assert await bench.treasury.outflow(attempt.signed.tx_hash) is None

    assert (await bench.final(attempt)).proof.amount == 1000
    assert (await bench.treasury.outflow(attempt.signed.tx_hash)).amount == 1000


async def reverted_transfer(bench):
    [attempt] = await bench.sign(transfer())
    await bench.as_owner("blacklist(address)", attempt.call.recipient)
    await bench.chain.broadcast([attempt.signed])
    await bench.mine()
    return attempt


@pytest.mark.parametrize("tag", ["safe", "finalized"])
async def test_a_revert_is_not_final_on_the_word_of_one_block(bench, tag):
    bench.configure(final_depth=tag)
    attempt = await reverted_transfer(bench)

    with bench.proxy.using(evm_rules.final_at(await bench.height())):
        for _ in range(3):
            status = await bench.fate(attempt)
            assert status.failure
            assert status.depth is not Depth.FINAL
            await bench.mine()

    await bench.reorganise(5)
    await bench.chain.broadcast([attempt.signed])
    await bench.mine(FINALIZED_DEPTH + 1)
    assert (await bench.final(attempt)).proof
    assert await bench.balance(attempt.call.recipient) == 1000


async def test_a_revert_is_final_once_a_second_final_block_shows_it(bench):
    bench.configure(final_depth="finalized")
    attempt = await reverted_transfer(bench)
    await bench.mine(FINALIZED_DEPTH)
    assert (await bench.fate(attempt)).depth is not Depth.FINAL

    await bench.mine()

    status = await bench.fate(attempt)
    assert status.failure
    assert status.depth is Depth.FINAL


@pytest.mark.parametrize("states_kept", [1, 2, 1000], ids=["no state", "early state", "archive"])
@pytest.mark.parametrize("in_logs_too", [False, True])
async def test_a_transfer_that_a_node_calls_reverted_is_paid_once(bench, in_logs_too, states_kept):
    [attempt] = await bench.send(transfer())
    await bench.mine()
    wrong = evm_rules.false_revert(attempt.signed.tx_hash, in_logs_too=in_logs_too)

    with bench.proxy.using(wrong, evm_rules.pruned(states_kept)):
        await bench.fate(attempt)
        await bench.mine(FINAL_DEPTH)
        status = await bench.fate(attempt)
    if isinstance(status, Mined) and status.depth is Depth.FINAL:
        # As the sender does after a final revert.
        await bench.send(attempt.call)
        await bench.mine()

    assert await bench.balance(attempt.call.recipient) == 1000
    assert status.is_in_block
    assert "receipt says that it reverted" in status.doubt
    assert (await bench.final(attempt)).proof.amount == 1000


async def revert_beside_a_transfer(bench):
    reverts, lands = await bench.sign(transfer(), transfer())
    await bench.as_owner("blacklist(address)", reverts.call.recipient)
    await bench.chain.broadcast([reverts.signed, lands.signed])
    await bench.mine()
    assert await bench.balance(lands.call.recipient) == 1000
    return reverts


async def test_a_revert_that_was_seen_early_is_final_on_a_pruned_node(bench):
    attempt = await revert_beside_a_transfer(bench)

    with bench.proxy.using(evm_rules.pruned(2)):
        await bench.fate(attempt)
        await bench.mine(FINAL_DEPTH)
        with bench.proxy.using(answering("eth_getLogs", result([]))):
            assert "do not fit" in (await bench.fate(attempt)).doubt
        status = await bench.fate(attempt)

    assert (status.depth, status.failure) == (Depth.FINAL, "the transaction reverted")


@pytest.mark.parametrize(
    ("reply", "doubt"),
    [
        (error("missing trie node"), "no node shows the treasury's balance"),
        (result("0x"), "no node shows the treasury's balance"),
        (result("0x" + "00" * 32), "do not fit"),
    ],
)
async def test_a_revert_waits_for_a_node_that_has_its_state_and_says_so(bench, reply, doubt):
    attempt = await revert_beside_a_transfer(bench)
    await bench.mine(FINAL_DEPTH)

    with bench.proxy.using(answering("eth_call", reply)):
        assert doubt in (await bench.fate(attempt)).doubt

    status = await bench.fate(attempt)
    assert (status.depth, status.failure) == (Depth.FINAL, "the transaction reverted")


@pytest.mark.parametrize("how", ["expired", "spent on another transfer"])
async def test_an_authorization_is_not_void_on_the_word_of_one_block(bench, how):
    bench.configure(final_depth="finalized")
    terms = bench.terms(1000)
    payload = await bench.payload(terms)
    pull, nonce = Pull(await bench.verify(payload, terms)), payload["authorization"]["nonce"]
    if how == "expired":
        await bench.pass_time(301)
    else:
        rival = await bench.payload(bench.terms(1000, new_address()), nonce=nonce)
        await bench.as_stranger(bench.submission(rival))

    with bench.proxy.using(evm_rules.final_at(await bench.height())):
        for _ in range(3):
            assert await bench.chain.find(pull) is None
            await bench.mine()

    await bench.mine(FINALIZED_DEPTH)
    assert isinstance(await bench.chain.find(pull), Void)


@pytest.mark.parametrize("depth", ["finalized", FINAL_DEPTH])
async def test_a_node_whose_blocks_are_hours_late_shows_no_authorization_void(bench, depth):
    bench.configure(final_depth=depth)
    pull = await bench.pull(1000)
    await bench.pass_time(301)
    bench.clock.ahead += timedelta(hours=12)

    try:
        for _ in range(3):
            await bench.mine(FINALIZED_DEPTH)
            assert await bench.chain.find(pull) is None
    finally:
        await bench.pass_time(0)

    assert isinstance(await bench.chain.find(pull), Void)


async def test_a_backend_from_before_a_pull_does_not_say_that_it_lost_its_nonce(bench):
    [attempt] = await bench.send(await bench.pull(1000))
    lagging, has_fallen_behind = evm_rules.stuck_at(await bench.height()), False
    await bench.mine()

    async def falls_behind_after_one_head(call, forward):
        nonlocal has_fallen_behind
        if call["params"] != ["latest", False]:
            return await forward(call)
        was_behind, has_fallen_behind = has_fallen_behind, True
        return await (lagging(call, forward) if was_behind else forward(call))

    with bench.proxy.using(answering("eth_getTransactionReceipt", result(None))):
        assert await bench.fate(attempt) == Unseen()
        await bench.mine(FINAL_DEPTH)
        with bench.proxy.using(falls_behind_after_one_head):
            assert await bench.fate(attempt) == Unseen()

    assert (await bench.final(attempt)).proof


@pytest.mark.parametrize("is_pruned", [False, True])
@pytest.mark.parametrize("from_the_fork", ["block", "logs"])
async def test_a_fork_cannot_hide_what_the_treasury_sent(bench, from_the_fork, is_pruned):
    opening = await bench.treasury.opening()
    [paid] = await bench.send(transfer())
    await bench.mine(2 * FINAL_DEPTH)
    elsewhere = "0x" + "ab" * 32

    async def forked(call, forward):
        reply = await forward(call)
        if call["method"] == "eth_getLogs":
            logs = [log | {"blockHash": elsewhere} for log in reply["result"]]
            return result(logs if from_the_fork == "logs" else [])
        if call["method"] == "eth_getBlockByNumber" and call["params"][1]:
            return result(reply["result"] | {"hash": elsewhere, "transactions": []})
        return reply

    bench.proxy.rules += [evm_rules.pruned(states_kept=1)] * is_pruned
    with bench.proxy.using(forked), pytest.raises(Unavailable):
        await bench.signings_since(opening.cursor)

    assert (await bench.signings_since(opening.cursor)).tx_hashes == [paid.signed.tx_hash]


@pytest.mark.parametrize("seconds_later", [0, 301])
async def test_a_spent_authorization_fails_no_pull_until_a_receipt_says_how(bench, seconds_later):
    terms = bench.terms(1000)
    payload = await bench.payload(terms)
    pull = Pull(bench.verifier.parse(payload, terms).payment)
    await bench.as_stranger(bench.submission(payload))
    await bench.pass_time(seconds_later)

    with bench.proxy.using(answering("eth_getLogs", result([]))), pytest.raises(Unavailable):
        await bench.sign(pull)

    assert (await bench.until(lambda: bench.chain.find(pull))).proof.amount == 1000


async def test_a_null_does_not_deny_an_outflow_that_was_shown(bench):
    proof = await bench.land(call := transfer())
    assert await bench.treasury.outflow(proof.tx_hash)

    with bench.proxy.using(answering("eth_getTransactionReceipt", result(None))):
        assert await bench.treasury.prove(proof.tx_hash, call) == proof


async def test_no_balance_is_taken_from_a_head_on_an_abandoned_fork(bench):
    bench.configure(final_depth="finalized")
    await bench.mine(70)

    async def another_final_block(call, forward):
        reply = await forward(call)
        is_final = call["params"][:1] == ["finalized"]
        return result(reply["result"] | {"hash": "0x" + "ab" * 32}) if is_final else reply

    with bench.proxy.using(another_final_block), pytest.raises(Unavailable, match="fork"):
        await bench.treasury.opening()


async def test_a_block_of_which_the_logs_show_only_a_part_is_read_from_its_receipts(bench):
    opening = await bench.treasury.opening()
    await bench.send(transfer(4))
    await bench.deposit(7)
    await bench.mine(FINAL_DEPTH)

    async def no_deposits(call, forward):
        is_inward = call["method"] == "eth_getLogs" and call["params"][0]["topics"][1] is None
        return result([]) if is_inward else await forward(call)

    with bench.proxy.using(no_deposits):
        history = await bench.history_since(opening.cursor)
        assert sorted(movement.amount for movement in history.movements) == [-4, 7]
        no_receipts = answering("eth_getBlockReceipts", result([]))
        with bench.proxy.using(no_receipts), pytest.raises(Unavailable):
            await bench.history_since(opening.cursor)


async def test_a_backend_that_lags_is_not_taken_for_one_that_has_pruned(bench):
    lagging = evm_rules.stuck_at(await bench.height() - FINAL_DEPTH)
    await bench.deposit(7)

    async def only_the_head_is_known(call, forward):
        by_number = call["method"] == "eth_call" and isinstance(call["params"][1], str)
        is_behind = by_number or call["method"] == "eth_getLogs"
        return await (lagging(call, forward) if is_behind else forward(call))

    with bench.proxy.using(only_the_head_is_known), pytest.raises(Unavailable):
        await bench.treasury.opening()


@pytest.mark.parametrize("seed", range(2))
async def test_behind_a_hostile_provider_every_conclusion_is_true(bench, seed, monkeypatch):
    skip_throttle_pauses(monkeypatch)
    opening, unused = await bench.treasury.opening(), await bench.pull(500)
    landed = await bench.send(await bench.pull(1000), bench.mint(), transfer(300), transfer(40))
    await bench.mine()
    await bench.deposit(7)
    await bench.pass_time(301)
    await bench.mine(FINAL_DEPTH + 8)

    async def answered(ask):
        for _ in range(MOST_TRIES):
            with suppress(Unavailable):
                if answer := await ask():
                    return answer
        raise AssertionError(f"no answer in {MOST_TRIES} tries")

    async def all_final():
        statuses = (await bench.chain.observe(landed)).values()
        assert not any(isinstance(status, Void) for status in statuses)
        assert not isinstance(await bench.chain.find(landed[0].call), Void)
        return all(isinstance(f, Mined) and f.depth is Depth.FINAL and f.proof for f in statuses)

    async with hostile_provider("evm", bench.running.url, seed, WORST) as provider:
        bench.rpc = JsonRpc(bench.http, bench.network.id, [provider.url], 30)
        for _ in range(3):
            bench.restart()
            await answered(all_final)
            assert isinstance(await answered(lambda: bench.chain.find(unused)), Void)
            signings = await answered(lambda: bench.signings_since(opening.cursor))
            assert signings.tx_hashes == [attempt.signed.tx_hash for attempt in landed[2:]]
            history = await answered(lambda: bench.history_since(opening.cursor))
            assert sorted(m.amount for m in history.movements) == [-300, -40, 7, 1000]
    assert provider.struck["lagging backend"] > 0 < provider.struck["null receipt"]
