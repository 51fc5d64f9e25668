"""What is said of a transaction, an authorization or a message, when nodes and chains mislead."""

import asyncio

import pytest
from msgspec.structs import replace

from tests.chains.evm.bench import FINAL_DEPTH, FINALIZED_DEPTH, FUNDS, new_address
from tests.support import evm_rules
from tests.support.rpc_proxy import answering, result
from tollway.chains.evm import errors
from tollway.chains.ports import Depth, Refusal, Unavailable, Unseen, Void
from tollway.messages.calls import Pull, Transfer

NO_RECEIPTS = answering("eth_getTransactionReceipt", result(None))
NO_LOGS = answering("eth_getLogs", result([]))


def transfer():
    return Transfer(recipient=new_address(), amount=1000)


async def statuses_over(bench, attempt, blocks):
    statuses = []
    for _ in range(blocks):
        await bench.mine()
        statuses.append(await bench.fate(attempt))
    return statuses


async def test_depth_grows_block_by_block(bench):
    bench.configure(answer_depth=2, block_seconds=2)
    [attempt] = await bench.send(transfer())

    statuses = await statuses_over(bench, attempt, FINAL_DEPTH)

    assert [(status.depth, status.final_in_seconds) for status in statuses] == [
        (Depth.INCLUDED, 4),
        (Depth.ANSWER, 2),
        (Depth.FINAL, 0),
    ]


async def test_the_nodes_own_tag_can_decide_what_is_final(bench):
    bench.configure(final_depth="finalized")
    [attempt] = await bench.send(transfer())

    await bench.mine(FINALIZED_DEPTH)
    assert (await bench.fate(attempt)).depth is Depth.ANSWER
    await bench.mine()
    assert (await bench.fate(attempt)).depth is Depth.FINAL


async def test_a_receipt_is_fetched_once_and_only_when_its_nonce_is_used(bench):
    attempts = await bench.send(*(transfer() for _ in range(10)))

    for _ in range(FINAL_DEPTH):
        await asyncio.gather(bench.chain.observe(attempts), bench.chain.observe(attempts))
        await bench.mine()
    statuses = await bench.chain.observe(attempts)

    assert {status.depth for status in statuses.values()} == {Depth.FINAL}
    assert bench.proxy.methods.count("eth_getTransactionReceipt") == 10
    # Final ones are not kept.
    assert await bench.chain.observe(attempts) == statuses
    assert bench.proxy.methods.count("eth_getTransactionReceipt") == 20


async def test_a_node_that_steps_back_one_block_costs_only_that_blocks_receipts(bench):
    bench.configure(final_depth=20)
    attempts = []
    for _ in range(10):
        attempts += await bench.send(transfer())
        await bench.mine()
    before = await bench.chain.observe(attempts)
    bench.proxy.methods.clear()

    with bench.proxy.using(evm_rules.stuck_at(await bench.height() - 1)):
        await bench.chain.observe(attempts)

    assert await bench.chain.observe(attempts) == before
    # The last block's one receipt, at each of the two looks.
    assert bench.proxy.methods.count("eth_getTransactionReceipt") == 2
    assert bench.proxy.methods.count("eth_getBlockByNumber") < len(attempts)


async def test_an_attempt_that_an_operator_adopted_is_followed_too(bench):
    [attempt] = await bench.send(transfer())
    adopted = replace(attempt, signed=replace(attempt.signed, raw=b"", slot=None, notes={}))

    assert await bench.chain.replace(adopted) is None
    assert await bench.chain.broadcast([adopted.signed]) == {}
    assert (await bench.final(adopted)).proof.amount == 1000


async def test_a_revert_is_a_failure_without_proof(bench):
    [attempt] = await bench.sign(await bench.pull(FUNDS))
    await bench.as_key(bench.buyer_key, bench.token("transfer(address,uint256)", new_address(), 1))
    await bench.chain.broadcast([attempt.signed])

    status = await bench.final(attempt)

    assert status.failure
    assert status.proof is None
    assert status.cost > 0


async def test_success_without_the_expected_event_is_neither_proof_nor_failure(bench):
    [attempt] = await bench.send(transfer())

    status = await bench.final(replace(attempt, call=transfer()))

    assert (status.proof, status.failure) == (None, None)


async def test_a_receipt_from_before_its_block_is_sealed_is_not_mined(bench):
    [attempt] = await bench.send(transfer())
    bench.proxy.rules.append(evm_rules.unsealed_receipts())

    assert await statuses_over(bench, attempt, FINAL_DEPTH) == [Unseen()] * FINAL_DEPTH


@pytest.mark.parametrize("blocks_unwatched", [1, 10])
async def test_what_is_reorganised_away_is_never_final_and_lands_again(bench, blocks_unwatched):
    [attempt] = await bench.send(await bench.pull(1000))
    *_, before = await statuses_over(bench, attempt, FINAL_DEPTH - 1)

    await bench.reorganise(FINAL_DEPTH - 1)
    await bench.mine(blocks_unwatched)

    assert await bench.fate(attempt) == Unseen()
    assert await bench.chain.find(attempt.call) is None
    await bench.send(transfer())
    await bench.chain.broadcast([attempt.signed])
    assert (await bench.final(attempt)).proof == before.proof
    assert await bench.balance(bench.buyer) == FUNDS - 1000


async def test_a_receipt_from_an_abandoned_fork_is_not_believed(bench):
    [attempt] = await bench.send(transfer())
    await bench.mine()
    stale = await bench.anvil.call("eth_getTransactionReceipt", [attempt.signed.tx_hash])
    await bench.reorganise(1)
    await bench.as_key(bench.keys.treasury, {"to": new_address()})
    await bench.mine(FINAL_DEPTH)

    bench.proxy.rules.append(answering("eth_getTransactionReceipt", result(stale)))

    assert await bench.fate(attempt) == Unseen()
    assert await bench.treasury.prove(attempt.signed.tx_hash, attempt.call) is None


