"""The terms that we read are those that a burn meets."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.support.solana_cluster import CCTP, TREASURY, put_tokens
from tests.support.solana_payloads import BURN, PROGRAMS
from tollway.chains.cctp import Message
from tollway.chains.ports import BurnTerms, Refusal, TokenBarred, Unavailable
from tollway.chains.rpc import RpcError
from tollway.chains.solana import adapter
from tollway.clock import wall_clock
from tollway.devnet.solana.cctp_state import BURN_LIMIT
from tollway.devnet.solana.local import LOCAL

OURS = str(TREASURY.pubkey())


@pytest.mark.parametrize(
    ("closing", "opening", "code", "cause"),
    [
        ({"transmitterPaused": True}, {"transmitterPaused": False}, "contract_paused", "Paused"),
        ({"minterPaused": True}, {"minterPaused": False}, "contract_paused", "Paused"),
        ({"denylisted": {OURS: True}}, {"denylisted": {OURS: False}}, "account_black", "Denyl"),
        ({"burnLimit": 0}, {"burnLimit": BURN_LIMIT}, "cctp_refused", "BurnAmountExceeded"),
    ],
    ids=["transmitter paused", "minter paused", "denylisted", "no limit"],
)
async def test_what_stops_a_burn_is_refused_until_it_lifts(cluster, closing, opening, code, cause):
    await cluster.rpc.call("setCctp", [closing])
    with pytest.raises(Refusal, match=code) as refusal:
        await cluster.verifier.burn_terms()
    with pytest.raises(Refusal, match=cause):
        await cluster.chain.prepare("burn", BURN)
    assert refusal.value.can_heal

    await cluster.rpc.call("setCctp", [opening])
    assert await cluster.verifier.burn_terms() == BurnTerms(limit=BURN_LIMIT)
    assert (await cluster.make("burn", BURN)).proof


async def test_a_frozen_treasury_cannot_burn_but_lamports_on_the_denylist_bar_nothing(cluster):
    cluster.bank.credit(PROGRAMS.denylist_entry, 10**6)
    assert await cluster.verifier.burn_terms()

    put_tokens(cluster.bank, TREASURY.pubkey(), 10**8, frozen=True)
    with pytest.raises(Refusal, match=r"account_blacklisted.*frozen"):
        await cluster.verifier.burn_terms()


async def test_usdcs_own_bar_is_named_before_cctps_since_it_stops_transfers_too(cluster):
    await cluster.rpc.call("setCctp", [{"minterPaused": True, "denylisted": {OURS: True}}])
    put_tokens(cluster.bank, TREASURY.pubkey(), 10**8, frozen=True)
    with pytest.raises(TokenBarred, match="frozen"):
        await cluster.verifier.burn_terms()


async def test_the_terms_are_read_from_the_bytes_that_circles_programs_wrote(cluster):
    written = {each["address"]: each for each in CCTP["accountsBefore"].values() if "data" in each}
    for address in (PROGRAMS.local_token, PROGRAMS.messenger_state, PROGRAMS.minter_state):
        data = bytes.fromhex(written[str(address)]["data"])
        cluster.bank.create(address, cluster.bank.get(address).owner, data)

    assert await cluster.verifier.burn_terms() == BurnTerms(limit=10**9)


@pytest.mark.parametrize(("amount", "least"), [(1_009_999, 100), (2, 1)])
async def test_a_standard_burn_offers_the_minimum_fee_rounded_down_but_never_0(
    cluster, amount, least
):
    await cluster.rpc.call("setCctp", [{"minFee": 1000, "burnLimit": amount}])
    assert await cluster.verifier.burn_terms() == BurnTerms(limit=amount, min_fee_parts=1000)
    assert await LOCAL.min_fee_parts(cluster.network.id, cluster.rpc) == 1000

    with pytest.raises(Refusal, match="InsufficientMaxFee"):
        await cluster.chain.prepare("burn", replace(BURN, amount=amount, max_fee=least - 1))
    with pytest.raises(Refusal, match="InvalidAmount"):
        await cluster.chain.prepare("burn", replace(BURN, amount=1, max_fee=0))
    mined = await cluster.make("burn", replace(BURN, amount=amount, max_fee=least))
    message = Message.decode(mined.proof.message)
    assert (message.max_fee, message.min_finality_threshold) == (least, 2000)


@pytest.mark.parametrize("controls", [{"minFee": 10_000_000}, {"paused": True}])
async def test_the_stand_in_takes_no_control_that_circle_lacks(cluster, controls):
    with pytest.raises(RpcError, match="Invalid params"):
        await cluster.rpc.call("setCctp", [controls])


async def test_state_that_is_old_or_missing_clears_no_burn(cluster):
    later = wall_clock() + timedelta(minutes=2)
    with pytest.raises(Unavailable, match="fallen behind"):
        await adapter.verifier(cluster.network, cluster.rpc, lambda: later).burn_terms()

    cluster.distortions["getMultipleAccounts"] = lambda r: r | {"value": [None] * len(r["value"])}
    with pytest.raises(Unavailable):
        await cluster.verifier.burn_terms()


async def test_burns_go_only_to_domains_with_a_messenger(cluster):
    cluster.bank.credit(PROGRAMS.remote_messenger(99), 10**6)
    assert [await cluster.verifier.burns_to(domain) for domain in (6, 98, 99)] == [1, 0, 0]


async def test_the_head_time_is_the_clusters_own(cluster):
    before = wall_clock().timestamp()
    cluster.ledger.skip(1, 300)
    assert before + 299 <= await cluster.treasury.head_time() <= wall_clock().timestamp() + 300
