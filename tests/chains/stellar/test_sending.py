import pytest
from msgspec.structs import replace
from stellar_sdk import MuxedAccount

from tests.devnet.stellar.world import BUYER, CCTP, CHANNELS, NOTRUST, OTHER, TREASURY
from tollway.chains.cctp import Message
from tollway.chains.ports import (
    Lane,
    Mined,
    NeedsUpkeep,
    Refusal,
    StaleAttestation,
    Unavailable,
    Unseen,
    Void,
)
from tollway.chains.stellar import calls, transactions
from tollway.chains.stellar.node import Account, Span
from tollway.chains.stellar.observer import Notes, judge_absence
from tollway.messages.calls import Burn, MintTarget, Transfer

PAYOUT = Transfer(recipient=OTHER.public_key, amount=1_234)
BURN = Burn(amount=50_000, destination_domain=6, target=MintTarget(recipient=b"\1" * 32))
WALLETS = [case["recipient"] for case in CCTP["hookData"]["valid"][:3]]


async def allow(world):
    with pytest.raises(NeedsUpkeep) as needed:
        await world.chain.prepare("burn", BURN)
    await world.land(needed.value.upkeep)
    return needed.value.upkeep


async def test_each_free_channel_carries_one_transaction_per_ledger(world):
    drafts = [await world.chain.prepare(f"payout-{n}", PAYOUT) for n in range(4)]
    lanes = {CHANNELS[0].public_key: Lane(3, open_slots=1), CHANNELS[1].public_key: Lane(7)}
    before = await world.balance(OTHER)

    signed = await world.chain.sign(drafts, lanes)
    assert await world.chain.broadcast(signed[:2]) == {}
    world.close()

    assert signed[2:] == [None, None]
    assert {(s.signer, s.slot) for s in signed[:2]} == {
        (CHANNELS[1].public_key, 7),
        (CHANNELS[2].public_key, 0),
    }
    assert await world.balance(OTHER) == before + 2 * PAYOUT.amount


async def test_a_draft_that_got_no_turn_is_simulated_again_only_when_old(world):
    busy = {channel.public_key: Lane(open_slots=1) for channel in CHANNELS}
    draft = await world.chain.prepare("payout", PAYOUT)

    await world.chain.sign([draft], busy)
    assert await world.chain.prepare("payout", PAYOUT) is draft
    world.close(3)
    await world.chain.next_block()
    await world.chain.sign([draft], busy)
    assert await world.chain.prepare("payout", PAYOUT) is not draft


async def test_without_channels_the_treasury_is_its_own_source(world):
    world.configure(gas=[])

    assert world.chain.signers == [TREASURY.public_key]
    assert (await world.land(PAYOUT)).amount == PAYOUT.amount


async def test_channels_without_xlm_are_passed_over(world):
    for channel in CHANNELS[1:]:
        world.open(channel.public_key, lumens=transactions.reserve(0) + 100)

    for _ in range(5):
        assert (await world.sign(PAYOUT)).signed.signer == CHANNELS[0].public_key
    world.open(CHANNELS[0].public_key, lumens=transactions.reserve(0))
    with pytest.raises(Unavailable, match="XLM"):
        await world.sign(PAYOUT)


@pytest.mark.parametrize("wallet", WALLETS, ids="GMC")
async def test_transfers_and_mints_reach_every_kind_of_wallet(world, wallet):
    before = await world.balance(wallet)

    paid = await world.land(Transfer(recipient=wallet, amount=7))
    minted = await world.land(world.mint(wallet, 1_000, fee=3))

    assert (paid.amount, minted.amount) == (7, 9_970)
    assert await world.balance(wallet) == before + 7 + 9_970
    assert (await world.treasury.outflow(paid.tx_hash)).recipient == wallet


async def test_a_transfer_to_one_muxed_id_proves_none_to_another(world):
    first, second = (MuxedAccount(OTHER.public_key, n).account_muxed for n in (1, 2))

    paid = await world.land(Transfer(recipient=first, amount=7))

    assert await world.treasury.prove(paid.tx_hash, Transfer(recipient=second, amount=7)) is None


async def test_an_unsent_transaction_is_void_only_once_it_cannot_land(world):
    attempt = await world.sign(PAYOUT)

    world.close(6)
    assert await world.fate(attempt) == Unseen()
    world.close()

    assert isinstance(await world.fate(attempt), Void)
    assert await world.chain.broadcast([attempt.signed]) == {attempt.signed.tx_hash: "txTOO_LATE"}