async def test_a_gas_keys_attempt_is_void_once_a_stranger_has_its_nonce_for_good(bench):
    bench.use_one_gas_key()
    [attempt] = await bench.sign(await bench.pull(1000))
    await bench.as_key(bench.keys.gas[0], {"to": new_address()})
    assert await bench.fate(attempt) == Unseen()

    first, second = await statuses_over(bench, attempt, FINAL_DEPTH - 1)

    assert first == Unseen()
    assert isinstance(second, Void)


async def test_a_stranger_who_is_reorganised_away_voids_nothing(bench):
    bench.use_one_gas_key()
    [attempt] = await bench.sign(await bench.pull(1000))
    await bench.as_key(bench.keys.gas[0], {"to": new_address()})
    assert await bench.fate(attempt) == Unseen()
    await bench.reorganise(1)
    await bench.mine(FINAL_DEPTH)
    await bench.as_key(bench.keys.gas[0], {"to": new_address()})

    assert await bench.fate(attempt) == Unseen()


async def test_a_treasury_attempt_is_never_void_by_its_nonce_alone(bench):
    [attempt] = await bench.sign(transfer())
    await bench.as_key(bench.keys.treasury, {"to": new_address()})

    assert await statuses_over(bench, attempt, 2 * FINAL_DEPTH) == [Unseen()] * 2 * FINAL_DEPTH


async def test_a_node_that_mislays_receipts_voids_nothing(bench):
    attempts = await bench.send(await bench.pull(1000), bench.mint(), transfer())
    bench.proxy.rules.append(NO_RECEIPTS)

    for _ in range(2 * FINAL_DEPTH):
        await bench.mine()
        assert set((await bench.chain.observe(attempts)).values()) == {Unseen()}


async def test_a_lagging_node_knows_nothing_and_proves_nothing(bench):
    pull = await bench.pull(1000)
    lagging = evm_rules.stuck_at(await bench.height())
    [attempt] = await bench.send(pull)
    await bench.mine()
    await bench.pass_time(301)
    await bench.mine(FINAL_DEPTH)
    assert (await bench.fate(attempt)).depth is Depth.FINAL

    with bench.proxy.using(lagging):
        assert await bench.fate(attempt) == Unseen()
        assert await bench.chain.find(pull) is None

    async def only_calls_lag(call, forward):
        return await (lagging(call, forward) if call["method"] == "eth_call" else forward(call))

    with bench.proxy.using(only_calls_lag), pytest.raises(Unavailable):
        await bench.chain.find(pull)
    with bench.proxy.using(NO_LOGS):
        assert await bench.chain.find(pull) is None
    assert (await bench.chain.find(pull)).proof.tx_hash == attempt.signed.tx_hash


async def test_an_unused_authorization_is_void_once_it_has_expired_at_final_depth(bench):
    bench.proxy.rules.append(evm_rules.pruned(states_kept=1))
    pull = await bench.pull(1000)

    await bench.pass_time(301)
    await bench.mine(FINAL_DEPTH - 2)
    assert await bench.chain.find(pull) is None

    await bench.mine()
    assert isinstance(await bench.chain.find(pull), Void)


@pytest.mark.parametrize("how", ["cancelled", "spent on another payee"])
async def test_an_authorization_that_went_elsewhere_is_void_at_final_depth(bench, how):
    terms = bench.terms(1000)
    payload = await bench.payload(terms)
    pull, nonce = Pull(await bench.verify(payload, terms)), payload["authorization"]["nonce"]
    if how == "cancelled":
        values = {"authorizer": bench.buyer, "nonce": bytes.fromhex(nonce[2:])}
        fields = {"authorizer": "address", "nonce": "bytes32"}
        signature = bench.sign_typed("CancelAuthorization", fields, values)
        cancel = "cancelAuthorization(address,bytes32,bytes)"
        await bench.as_stranger(bench.token(cancel, *values.values(), signature))
    else:
        rival = await bench.payload(bench.terms(1000, new_address()), nonce=nonce)
        await bench.as_stranger(bench.submission(rival))

    assert await bench.chain.find(pull) is None
    await bench.mine(FINAL_DEPTH)
    assert isinstance(await bench.chain.find(pull), Void)


async def test_a_mint_that_another_relayer_made_first_is_found_under_their_hash(bench):
    mint = bench.mint(1000)
    [ours] = await bench.sign(mint)
    theirs = await bench.as_stranger(bench.delivery(mint))
    await bench.chain.broadcast([ours.signed])

    assert (await bench.final(ours)).failure
    with pytest.raises(Refusal, match=errors.ALREADY_MINTED):
        await bench.sign(mint)
    found = await bench.chain.find(mint)
    assert (found.depth, found.proof.tx_hash, found.proof.amount) == (Depth.FINAL, theirs, 1000)


async def test_an_old_mint_is_found_in_bounded_steps_and_remembered(bench):
    mint = bench.mint()
    theirs = await bench.as_stranger(bench.delivery(mint))
    await bench.mine(100)
    bench.proxy.rules.append(evm_rules.log_range_cap(5))
    assert await bench.chain.find(mint) is None

    found = await bench.until(lambda: bench.chain.find(mint))

    assert found.proof.tx_hash == theirs
    bench.proxy.methods.clear()
    assert (await bench.chain.find(mint)).proof == found.proof
    assert "eth_getLogs" not in bench.proxy.methods
