import pytest
from msgspec.structs import replace
from stellar_sdk import MuxedAccount

from tests.support.stellar_model import BUYER, CCTP, CHANNELS, NOTRUST, OTHER, TREASURY
from tollway.chains.cctp import Message
from tollway.chains.ports import (
    Mined,
    NeedsUpkeep,
    Refusal,
    SignerState,
    StaleAttestation,
    Unavailable,
    Unseen,
    Void,
)
from tollway.chains.stellar import calls, transactions
from tollway.messages.calls import Burn, MintTarget, Transfer

PAYOUT = Transfer(recipient=OTHER.public_key, amount=1_234)
BURN = Burn(amount=50_000, destination_domain=6, target=MintTarget(recipient=b"\1" * 32))
WALLETS = [case["recipient"] for case in CCTP["hookData"]["valid"][:3]]


async def allow(model):
    with pytest.raises(NeedsUpkeep) as needed:
        await model.chain.prepare("burn", BURN)
    await model.land(needed.value.upkeep)
    return needed.value.upkeep


async def test_each_free_channel_carries_one_transaction_per_ledger(model):
    drafts = [await model.chain.prepare(f"payout-{n}", PAYOUT) for n in range(4)]
    states = {
        CHANNELS[0].public_key: SignerState(3, open_slots=1),
        CHANNELS[1].public_key: SignerState(7),
    }
    before = await model.balance(OTHER)

    signed = await model.chain.sign(drafts, states)
    assert await model.chain.broadcast(signed[:2]) == {}
    model.close()

    assert signed[2:] == [None, None]
    assert {(s.signer, s.slot) for s in signed[:2]} == {
        (CHANNELS[1].public_key, 7),
        (CHANNELS[2].public_key, 0),
    }
    assert await model.balance(OTHER) == before + 2 * PAYOUT.amount


async def test_a_draft_that_got_no_turn_is_simulated_again_only_when_old(model):
    busy = {channel.public_key: SignerState(open_slots=1) for channel in CHANNELS}
    draft = await model.chain.prepare("payout", PAYOUT)

    await model.chain.sign([draft], busy)
    assert await model.chain.prepare("payout", PAYOUT) is draft
    model.close(3)
    await model.chain.next_block()
    await model.chain.sign([draft], busy)
    assert await model.chain.prepare("payout", PAYOUT) is not draft


async def test_without_channels_the_treasury_is_its_own_source(model):
    model.configure(gas=[])

    assert model.chain.signers == [TREASURY.public_key]
    assert (await model.land(PAYOUT)).amount == PAYOUT.amount


async def test_channels_without_xlm_are_passed_over(model):
    for channel in CHANNELS[1:]:
        model.open(channel.public_key, lumens=transactions.reserve(0) + 100)

    for _ in range(5):
        assert (await model.sign(PAYOUT)).signed.signer == CHANNELS[0].public_key
    model.open(CHANNELS[0].public_key, lumens=transactions.reserve(0))
    with pytest.raises(Unavailable, match="XLM"):
        await model.sign(PAYOUT)


@pytest.mark.parametrize("wallet", WALLETS, ids="GMC")
async def test_transfers_and_mints_reach_every_kind_of_wallet(model, wallet):
    before = await model.balance(wallet)

    paid = await model.land(Transfer(recipient=wallet, amount=7))
    minted = await model.land(model.mint(wallet, 1_000, fee=3))

    assert (paid.amount, minted.amount) == (7, 9_970)
    assert await model.balance(wallet) == before + 7 + 9_970
    assert (await model.treasury.outflow(paid.tx_hash)).recipient == wallet


async def test_a_transfer_to_one_muxed_id_proves_none_to_another(model):
    first, second = (MuxedAccount(OTHER.public_key, n).account_muxed for n in (1, 2))

    paid = await model.land(Transfer(recipient=first, amount=7))

    assert await model.treasury.prove(paid.tx_hash, Transfer(recipient=second, amount=7)) is None


async def test_an_unsent_transaction_is_void_only_once_it_cannot_land(model):
    attempt = await model.sign(PAYOUT)

    model.close(6)
    assert await model.status(attempt) == Unseen()
    model.close()

    assert isinstance(await model.status(attempt), Void)
    assert await model.chain.broadcast([attempt.signed]) == {attempt.signed.tx_hash: "txTOO_LATE"}


