"""Everything that Solana's sender does works with keys that the process never sees."""

import asyncio

import pytest
from solders.keypair import Keypair

from tests.support.signers.memory import HedgedKey, PlainKey
from tests.support.solana_cluster import BUYER, GAS, NETWORK, TREASURY, mint_for
from tests.support.solana_payloads import BURN
from tests.support.solana_signer import RemoteSigner
from tollway.chains.fence import fence_for
from tollway.chains.ports import Keys, Refusal, SignerUnavailable, Unavailable, Void
from tollway.chains.remote_keys import Curve
from tollway.chains.solana import adapter, lookup_table
from tollway.chains.solana.addresses import parse_address
from tollway.chains.solana.node import Node
from tollway.clock import wall_clock
from tollway.messages.calls import Transfer

REFUND = Transfer(recipient=str(BUYER.pubkey()), amount=700)


def go_remote(cluster, seed=b"a seed that is not the treasury's"):
    gas, treasury = RemoteSigner(GAS), RemoteSigner(TREASURY)
    remote = Keys(gas=(gas,), treasury=treasury, event_seed=seed)
    cluster.chain = adapter.chain(cluster.network, cluster.rpc, wall_clock, remote)
    return gas, treasury


async def prepare_each_kind(cluster, merchant):
    calls = [await cluster.pull(10_000), REFUND, BURN, mint_for(merchant)]
    return [await cluster.chain.prepare(f"effect/{n}", call) for n, call in enumerate(calls)]


async def test_a_pull_a_transfer_a_burn_and_a_mint_land_with_one_call_to_each_key(cluster):
    (gas, treasury), merchant = go_remote(cluster), Keypair().pubkey()
    drafts = await prepare_each_kind(cluster, merchant)
    assert gas.batches == treasury.batches == []

    # Neither answers until the other has been asked.
    gas.delay = treasury.delay = asyncio.Barrier(2).wait
    assert await cluster.chain.broadcast(await cluster.chain.sign(drafts, {})) == {}

    assert [len(batch) for batch in gas.batches + treasury.batches] == [2, 2]
    assert cluster.usdc(BUYER.pubkey()) == 10_000_000 - 10_000 + 700
    assert cluster.usdc(TREASURY.pubkey()) == 100_000_000 + 10_000 - 700 - BURN.amount
    assert cluster.usdc(merchant) == 1_000_000


async def test_with_the_treasurys_secret_as_seed_the_bytes_are_those_of_keys_in_memory(cluster):
    calls = [await cluster.pull(), REFUND, BURN, mint_for(BUYER.pubkey()), fence_for("1", 2)[0]]
    in_memory = [(await cluster.signed("effect", call)).signed for call in calls]
    go_remote(cluster, TREASURY.secret())
    assert [(await cluster.signed("effect", call)).signed for call in calls] == in_memory


async def test_a_burn_from_before_the_key_moved_is_not_made_again(cluster):
    assert (await cluster.make("burn/1", BURN)).proof
    go_remote(cluster, TREASURY.secret())
    with pytest.raises(Refusal, match="already_burned"):
        await cluster.chain.prepare("burn/1", BURN)


async def test_a_blockhash_that_expires_while_the_key_signs_is_known_to_be_dead(cluster):
    _, treasury = go_remote(cluster)

    async def outlast_the_blockhash():
        cluster.ledger.skip(200, 0)

    treasury.delay = outlast_the_blockhash
    assert "expired" in (await cluster.make("refund", REFUND)).reason
    assert cluster.usdc(BUYER.pubkey()) == 10_000_000


async def test_a_pull_is_found_and_a_wrong_signature_never_makes_it_look_dead(cluster):
    go_remote(cluster)
    pull = await cluster.pull()
    landed = await cluster.make("pull", pull)
    cluster.ledger.skip(200, 0)
    assert (await cluster.chain.find(pull)).proof == landed.proof

    gas, _ = go_remote(cluster)  # It has not seen the pull's hash.
    gas.sign = RemoteSigner(Keypair()).sign
    with pytest.raises(Unavailable, match="wrong signature"):
        await cluster.chain.find(pull)


async def test_a_signer_that_never_answers_is_given_up(cluster, monkeypatch):
    monkeypatch.setattr("tollway.chains.signing.SIGNING_SECONDS", 0.01)
    _, treasury = go_remote(cluster)
    treasury.delay = asyncio.Event().wait
    with pytest.raises(Unavailable, match="did not answer"):
        await cluster.signed("refund", REFUND)


async def test_a_remote_gas_key_makes_the_lookup_table(cluster):
    gas = RemoteSigner(GAS)
    cluster.ledger.skip(1, 0)
    table = parse_address(await lookup_table.create(NETWORK, cluster.rpc, Keys(gas=(gas,))))
    assert lookup_table.read(table, *await Node(cluster.rpc).accounts([table])).addresses
    assert len(gas.batches) == 1


async def with_gas_key(cluster, key):
    await (signer := adapter.signer(NETWORK, key)).probe()
    cluster.chain = adapter.chain(cluster.network, cluster.rpc, wall_clock, Keys(gas=(signer,)))


async def test_a_pull_is_found_though_its_key_never_signs_the_same_twice(cluster):
    await with_gas_key(cluster, HedgedKey(GAS.secret()))
    pull, unsent = await cluster.pull(), await cluster.pull()
    other_copy = await cluster.signed("pull", pull)
    landed = await cluster.make("pull", pull)
    cluster.ledger.skip(200, 0)

    # As after a restore: the journal has no attempt, or another than the one that landed.
    await with_gas_key(cluster, HedgedKey(GAS.secret()))
    assert (await cluster.chain.find(pull)).proof == landed.proof
    assert isinstance(await cluster.status_of(other_copy), Void)
    assert (await cluster.chain.find(pull)).proof == landed.proof
    assert isinstance(await cluster.chain.find(unsent), Void)


async def test_a_journaled_pull_is_followed_without_its_signer(cluster):
    await with_gas_key(cluster, key := PlainKey(Curve.ED25519, GAS.secret()))
    pull, unsent = await cluster.pull(), await cluster.pull()
    landed = await cluster.make("pull", pull)

    async def away(_):
        raise Unavailable("away")

    key.sign = away
    assert (await cluster.chain.find(pull)).proof == landed.proof
    with pytest.raises(SignerUnavailable):
        await cluster.chain.find(unsent)
