"""Everything that Tollway sends can be signed by keys that are kept elsewhere."""

import asyncio
from base64 import b64encode

import pytest
from stellar_sdk import TransactionBuilder

from tests.support.stellar_model import BUYER, CHANNELS, OTHER, TREASURY
from tollway.chains.ports import Keys, Misconfigured, NeedsUpkeep, Unavailable, Void
from tollway.chains.stellar import adapter
from tollway.messages.calls import Burn, MintTarget, Transfer

PAYOUT = Transfer(recipient=OTHER.public_key, amount=1_234)
BURN = Burn(amount=50_000, destination_domain=6, target=MintTarget(recipient=b"\1" * 32))
ROUND_TRIP_SECONDS = 0.02


class RemoteSigner:
    """Slow, and no attribute holds its key. It runs `meanwhile` before each answer."""

    def __init__(self, key):
        self.address = key.public_key
        self.batches = []
        self.meanwhile = lambda: asyncio.sleep(ROUND_TRIP_SECONDS)

        async def sign(messages):
            assert all(len(message) == 32 for message in messages)
            self.batches.append(len(messages))
            await self.meanwhile()
            return [key.sign(message) for message in messages]

        self.sign = sign


def use(model, gas, treasury):
    model.chain = adapter.chain(
        model.network, model.rpc, model.clock, Keys(gas=tuple(gas), treasury=treasury)
    )


@pytest.fixture
def treasury():
    return RemoteSigner(TREASURY)


@pytest.fixture
def channels(model, treasury):
    channels = [RemoteSigner(key) for key in CHANNELS]
    use(model, channels, treasury)
    return channels


async def sign_together(model, *calls):
    drafts = [await model.chain.prepare(f"effect-{n}", call) for n, call in enumerate(calls)]
    return await model.chain.sign(drafts, {})


async def balances(model):
    return [await model.balance(holder) for holder in (BUYER, TREASURY, OTHER)]


async def test_a_pull_a_transfer_and_a_burn_land_with_one_call_to_each_key(
    model, channels, treasury
):
    with pytest.raises(NeedsUpkeep) as needed:
        await model.chain.prepare("burn", BURN)
    await model.land(needed.value.upkeep)
    buyer, held, seller = await balances(model)
    everyone = asyncio.Barrier(len(channels) + 1)
    for signer in (*channels, treasury):
        signer.batches.clear()
        # No key answers until all have been asked.
        signer.meanwhile = lambda: asyncio.wait_for(everyone.wait(), 10)

    signed = await sign_together(model, await model.pull(700), PAYOUT, BURN)
    assert await model.chain.broadcast(signed) == {}
    model.close()

    assert [signer.batches for signer in (*channels, treasury)] == [[1], [1], [1], [2]]
    spent = PAYOUT.amount + BURN.amount
    assert await balances(model) == [buyer - 700, held + 700 - spent, seller + PAYOUT.amount]


@pytest.mark.usefixtures("channels")
async def test_a_fee_bump_lands_without_asking_the_treasury_again(model, treasury):
    before, attempt = await model.balance(OTHER), await model.sign(PAYOUT)
    model.ledger.going_bid = 200
    await model.chain.broadcast([attempt.signed])
    model.close()
    assert await model.balance(OTHER) == before

    assert await model.chain.broadcast([await model.chain.replace(attempt)]) == {}
    model.close()

    assert await model.balance(OTHER) == before + PAYOUT.amount
    assert treasury.batches == [1]


@pytest.mark.parametrize("gas", [CHANNELS[:2], [TREASURY, CHANNELS[0]], []])
async def test_the_bytes_are_those_that_the_sdk_would_sign(model, treasury, gas):
    model.configure(gas_addresses=tuple(key.public_key for key in (*CHANNELS, TREASURY)))
    use(model, map(RemoteSigner, gas), treasury)
    by_address = {key.public_key: key for key in (*gas, TREASURY)}

    payouts = await sign_together(model, *[PAYOUT] * len(model.chain.signers))
    bumped = await model.chain.replace(model.attempt(PAYOUT, payouts[0]))

    for signed in (*payouts, bumped):
        text = b64encode(signed.raw).decode()
        envelope = TransactionBuilder.from_xdr(text, model.network.passphrase)
        envelope.signatures.clear()
        envelope.sign(by_address[signed.signer])
        if signed is not bumped and signed.signer != TREASURY.public_key:
            envelope.sign(TREASURY)
        assert (envelope.to_xdr(), envelope.hash_hex()) == (text, signed.tx_hash)


@pytest.mark.usefixtures("channels")
async def test_a_key_that_answers_too_late_does_not_lengthen_the_time_bounds(model, treasury):
    async def outlast_the_bounds():
        model.close(7)

    before, treasury.meanwhile = await model.balance(OTHER), outlast_the_bounds
    attempt = await model.sign(PAYOUT)

    assert await model.chain.broadcast([attempt.signed]) == {attempt.signed.tx_hash: "txTOO_LATE"}
    model.close()
    assert isinstance(await model.status(attempt), Void)
    assert await model.balance(OTHER) == before


@pytest.mark.usefixtures("channels")
async def test_a_key_that_fails_gives_no_transaction_and_the_next_try_lands(model, treasury):
    async def fail():
        raise Unavailable("the key service is down")

    before, answer, treasury.meanwhile = await model.balance(OTHER), treasury.meanwhile, fail
    with pytest.raises(Unavailable, match="key service"):
        await sign_together(model, await model.pull(), PAYOUT)
    treasury.meanwhile = answer

    await model.land(PAYOUT)
    assert await model.balance(OTHER) == before + PAYOUT.amount


async def test_no_key_is_asked_when_the_treasurys_is_missing(model, channels):
    use(model, channels, None)

    with pytest.raises(Misconfigured, match="set treasuryKey"):
        await sign_together(model, await model.pull(), PAYOUT)
    assert [channel.batches for channel in channels] == [[], [], []]


async def test_a_signer_of_another_account_names_its_setting(model):
    stranger = RemoteSigner(OTHER)

    with pytest.raises(
        Misconfigured, match=f"testnet: gasKeys: .*{OTHER.public_key}.* gasAddresses"
    ):
        use(model, [stranger], None)
    with pytest.raises(
        Misconfigured, match=f"testnet: treasuryKey: .*{OTHER.public_key}.* treasury"
    ):
        use(model, [], stranger)