async def test_an_old_sequence_from_a_lagging_node_only_costs_time(model):
    first = await model.sign(PAYOUT, model.only(CHANNELS[0], slot=0))
    second = await model.sign(PAYOUT, model.only(CHANNELS[0], slot=1))
    await model.chain.broadcast([first.signed])
    model.close()

    assert first.signed.notes == second.signed.notes
    assert isinstance(await model.status(first), Mined)
    assert isinstance(await model.status(second), Void)


async def test_a_node_that_forgot_a_landed_transaction_does_not_void_it(model):
    model.ledger.retention = 5
    landed = await model.sign(PAYOUT, model.only(CHANNELS[0]))
    unsent = await model.sign(PAYOUT, model.only(CHANNELS[1]))
    await model.chain.broadcast([landed.signed])
    model.close(20)

    assert "no node shows which transaction took" in (await model.status(landed)).doubt
    assert isinstance(await model.status(unsent), Void)


async def test_try_again_later_is_no_failure_and_the_same_bytes_land(model):
    attempt = await model.sign(PAYOUT, model.only(CHANNELS[0]))
    model.ledger.going_bid = 200
    model.submit(model.envelope(model.transfer(CHANNELS[0], OTHER.public_key, 1), CHANNELS[0]))

    assert await model.chain.broadcast([attempt.signed]) == {
        attempt.signed.tx_hash: "TRY_AGAIN_LATER"
    }
    model.close(4)
    model.ledger.going_bid = 100
    assert await model.status(attempt) == Unseen()
    await model.chain.broadcast([attempt.signed])
    model.close()
    assert (await model.status(attempt)).proof


async def test_an_outbid_transaction_is_bumped_up_to_the_cap_and_lands_once(model):
    model.configure(max_bid_stroops=1_000)
    before, attempt = await model.balance(OTHER), await model.sign(PAYOUT)
    model.ledger.going_bid = 200
    await model.chain.broadcast([attempt.signed])
    model.close()
    assert await model.status(attempt) == Unseen()

    bumped = model.attempt(PAYOUT, await model.chain.replace(attempt))
    assert await model.chain.broadcast([bumped.signed]) == {}
    model.close()
    await model.chain.broadcast([attempt.signed, bumped.signed])
    model.close()

    statuses = await model.chain.observe([attempt, bumped])
    assert statuses[attempt.signed.tx_hash] == Unseen()
    assert statuses[bumped.signed.tx_hash].proof == (await model.status(attempt)).proof
    assert await model.balance(OTHER) == before + PAYOUT.amount
    assert await model.chain.replace(bumped) is None
    assert (await model.sign(PAYOUT)).signed.notes["bid"] == 200


async def test_a_strangers_fee_bump_is_still_our_transaction(model):
    start, attempt = (await model.treasury.opening()).cursor, await model.sign(PAYOUT)
    bumped = model.bump(attempt.signed.raw)
    model.submit(bumped)
    model.close()

    proof = (await model.status(attempt)).proof
    [movement] = (await model.treasury.history(start)).movements

    assert (proof.tx_hash, proof.event_id) == (bumped.hash_hex(), movement.event_id)
    assert proof.signed_hash == attempt.signed.tx_hash
    assert (await model.treasury.signings(start)).tx_hashes == [attempt.signed.tx_hash]


async def test_a_transaction_that_fails_on_chain_says_so(model):
    attempt = await model.sign(await model.pull(await model.balance(BUYER)))
    model.run(model.transfer(BUYER, OTHER.public_key, 1), BUYER)
    await model.chain.broadcast([attempt.signed])
    model.close()

    status = await model.status(attempt)

    assert (status.proof, status.failure) == (None, "INVOKE_HOST_FUNCTION_TRAPPED")
    assert status.cost > 0


async def test_an_adopted_hash_is_observed_and_never_voided(model):
    attempt = await model.sign(PAYOUT)
    adopted = model.attempt(PAYOUT, replace(attempt.signed, raw=b"", notes={}))
    unknown = model.attempt(PAYOUT, replace(adopted.signed, tx_hash="0" * 64))
    await model.chain.broadcast([attempt.signed, adopted.signed])
    model.close(10)

    assert (await model.status(adopted)).proof.amount == PAYOUT.amount
    assert await model.status(unknown) == Unseen()
    assert await model.chain.replace(unknown) is None


