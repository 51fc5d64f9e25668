import json

import aiohttp
import msgspec
import pytest
from solders.keypair import Keypair

from tests.support.rpc_proxy import HangUp, answering, result, rpc_proxy
from tests.support.solana_cluster import BUYER, GAS, KEYS, NETWORK, TREASURY, put_tokens
from tollway.chains.ports import (
    Depth,
    Keys,
    Refusal,
    Signed,
    Unseen,
    Void,
)
from tollway.chains.rpc import JsonRpc
from tollway.chains.solana import adapter, node
from tollway.clock import wall_clock
from tollway.devnet.chains import SOLANA
from tollway.devnet.solana.ledger import FIRST_SLOT
from tollway.messages.calls import Pull, Transfer

TOKEN_ACCOUNT_RENT = 2_039_280


def transfer(wallet=None, amount=500):
    return Transfer(recipient=str(wallet or BUYER.pubkey()), amount=amount)


async def test_two_equal_transfers_in_one_slot_both_arrive(cluster):
    wallet, cluster.holding = Keypair().pubkey(), True
    attempts = [await cluster.signed(key, transfer(wallet)) for key in ("payout/1", "payout/2")]

    assert [await cluster.send(each) for each in attempts] == [Unseen()] * 2
    assert len(cluster.ledger.block(cluster.ledger.height)) == 2
    cluster.holding = False

    first, second = [await cluster.status_of(each) for each in attempts]
    assert cluster.usdc(wallet) == 1000
    assert first.proof.event_id != second.proof.event_id


@pytest.mark.parametrize("key", ["payout/1", "long/" * 200], ids=["short", "long"])
async def test_a_transfer_opens_the_token_account_and_counts_its_rent(cluster, key):
    wallet, before = Keypair().pubkey(), cluster.lamports(TREASURY)

    mined = await cluster.make(key, transfer(wallet))

    assert cluster.usdc(wallet) == mined.proof.amount == 500
    assert mined.cost == before - cluster.lamports(TREASURY)
    assert TOKEN_ACCOUNT_RENT + 5000 < mined.cost < TOKEN_ACCOUNT_RENT + 6000
    assert mined.opened_for == str(wallet)
    assert (await cluster.make("payout/2", transfer(wallet))).opened_for is None


async def test_a_transfer_that_opens_no_account_waits_for_one(cluster):
    wallet = Keypair().pubkey()
    call = Transfer(recipient=str(wallet), amount=500, opens_account=False)

    with pytest.raises(Refusal, match="recipient_account_missing") as refused:
        await cluster.chain.prepare("refund/1", call)
    await cluster.make("payout/1", transfer(wallet, 1))
    mined = await cluster.make("refund/1", call)

    assert refused.value.can_heal
    assert cluster.usdc(wallet) == 501
    assert mined.cost < 6000


async def test_the_same_bytes_land_once_however_late_they_are_sent_again(cluster):
    attempt = await cluster.signed("payout/0", transfer())
    await cluster.send(attempt)
    for number in range(1, 40):  # More than LiteSVM remembers.
        await cluster.make(f"payout/{number}", transfer(amount=1))

    await cluster.send(attempt)

    assert await cluster.chain.replace(attempt) is None
    assert cluster.usdc(BUYER.pubkey()) == 10_000_000 + 500 + 39


async def test_an_attempt_is_void_only_once_its_last_block_is_final(cluster):
    attempt = await cluster.signed("payout/1", transfer())
    last = attempt.signed.notes["lastValidBlockHeight"]

    cluster.ledger.skip(last + 1 - cluster.ledger.height, 0)
    assert await cluster.status_of(attempt) == Unseen()
    cluster.ledger.skip(1, 0)
    assert isinstance(await cluster.send(attempt), Void)
    assert cluster.usdc(BUYER.pubkey()) == 10_000_000


async def test_an_attempt_that_landed_in_its_last_block_is_found_long_after(cluster):
    attempt = await cluster.signed("payout/1", transfer())
    last = attempt.signed.notes["lastValidBlockHeight"]
    cluster.ledger.skip(last + 1 - cluster.ledger.height, 0)
    await cluster.chain.broadcast([attempt.signed])
    cluster.ledger.skip(1000, 0)

    assert (await cluster.status_of(attempt)).proof.amount == 500


@pytest.mark.parametrize(
    ("method", "distort"),
    [
        ("getSignatureStatuses", lambda result: result | {"context": {"slot": FIRST_SLOT + 100}}),
        ("getBlocks", lambda slots: [slot for slot in slots if slot > FIRST_SLOT + 500]),
        ("getBlocks", lambda slots: [slot for slot in slots if slot != FIRST_SLOT + 100]),
    ],
    ids=["lagging", "pruned", "with a hole"],
)
async def test_a_node_that_cannot_know_proves_nothing(cluster, method, distort):
    attempt = await cluster.signed("payout/1", transfer())
    cluster.ledger.skip(1000, 0)

    cluster.distortions[method] = distort
    assert isinstance(await cluster.status_of(attempt), Unseen)
    cluster.distortions.clear()
    assert isinstance(await cluster.status_of(attempt), Void)


