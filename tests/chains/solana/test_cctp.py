import msgspec
import pytest
from solders.keypair import Keypair

from tests.support.solana_cluster import (
    KEYS,
    NETWORK,
    TREASURY,
    USDC,
    mint_for,
    put_tokens,
)
from tests.support.solana_payloads import BURN, PROGRAMS, part
from tollway.chains.cctp import Message, forwarded_target
from tollway.chains.families import known_networks
from tollway.chains.ports import DeliveredBurn, Keys, Misconfigured, Refusal, StaleAttestation
from tollway.chains.solana import adapter, lookup_table
from tollway.chains.solana.addresses import token_account
from tollway.clock import wall_clock
from tollway.devnet import attester
from tollway.devnet.chains import SOLANA, STELLAR
from tollway.devnet.solana.ledger import FIRST_SLOT
from tollway.devnet.solana.local import LOCAL
from tollway.messages.calls import Burn, MintTarget

EVENT_RENT, NONCE_RENT, TOKEN_ACCOUNT_RENT = 3_869_760, 953_520, 2_039_280


async def test_a_burn_is_proven_by_the_message_that_the_chain_holds(cluster):
    mined = await cluster.make("burn/1", BURN)

    assert mined.proof.message == part("burn", "message")
    assert await LOCAL.burn_messages(SOLANA, cluster.rpc, mined.proof.tx_hash) == [
        mined.proof.message
    ]
    assert cluster.usdc(TREASURY.pubkey()) == 99_000_000
    assert EVENT_RENT + 10_000 < mined.cost < EVENT_RENT + 11_000
    other = msgspec.structs.replace(BURN, target=MintTarget(recipient=b"\x01" * 32))
    assert await cluster.treasury.prove(mined.proof.tx_hash, other) is None


async def test_a_burn_for_stellar_carries_its_hook(cluster):
    target = forwarded_target(known_networks()[STELLAR]["forwarder"], "M" * 69)
    burn = Burn(amount=5, destination_domain=27, target=target, fast=True, max_fee=1)

    proof = (await cluster.make("k" * 100, burn)).proof

    assert await LOCAL.burn_messages(SOLANA, cluster.rpc, proof.tx_hash) == [proof.message]
    assert Message.decode(proof.message).carries(burn)
    assert Message.decode(proof.message).min_finality_threshold == 1000


async def test_the_chain_itself_refuses_a_second_burn_for_one_effect(cluster):
    first = await cluster.signed("burn/1", BURN)
    cluster.ledger.skip(1, 0)
    second = await cluster.signed("burn/1", BURN)

    assert (await cluster.send(first)).proof
    assert (await cluster.send(second)).failure == "AccountAlreadyInUse"
    assert cluster.usdc(TREASURY.pubkey()) == 99_000_000
    with pytest.raises(Refusal, match="already_burned"):
        await cluster.chain.prepare("burn/1", BURN)


async def test_rent_comes_back_after_five_days_and_the_burn_stays_provable(cluster):
    proof = (await cluster.make("burn/1", BURN)).proof
    message, attestation = attester.attest(proof.message, proof.tx_hash)
    delivered = [DeliveredBurn(effect_key="burn/1", message=message, attestation=attestation)]
    [upkeep] = await cluster.chain.due_upkeep(delivered)
    assert upkeep.name == "reclaim:burn/1"
    with pytest.raises(Refusal, match="EventAccountWindowNotExpired"):
        await cluster.chain.prepare(upkeep.name, upkeep)

    cluster.ledger.skip(1, 5 * 86400 + 1)
    reclaimed = await cluster.make(upkeep.name, upkeep)

    assert -EVENT_RENT + 5000 < reclaimed.cost < -EVENT_RENT + 6000
    assert await cluster.chain.due_upkeep(delivered) == []
    assert await cluster.treasury.prove(proof.tx_hash, BURN) == proof


async def test_a_new_treasury_opens_its_token_account(cluster):
    cluster.bank.put(token_account(TREASURY.pubkey(), USDC), None)

    [upkeep] = await cluster.chain.due_upkeep([])
    assert (await cluster.make(upkeep.name, upkeep)).proof

    assert cluster.usdc(TREASURY.pubkey()) == 0
    assert await cluster.chain.due_upkeep([]) == []


async def test_a_mint_opens_the_token_account_and_still_fits(cluster):
    wallet = Keypair().pubkey()
    attempt = await cluster.signed("k" * 100, mint_for(wallet, fee_executed=100))

    mined = await cluster.send(attempt)

    assert len(attempt.signed.raw) + 65 <= 1232  # With room for a third attester.
    assert cluster.usdc(wallet) == mined.proof.amount == 999_900
    assert 5000 < mined.cost - NONCE_RENT - TOKEN_ACCOUNT_RENT < 6000


async def test_without_a_lookup_table_a_mint_waits_and_says_what_to_do(cluster):
    chain = adapter.chain(NETWORK, cluster.rpc, wall_clock, KEYS)
    with pytest.raises(Refusal, match="tollway solana lookup-table") as refusal:
        await chain.prepare("mint/1", mint_for(Keypair().pubkey()))
    assert refusal.value.can_heal


async def test_the_treasury_never_signs_for_a_lookup_table(cluster):
    with pytest.raises(Misconfigured, match="not in gasAddresses"):
        await lookup_table.create(NETWORK, cluster.rpc, Keys(gas=(str(TREASURY),)))


@pytest.mark.parametrize(
    "stale", [{"expiration_block": FIRST_SLOT + 1}, {"generation": 1}], ids=str
)
async def test_an_expired_or_rotated_attestation_is_stale(cluster, stale):
    with pytest.raises(StaleAttestation):
        await cluster.chain.prepare("mint/1", mint_for(Keypair().pubkey(), **stale))


async def test_a_mint_to_a_frozen_account_waits(cluster):
    wallet = Keypair().pubkey()
    put_tokens(cluster.bank, wallet, 0, frozen=True)
    with pytest.raises(Refusal, match="recipient_frozen") as refusal:
        await cluster.chain.prepare("mint/1", mint_for(wallet))
    assert refusal.value.can_heal


async def test_a_mint_that_another_relayer_delivered_is_found(cluster):
    wallet, relayer = Keypair().pubkey(), Keypair()
    cluster.bank.credit(relayer.pubkey(), 10**9)
    mint, own_chain = mint_for(wallet), cluster.chain
    late = await cluster.signed("mint/1", mint)
    network = msgspec.structs.replace(cluster.network, gas_addresses=(str(relayer.pubkey()),))
    cluster.chain = adapter.chain(network, cluster.rpc, wall_clock, Keys(gas=(str(relayer),)))
    theirs = await cluster.make("theirs", mint)
    cluster.chain = own_chain

    assert (await cluster.send(late)).failure == "AccountAlreadyInUse"
    with pytest.raises(Refusal, match="already_minted"):
        await cluster.chain.prepare("mint/1", mint)
    found = await cluster.chain.find(mint)
    assert (found.proof, found.cost) == (theirs.proof, 0)
    assert cluster.usdc(wallet) == 1_000_000
    assert await cluster.treasury.prove(theirs.proof.tx_hash, mint_for(wallet)) is None


async def test_lamports_at_the_nonce_address_are_no_delivery_and_no_obstacle(cluster):
    mint = mint_for(Keypair().pubkey())
    cluster.bank.credit(PROGRAMS.used_nonce(Message.decode(mint.message)), 900_000)

    assert await cluster.chain.find(mint) is None
    assert (await cluster.make("mint/1", mint)).proof.amount == 1_000_000
