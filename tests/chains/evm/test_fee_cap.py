"""Nodes that cap a transaction's whole fee, as Polygon's bor does at 1 POL."""

import pytest

from tests.chains.evm.bench import FINAL_DEPTH, GWEI, new_address
from tests.support import evm_rules
from tollway.chains.evm import errors, fee_cap
from tollway.chains.evm.transactions import Unsigned
from tollway.chains.families import known_networks
from tollway.chains.ports import Mined, Refusal
from tollway.messages.calls import Transfer

POL = 10**18
POLYGON = known_networks()["eip155:137"]
SPIKE = 2400 * GWEI


@pytest.fixture(autouse=True)
async def approved(bench):
    await bench.land(bench.burn())


def on_polygon(bench, *, cap_is_set, rule=None):
    bench.configure(
        min_tip_wei=POLYGON["minTipWei"],
        max_fee_per_gas_wei=POLYGON["maxFeePerGasWei"],
        max_transaction_fee_wei=POLYGON["maxTransactionFeeWei"] if cap_is_set else None,
    )
    bench.proxy.rules += [rule or evm_rules.total_fee_cap(POL), evm_rules.ten_percent_bump()]


def whole_fee(attempt):
    return Unsigned.within(attempt.signed.raw).most_cost


async def until_taken(bench, attempt):
    """Sends and reprices the attempt as a sender does, and returns the one that a node took."""
    for _ in range(5):
        if not await bench.chain.broadcast([attempt.signed]):
            return attempt
        signed = await bench.chain.replace(attempt)
        assert signed, "it is refused for good"
        attempt = bench.commit(attempt.effect_key, attempt.call, signed, attempt.number + 1)
    raise AssertionError("no price was low enough")


async def landed(bench, *attempts):
    await bench.mine(FINAL_DEPTH)
    return all([isinstance(fate := await bench.fate(a), Mined) and fate.proof for a in attempts])


async def test_a_burn_that_is_signed_in_a_spike_is_within_the_cap(bench):
    on_polygon(bench, cap_is_set=True)
    await bench.set_base_fee(SPIKE)

    [attempt] = await bench.sign(bench.burn())

    assert await bench.chain.broadcast([attempt.signed]) == {}
    assert await landed(bench, attempt)


async def test_a_bump_in_a_spike_is_within_the_cap(bench):
    on_polygon(bench, cap_is_set=True)
    [attempt] = await bench.sign(bench.burn())
    await bench.set_base_fee(SPIKE)

    assert await landed(bench, await bench.replaced(attempt))


@pytest.mark.parametrize(
    "rule",
    [
        evm_rules.total_fee_cap(POL),
        evm_rules.total_fee_cap(POL * 7 // 10, "Transaction fee cap exceeded"),
    ],
    ids=["named", "unnamed"],
)
async def test_a_cap_that_no_setting_names_is_learned_from_the_complaint(bench, rule):
    on_polygon(bench, cap_is_set=False, rule=rule)
    await bench.set_base_fee(SPIKE)
    [refused] = await bench.sign(bench.burn())
    assert whole_fee(refused) > POL

    taken = await until_taken(bench, refused)
    [later] = await bench.sign(bench.burn())

    assert await bench.chain.broadcast([later.signed]) == {}
    assert await landed(bench, taken, later)


@pytest.mark.parametrize("cap_is_set", [True, False])
async def test_bytes_that_were_stored_above_the_cap_do_not_block_the_treasury(bench, cap_is_set):
    on_polygon(bench, cap_is_set=False)
    await bench.set_base_fee(SPIKE)
    transfer = Transfer(recipient=new_address(), amount=1000)
    refused, behind = await bench.sign(bench.burn(), transfer)
    assert await bench.chain.broadcast([behind.signed]) == {}
    await bench.set_base_fee(GWEI)
    bench.configure(max_transaction_fee_wei=POL if cap_is_set else None)

    taken = await until_taken(bench, refused)

    assert taken.signed.slot == refused.signed.slot
    assert await landed(bench, taken, behind)


async def test_a_cheaper_copy_never_repeats_the_bytes_of_an_earlier_attempt(bench):
    on_polygon(bench, cap_is_set=False)
    await bench.set_base_fee(GWEI)
    [first] = await bench.sign(bench.burn())
    await bench.set_base_fee(SPIKE)
    refused = bench.commit(first.effect_key, first.call, await bench.chain.replace(first), 2)
    await bench.set_base_fee(GWEI)

    assert (await until_taken(bench, refused)).signed.tx_hash != first.signed.tx_hash


async def test_a_filler_is_within_the_cap(bench):
    cap = POL // 20
    on_polygon(bench, cap_is_set=False, rule=evm_rules.total_fee_cap(cap))
    await bench.set_base_fee(1500 * GWEI)
    [refused] = await bench.sign(await bench.pull(1000))
    await bench.pass_time(400)
    await bench.set_base_fee(GWEI)
    assert await bench.chain.broadcast([refused.signed])

    filler = await bench.replaced(refused)

    await bench.mine()
    assert filler.signed.filler
    assert await bench.count(filler.signed.signer) == filler.signed.slot + 1


async def test_a_price_that_the_cap_rules_out_is_refused_until_the_cap_is_forgotten(
    bench, monkeypatch
):
    on_polygon(bench, cap_is_set=False)
    await bench.set_base_fee(4800 * GWEI)
    await bench.send(bench.burn())

    with pytest.raises(Refusal, match="maxTransactionFeeWei") as caught:
        await bench.sign(bench.burn())
    assert (caught.value.code, caught.value.can_heal) == (errors.GAS_PRICE, True)

    monkeypatch.setattr(fee_cap, "LEARNED_CAP_LASTS_SECONDS", 0)
    assert await bench.sign(bench.burn())