async def test_an_old_sequence_from_a_lagging_node_only_costs_time(world):
    first = await world.sign(PAYOUT, world.only(CHANNELS[0], slot=0))
    second = await world.sign(PAYOUT, world.only(CHANNELS[0], slot=1))
    await world.chain.broadcast([first.signed])
    world.close()

    assert first.signed.notes == second.signed.notes
    assert isinstance(await world.fate(first), Mined)
    assert isinstance(await world.fate(second), Void)


async def test_a_node_that_forgot_a_landed_transaction_does_not_void_it(world):
    world.ledger.retention = 5
    landed = await world.sign(PAYOUT, world.only(CHANNELS[0]))
    unsent = await world.sign(PAYOUT, world.only(CHANNELS[1]))
    await world.chain.broadcast([landed.signed])
    world.close(20)

    assert await world.fate(landed) == Unseen()
    assert isinstance(await world.fate(unsent), Void)


@pytest.mark.parametrize(
    ("oldest", "close_time", "sequence", "read_at"),
    [(1, 500, 9, 105), (102, 600, 8, 100)],
    ids=["spent after the search", "unspent before the expiry"],
)
def test_answers_from_different_ledgers_prove_nothing(oldest, close_time, sequence, read_at):
    notes = Notes(sequence=9, max_time=500, signed_after=100, bid=100)
    searched = Span(latest_ledger=104, latest_ledger_close_time=close_time, oldest_ledger=oldest)
    source = Account(sequence=sequence, balance=0, sub_entries=0, ledger=read_at)

    assert judge_absence(notes, searched, source) == Unseen()


async def test_try_again_later_is_no_failure_and_the_same_bytes_land(world):
    attempt = await world.sign(PAYOUT, world.only(CHANNELS[0]))
    world.ledger.going_bid = 200
    world.submit(world.envelope(world.transfer(CHANNELS[0], OTHER.public_key, 1), CHANNELS[0]))

    assert await world.chain.broadcast([attempt.signed]) == {
        attempt.signed.tx_hash: "TRY_AGAIN_LATER"
    }
    world.close(4)
    world.ledger.going_bid = 100
    assert await world.fate(attempt) == Unseen()
    await world.chain.broadcast([attempt.signed])
    world.close()
    assert (await world.fate(attempt)).proof


async def test_an_outbid_transaction_is_bumped_up_to_the_cap_and_lands_once(world):
    world.configure(max_bid_stroops=1_000)
    before, attempt = await world.balance(OTHER), await world.sign(PAYOUT)
    world.ledger.going_bid = 200
    await world.chain.broadcast([attempt.signed])
    world.close()
    assert await world.fate(attempt) == Unseen()

    bumped = world.attempt(PAYOUT, await world.chain.replace(attempt))
    assert await world.chain.broadcast([bumped.signed]) == {}
    world.close()
    await world.chain.broadcast([attempt.signed, bumped.signed])
    world.close()

    fates = await world.chain.observe([attempt, bumped])
    assert fates[attempt.signed.tx_hash] == Unseen()
    assert fates[bumped.signed.tx_hash].proof == (await world.fate(attempt)).proof
    assert await world.balance(OTHER) == before + PAYOUT.amount
    assert await world.chain.replace(bumped) is None
    assert (await world.sign(PAYOUT)).signed.notes["bid"] == 200


async def test_a_strangers_fee_bump_is_still_our_transaction(world):
    start, attempt = (await world.treasury.opening()).cursor, await world.sign(PAYOUT)
    bumped = transactions.bump(attempt.signed.raw, world.network.passphrase, OTHER, 100)
    world.submit(bumped)
    world.close()

    proof = (await world.fate(attempt)).proof
    [movement] = (await world.treasury.history(start)).movements

    assert (proof.tx_hash, proof.event_id) == (bumped.hash_hex(), movement.event_id)
    assert (await world.treasury.signings(start)).tx_hashes == [attempt.signed.tx_hash]


async def test_a_transaction_that_fails_on_chain_says_so(world):
    attempt = await world.sign(await world.pull(await world.balance(BUYER)))
    world.run(world.transfer(BUYER, OTHER.public_key, 1), BUYER)
    await world.chain.broadcast([attempt.signed])
    world.close()

    fate = await world.fate(attempt)

    assert (fate.proof, fate.failure) == (None, "INVOKE_HOST_FUNCTION_TRAPPED")
    assert fate.cost > 0


async def test_an_adopted_hash_is_observed_and_never_voided(world):
    attempt = await world.sign(PAYOUT)
    adopted = world.attempt(PAYOUT, replace(attempt.signed, raw=b"", notes={}))
    unknown = world.attempt(PAYOUT, replace(adopted.signed, tx_hash="0" * 64))
    await world.chain.broadcast([attempt.signed, adopted.signed])
    world.close(10)

    assert (await world.fate(adopted)).proof.amount == PAYOUT.amount
    assert await world.fate(unknown) == Unseen()
    assert await world.chain.replace(unknown) is None