async def test_a_burn_needs_the_allowance_once_and_carries_its_message(model):
    await allow(model)
    before = await model.balance(TREASURY)

    first, second = await model.land(BURN), await model.land(BURN)

    assert Message.decode(first.message).carries(BURN, 10)
    assert first.event_id != second.event_id
    assert await model.balance(TREASURY) == before - 2 * BURN.amount
    other = replace(BURN, target=MintTarget(recipient=b"\2" * 32))
    assert await model.treasury.prove(first.tx_hash, other) is None
    assert await model.chain.replace(await model.sign(BURN)) is None
    with pytest.raises(Refusal, match="seventh decimal"):
        await model.sign(replace(BURN, amount=50_001))


async def test_the_allowance_is_renewed_before_it_expires_and_after_it_is_revoked(model):
    model.configure(allowance_ledgers=40)
    first = await allow(model)
    assert await model.chain.due_upkeep([]) == []

    model.close(21)
    [renewal] = await model.chain.due_upkeep([])
    await model.land(renewal)
    assert await model.chain.due_upkeep([]) == []
    model.close(19)
    assert await model.land(BURN)
    model.run(calls.approve(model.network, 0, 0), TREASURY)

    assert len({first.name, renewal.name, (await allow(model)).name}) == 3


async def test_a_pull_that_a_stranger_made_is_found_even_after_its_expiry(model):
    pull, equal = await model.pull(), await model.pull()
    assert await model.chain.find(pull) is None
    landed = model.run(calls.pull(pull.payment))

    with pytest.raises(Refusal, match="authorization_used"):
        await model.sign(pull)
    found = await model.chain.find(pull)
    assert found.proof.tx_hash == landed["txHash"]
    assert await model.chain.find(equal) is None
    model.close(11)
    assert isinstance(await model.chain.find(equal), Void)
    model.close(18_000)
    assert await model.chain.find(pull) == found


async def test_an_unspent_entry_beside_a_spent_one_is_not_credited(model):
    spent, decoy = await model.pull(), await model.pull()
    invocation = calls.pull(spent.payment)
    model.run(replace(invocation, auth=invocation.auth + calls.pull(decoy.payment).auth))
    model.close(12)

    assert isinstance(await model.chain.find(spent), Mined)
    assert isinstance(await model.chain.find(decoy), Void)


async def test_a_nonce_spent_on_another_call_voids_the_pull(model):
    pull, other = await model.pull(nonce=5), await model.pull(7, OTHER.public_key, nonce=5)
    model.run(calls.pull(other.payment))

    assert isinstance(await model.chain.find(pull), Void)


async def test_a_pull_in_forgotten_ledgers_is_not_called_void(model):
    model.ledger.retention = 5
    pull = await model.pull()
    model.run(calls.pull(pull.payment))
    model.close(20)

    assert await model.chain.find(pull) is None


async def test_a_mint_that_a_stranger_delivered_long_ago_is_found(model):
    mint = model.mint(OTHER.public_key)
    await model.land(model.mint(OTHER.public_key))
    assert await model.chain.find(mint) is None
    landed = model.run(calls.mint(model.network, mint))
    model.close(25_000)

    with pytest.raises(Refusal, match="already_minted"):
        await model.sign(mint)
    proof = (await model.chain.find(mint)).proof
    assert (proof.tx_hash, proof.amount) == (landed["txHash"], 10_000)


@pytest.mark.parametrize(("ahead", "generation"), [(0, 0), (1, 0), (100, 1)])
async def test_an_expired_or_rotated_attestation_is_stale(model, ahead, generation):
    mint = model.mint(
        OTHER.public_key, expiration_block=model.latest + ahead, generation=generation
    )

    with pytest.raises(StaleAttestation):
        await model.sign(mint)


async def test_a_mint_waits_for_the_trustline(model):
    mint = model.mint(NOTRUST.public_key)

    with pytest.raises(Refusal, match="no_trustline") as refused:
        await model.sign(mint)
    model.open(NOTRUST.public_key, 0)

    assert refused.value.can_heal
    assert (await model.land(mint)).amount == await model.balance(NOTRUST) == 10_000


async def test_a_message_for_another_wallet_is_not_minted(model):
    with pytest.raises(Refusal, match="wrong_recipient"):
        await model.sign(replace(model.mint(BUYER.public_key), wallet=OTHER.public_key))
