"""What Circle can set on Stellar, as the verifier reads it and as a burn then meets it."""

import pytest
from msgspec.structs import replace

from tests.chains.stellar.test_sending import BURN, allow
from tests.support.stellar_model import OTHER, TREASURY, settings
from tollway.chains.cctp import Message
from tollway.chains.ports import BurnTerms, Refusal, TokenBarred, Unavailable
from tollway.devnet.stellar.local import LOCAL
from tollway.messages.calls import Transfer

NETWORK, OURS = settings(), TREASURY.public_key


@pytest.mark.parametrize(
    ("controls", "code", "burns_code"),
    [
        ({"paused": {NETWORK.token_messenger: True}}, "contract_paused", "paused"),
        ({"paused": {NETWORK.message_transmitter: True}}, "contract_paused", "paused"),
        ({"denylisted": {OURS: True}}, "account_blacklisted", "denylisted"),
        ({"authorized": {OURS: False}}, "account_blacklisted", "trustline_not_authorized"),
        ({"burnLimit": 0}, "cctp_refused", "burn_limit"),
    ],
)
async def test_what_stops_every_burn_is_seen_beforehand(model, controls, code, burns_code):
    await allow(model)
    model.as_circle(**controls)

    with pytest.raises(Refusal) as seen:
        await model.verifier.burn_terms()
    with pytest.raises(Refusal) as met:
        await model.sign(BURN)

    assert (seen.value.code, met.value.code) == (code, burns_code)
    assert seen.value.can_heal
    assert met.value.can_heal


async def test_usdcs_own_bar_is_named_before_cctps_since_it_stops_transfers_too(model):
    model.as_circle(
        paused={NETWORK.token_messenger: True}, denylisted={OURS: True}, authorized={OURS: False}
    )
    with pytest.raises(TokenBarred, match="frozen"):
        await model.verifier.burn_terms()


async def test_a_paused_forwarder_stops_mints_and_no_burn(model):
    model.as_circle(paused={NETWORK.forwarder: True}, denylisted={OTHER.public_key: True})

    assert await model.verifier.burn_terms() == BurnTerms(limit=10**14)
    with pytest.raises(Refusal, match="paused"):
        await model.verifier.mint_room(OTHER.public_key)
    with pytest.raises(Refusal, match="paused"):
        await model.sign(model.mint(OTHER.public_key))


async def test_a_domain_that_the_messenger_does_not_know_is_seen_beforehand(model):
    assert await model.verifier.burns_to(BURN.destination_domain)
    assert not await model.verifier.burns_to(99)
    with pytest.raises(Refusal, match="unknown_domain"):
        await model.sign(replace(BURN, destination_domain=99))


async def test_the_limit_is_the_most_that_a_burn_can_carry(model):
    await allow(model)
    model.as_circle(burnLimit=50_007)

    limit = (await model.verifier.burn_terms()).limit

    assert await model.land(replace(BURN, amount=limit))
    with pytest.raises(Refusal, match="burn_limit"):
        await model.sign(replace(BURN, amount=limit + 10))


@pytest.mark.parametrize(("amount", "least"), [(1_999_990, 190), (20, 10)])
async def test_the_minimum_fee_is_counted_in_whole_millionths(model, amount, least):
    await allow(model)
    model.as_circle(minFee=1_000)

    assert (await model.verifier.burn_terms()).min_fee_parts == 1_000
    assert await LOCAL.min_fee_parts(NETWORK.id, model.rpc) == 1_000
    with pytest.raises(Refusal, match="max_fee_too_low"):
        await model.sign(replace(BURN, amount=amount, max_fee=least - 1))
    burned = await model.land(replace(BURN, amount=amount, max_fee=least))
    sent = Message.decode(burned.message)
    assert (sent.max_fee, sent.min_finality_threshold) == (least // 10, 2000)


async def test_a_node_that_has_stopped_gives_no_terms_and_shows_its_time(model):
    stopped_at = model.now
    model.now += 61

    assert await model.treasury.head_time() == stopped_at
    with pytest.raises(Unavailable, match="fallen behind"):
        await model.verifier.burn_terms()


@pytest.mark.parametrize("frozen", [OURS, OTHER.public_key], ids=["treasury", "recipient"])
async def test_a_transfer_that_meets_a_frozen_trustline_says_whose_it_is(model, frozen):
    model.as_circle(authorized={frozen: False})

    whose = "the treasury" if frozen == OURS else frozen
    with pytest.raises(Refusal, match=rf"#11\): the USDC trustline of {whose}$"):
        await model.sign(Transfer(recipient=OTHER.public_key, amount=10))
