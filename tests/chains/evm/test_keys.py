"""Signing through a `KeySigner` that is slow, and never gives out its key."""

import asyncio
from datetime import timedelta

import pytest
from eth_account import Account

from tests.chains.evm.bench import FINAL_DEPTH, FUNDS, GWEI, new_address
from tollway.chains.ports import Keys, Misconfigured, Unavailable
from tollway.devnet.evm.genesis import new_key
from tollway.messages.calls import Transfer

ROUND_TRIP_SECONDS = 0.05


class RemoteKey:
    """Signs with another library than Tollway's. Each call first waits for `round_trip`."""

    def __init__(self, secret):
        account = Account.from_key(secret)
        self.address = account.address.lower()
        self.batch_sizes = []
        self.calls_under_way = 0
        self.round_trip = answers
        self._sign = lambda digest: account.unsafe_sign_hash(digest).signature

    async def sign(self, messages):
        self.batch_sizes.append(len(messages))
        self.calls_under_way += 1
        try:
            await self.round_trip()
        finally:
            self.calls_under_way -= 1
        return [rsv[:64] + bytes([rsv[64] - 27]) for rsv in map(self._sign, messages)]


async def answers():
    await asyncio.sleep(ROUND_TRIP_SECONDS)


async def fails():
    await answers()
    raise Unavailable("the signer is down")


def use_remote_keys(bench):
    """The treasury's signer, then those of the two gas keys. The bench now has no secret."""
    treasury, *gas = map(RemoteKey, (bench.keys.treasury, *bench.keys.gas))
    bench.keys = Keys(gas=tuple(gas), treasury=treasury)
    bench.restart()
    return treasury, *gas


@pytest.fixture
def remote(bench):
    return use_remote_keys(bench)


def transfer():
    return Transfer(recipient=new_address(), amount=1000)


async def mixed_calls(bench):
    pulls = [await bench.pull(1000) for _ in range(4)]
    return [pulls[0], transfer(), *pulls[1:], transfer(), transfer()]


async def test_a_pull_a_transfer_and_a_burn_land(bench, remote):
    payout = transfer()

    for call in (await bench.pull(5000), payout, bench.burn(300)):
        await bench.land(call)

    assert await bench.balance(bench.buyer) == FUNDS - 5000
    assert await bench.balance(payout.recipient) == 1000
    assert await bench.balance(bench.network.treasury) == FUNDS + 5000 - 1000 - 300


async def test_a_batch_asks_each_key_once_and_all_keys_at_once(bench, remote):
    all_asked = asyncio.Barrier(len(remote))
    for key in remote:
        key.round_trip = all_asked.wait
    calls = await mixed_calls(bench)

    attempts = await asyncio.wait_for(bench.send(*calls), 30)

    assert [key.batch_sizes for key in remote] == [[3], [2], [2]]
    await bench.mine(FINAL_DEPTH)
    assert all(status.proof for status in (await bench.chain.observe(attempts)).values())
    assert await bench.balance(bench.network.treasury) == FUNDS + 4000 - 3000


async def test_the_bytes_are_those_that_the_secrets_give(bench):
    drafts = [await bench.chain.prepare("key", call) for call in await mixed_calls(bench)]
    in_memory = await bench.chain.sign(drafts, bench.lanes())

    use_remote_keys(bench)

    assert await bench.chain.sign(drafts, bench.lanes()) == in_memory


async def test_a_signer_that_fails_leaves_no_call_running_and_no_nonce_used(bench, remote):
    treasury, hanging, _ = remote
    treasury.round_trip, hanging.round_trip = fails, asyncio.Event().wait
    calls = await mixed_calls(bench)

    with pytest.raises(Unavailable, match="the signer is down"):
        await bench.send(*calls)

    await bench.mine()
    assert [key.calls_under_way for key in remote] == [0, 0, 0]
    assert await bench.balance(bench.buyer) == FUNDS
    treasury.round_trip = hanging.round_trip = answers
    attempts = await bench.send(*calls)
    assert sorted(attempt.signed.slot for attempt in attempts) == [0, 0, 0, 1, 1, 1, 2]
    await bench.mine()
    assert await bench.balance(bench.network.treasury) == FUNDS + 4000 - 3000


async def test_a_replacement_and_a_filler_land(bench, remote):
    payout = transfer()
    outbid, expired = await bench.sign(payout, await bench.pull(1000))
    await bench.pass_time(301)
    await bench.set_base_fee(50 * GWEI)

    bumped, filler = await bench.replaced(outbid), await bench.replaced(expired)

    assert (await bench.final(bumped)).proof
    assert filler.signed.filler
    assert (await bench.final(filler)).failure is None
    assert await bench.balance(payout.recipient) == 1000
    assert await bench.balance(bench.buyer) == FUNDS


async def test_a_replacement_whose_nonce_is_mined_while_it_is_signed_pays_nothing(bench, remote):
    payout = transfer()
    [first] = await bench.send(payout)
    bench.clock.ahead += timedelta(seconds=61)
    await bench.set_chain_clock()
    remote[0].round_trip = bench.mine

    late = await bench.chain.replace(first)

    assert "nonce too low" in (await bench.chain.broadcast([late]))[late.tx_hash]
    assert (await bench.final(first)).proof
    assert await bench.balance(payout.recipient) == 1000


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        (Keys(gas=("0x12",)), "gasKeys: expected a private key of 64 hex digits"),
        (Keys(gas=(new_key(),)), r"gasKeys: a key is for 0x\w+, not 0x\w+ or 0x\w+"),
        (Keys(treasury=RemoteKey(new_key())), r"treasuryKey: a key is for 0x\w+, not 0x\w+$"),
    ],
    ids=["malformed", "another secret", "another signer"],
)
async def test_a_key_that_does_not_fit_the_settings_is_named(bench, keys, problem):
    bench.keys = keys

    with pytest.raises(Misconfigured, match=problem):
        bench.restart()