async def test_one_nodes_silence_and_anothers_history_prove_nothing(cluster):
    attempt = await cluster.signed("payout/1", transfer())
    await cluster.send(attempt)
    cluster.ledger.skip(1000, 0)

    async def forgets_it_and_dies(call, forward):
        if call["method"] in ("getBlocks", "getBlock", "getFirstAvailableBlock"):
            raise HangUp
        reply = await forward(call)
        if call["method"] == "getSignatureStatuses":
            reply["result"]["value"] = [None]
        return reply

    async with rpc_proxy(cluster.url) as forgetful, aiohttp.ClientSession() as http:
        forgetful.rules.append(forgets_it_and_dies)
        cluster.connect(JsonRpc(http, SOLANA, [forgetful.url, cluster.url], 30), cluster.network)

        assert (await cluster.status_of(attempt)).proof.amount == 500


async def test_a_node_that_stands_still_is_left_for_the_next(cluster, monkeypatch):
    monkeypatch.setattr(node, "STALLED_SECONDS", 0)
    attempt = await cluster.signed("payout/1", transfer())
    stuck_at = result(await cluster.rpc.call("getEpochInfo"))
    cluster.ledger.skip(1000, 0)

    async with rpc_proxy(cluster.url) as frozen, aiohttp.ClientSession() as http:
        frozen.rules.append(answering("getEpochInfo", stuck_at))
        cluster.connect(JsonRpc(http, SOLANA, [frozen.url, cluster.url], 30), cluster.network)
        statuses = [type(await cluster.status_of(attempt)) for _ in range(3)]

    assert statuses == [Unseen, Unseen, Void]


async def test_an_adopted_attempt_is_proven_by_its_hash_and_is_never_void(cluster):
    landed, lost = [await cluster.signed(key, transfer()) for key in ("a", "b")]
    await cluster.send(landed)
    cluster.ledger.skip(1000, 0)

    def adopted(attempt, **changes):
        signed = Signed(tx_hash=attempt.signed.tx_hash, raw=b"", signer=attempt.signed.signer)
        return msgspec.structs.replace(attempt, effect_key="other", signed=signed, **changes)

    assert (await cluster.send(adopted(landed))).proof.amount == 500
    assert (await cluster.status_of(adopted(landed, call=transfer(amount=501)))).proof is None
    assert (
        await cluster.status_of(adopted(landed, call=transfer(Keypair().pubkey())))
    ).proof is None
    assert await cluster.status_of(adopted(lost)) == Unseen()


async def test_a_transfer_that_fails_on_chain_is_final_without_proof_and_can_be_signed_anew(
    cluster,
):
    attempt = await cluster.signed("payout/1", transfer())
    put_tokens(cluster.bank, TREASURY.pubkey(), 499)

    failed = await cluster.send(attempt)
    assert (failed.depth, failed.failure, failed.proof) == (Depth.FINAL, "InsufficientFunds", None)
    assert failed.cost > 5000
    with pytest.raises(Refusal, match="insufficient_funds"):
        await cluster.signed("payout/1", transfer())

    put_tokens(cluster.bank, TREASURY.pubkey(), 500)
    assert (await cluster.make("payout/1", transfer())).proof.tx_hash != attempt.signed.tx_hash


async def test_a_buyer_whose_usdc_is_gone_costs_no_fee(cluster):
    pull, before = await cluster.pull(), cluster.lamports(GAS)
    put_tokens(cluster.bank, BUYER.pubkey(), 0)

    with pytest.raises(Refusal, match="insufficient funds") as refusal:
        await cluster.chain.prepare("pull", pull)
    assert not refusal.value.can_heal
    assert cluster.lamports(GAS) == before


async def test_a_fee_payer_without_sol_fails_the_check_but_can_heal(cluster):
    cluster.bank.put(GAS.pubkey(), None)
    with pytest.raises(Refusal, match="out of SOL") as refusal:
        await cluster.pull()
    assert refusal.value.can_heal


async def test_a_payment_that_we_have_pulled_does_not_pass_again(cluster):
    offer, terms = await cluster.offer()
    await cluster.make("pull", Pull(offer.payment))

    with pytest.raises(Refusal, match="duplicate_settlement"):
        await cluster.verifier.check(offer, terms)


@pytest.mark.parametrize("keys", [KEYS, Keys()], ids=["with the key", "after it was retired"])
async def test_find_tells_a_pull_that_landed_from_one_that_never_can(cluster, keys):
    finder = adapter.chain(cluster.network, cluster.rpc, wall_clock, keys)
    landed, failed, unsent = (
        await cluster.pull(),
        await cluster.pull(9_990_001),
        await cluster.pull(),
    )
    doomed = await cluster.signed("failed", failed)
    mined = await cluster.make("landed", landed)
    await cluster.send(doomed)

    assert await finder.find(unsent) is None
    assert "InsufficientFunds" in (await finder.find(failed)).reason
    cluster.ledger.skip(1000, 0)
    assert isinstance(await finder.find(unsent), Void)
    assert await finder.find(landed) == mined


async def test_a_spike_in_prices_costs_no_more_than_the_ceiling(cluster):
    cluster.distortions["getRecentPrioritizationFees"] = lambda _: [{"prioritizationFee": 10**15}]
    await cluster.make("payout/1", transfer())
    assert cluster.ledger.records[-1].unit_price == NETWORK.max_price_micro_lamports


async def test_the_treasury_needs_no_gas_key_and_may_come_from_solana_keygen(cluster):
    keys = Keys(treasury=json.dumps(list(bytes(TREASURY))) + "\n")
    cluster.chain = adapter.chain(cluster.network, cluster.rpc, wall_clock, keys)

    assert (await cluster.make("payout/1", transfer())).proof.amount == 500