async def test_a_burn_needs_the_allowance_once_and_carries_its_message(world):
    await allow(world)
    before = await world.balance(TREASURY)

    first, second = await world.land(BURN), await world.land(BURN)

    assert Message.decode(first.message).carries(BURN, 10)
    assert first.event_id != second.event_id
    assert await world.balance(TREASURY) == before - 2 * BURN.amount
    other = replace(BURN, target=MintTarget(recipient=b"\2" * 32))
    assert await world.treasury.prove(first.tx_hash, other) is None
    assert await world.chain.replace(await world.sign(BURN)) is None
    with pytest.raises(Refusal, match="seventh decimal"):
        await world.sign(replace(BURN, amount=50_001))


async def test_the_allowance_is_renewed_before_it_expires_and_after_it_is_revoked(world):
    world.configure(allowance_ledgers=40)
    first = await allow(world)
    assert await world.chain.chores([]) == []

    world.close(21)
    [renewal] = await world.chain.chores([])
    await world.land(renewal)
    assert await world.chain.chores([]) == []
    world.close(19)
    assert await world.land(BURN)
    world.run(calls.approve(world.network, 0, 0), TREASURY)

    assert len({first.name, renewal.name, (await allow(world)).name}) == 3


async def test_a_pull_that_a_stranger_made_is_found_even_after_its_expiry(world):
    pull, equal = await world.pull(), await world.pull()
    assert await world.chain.find(pull) is None
    landed = world.run(calls.pull(pull.payment))

    with pytest.raises(Refusal, match="authorization_used"):
        await world.sign(pull)
    found = await world.chain.find(pull)
    assert found.proof.tx_hash == landed["txHash"]
    assert await world.chain.find(equal) is None
    world.close(11)
    assert isinstance(await world.chain.find(equal), Void)
    world.close(18_000)
    assert await world.chain.find(pull) == found


async def test_an_unspent_entry_beside_a_spent_one_is_not_credited(world):
    spent, decoy = await world.pull(), await world.pull()
    invocation = calls.pull(spent.payment)
    world.run(replace(invocation, auth=invocation.auth + calls.pull(decoy.payment).auth))
    world.close(12)

    assert isinstance(await world.chain.find(spent), Mined)
    assert isinstance(await world.chain.find(decoy), Void)


async def test_a_nonce_spent_on_another_call_voids_the_pull(world):
    pull, other = await world.pull(nonce=5), await world.pull(7, OTHER.public_key, nonce=5)
    world.run(calls.pull(other.payment))

    assert isinstance(await world.chain.find(pull), Void)


async def test_a_pull_in_forgotten_ledgers_is_not_called_void(world):
    world.ledger.retention = 5
    pull = await world.pull()
    world.run(calls.pull(pull.payment))
    world.close(20)

    assert await world.chain.find(pull) is None


async def test_a_mint_that_a_stranger_delivered_long_ago_is_found(world):
    mint = world.mint(OTHER.public_key)
    await world.land(world.mint(OTHER.public_key))
    assert await world.chain.find(mint) is None
    landed = world.run(calls.mint(world.network, mint))
    world.close(25_000)

    with pytest.raises(Refusal, match="already_minted"):
        await world.sign(mint)
    proof = (await world.chain.find(mint)).proof
    assert (proof.tx_hash, proof.amount) == (landed["txHash"], 10_000)


@pytest.mark.parametrize(("ahead", "generation"), [(0, 0), (1, 0), (100, 1)])
async def test_an_expired_or_rotated_attestation_is_stale(world, ahead, generation):
    mint = world.mint(
        OTHER.public_key, expiration_block=world.latest + ahead, generation=generation
    )

    with pytest.raises(StaleAttestation):
        await world.sign(mint)


async def test_a_mint_waits_for_the_trustline(world):
    mint = world.mint(NOTRUST.public_key)

    with pytest.raises(Refusal, match="no_trustline") as refused:
        await world.sign(mint)
    world.open(NOTRUST.public_key, 0)

    assert refused.value.can_heal
    assert (await world.land(mint)).amount == await world.balance(NOTRUST) == 10_000


async def test_a_message_for_another_wallet_is_not_minted(world):
    with pytest.raises(Refusal, match="wrong_recipient"):
        await world.sign(replace(world.mint(BUYER.public_key), wallet=OTHER.public_key))
