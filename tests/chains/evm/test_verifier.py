import asyncio
from datetime import timedelta

import pytest
from eth_abi import encode
from eth_utils import keccak, to_checksum_address

from tests.chains.evm.bench import FACTORY, FUNDS, GWEI, new_address, padded, wallet_artifact
from tests.support import evm_rules
from tests.support.rpc_proxy import answering, error
from tollway.chains import ports
from tollway.chains.evm import errors
from tollway.chains.evm.schemes.exact.authorization import EARLY, EXPIRED, NONCE_USED
from tollway.chains.ports import Refusal, Unavailable
from tollway.devnet.evm.genesis import new_key
from tollway.messages.calls import Pull

CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141


async def refusal_of(awaitable):
    with pytest.raises(Refusal) as caught:
        await awaitable
    return caught.value.code, caught.value.can_heal


async def refusal_for(bench, amount=1000, **changes):
    terms = bench.terms(amount)
    return await refusal_of(bench.verify(await bench.payload(terms, **changes), terms))


async def smart_wallet(bench):
    """An ERC-1271 wallet of the buyer's that holds USDC, and the factory call that makes it."""
    code = bytes.fromhex(wallet_artifact()["bytecode"][2:]) + padded(bench.buyer)
    salt = bytes(32)
    address = keccak(b"\xff" + bytes.fromhex(FACTORY[2:]) + salt + keccak(code))[12:]
    await bench.as_owner("mint(address,uint256)", address, 5000)
    return to_checksum_address(address), salt + code


async def deploy(bench, deployment):
    await bench.as_stranger({"to": FACTORY, "data": f"0x{deployment.hex()}", "gas": hex(10**6)})


async def make_costly(bench, rounds):
    """The buyer counts down from `rounds` at 26 gas each, then accepts any signature."""
    code = f"0x61{rounds:04x}5b600190038060035750631626ba7e60e01b60005260206000f3"
    await bench.anvil.call("anvil_setCode", [bench.buyer, code])


def behind_nitro(bench, per_byte):
    bench.configure(charges_data_gas=True)
    bench.proxy.rules.append(evm_rules.nitro(per_byte))


def wrapped(payload, deployment):
    inner = bytes.fromhex(payload["signature"][2:])
    wrapper = encode(["address", "bytes", "bytes"], [FACTORY, deployment, inner])
    return payload | {"signature": f"0x{wrapper.hex()}{'6492' * 16}"}


async def test_a_good_payment_costs_one_call_from_check_to_draft(bench):
    terms = bench.terms(1000)
    payloads = [await bench.payload(terms) for _ in range(20)]
    frozen = bench.clock()
    bench.clock = lambda: frozen
    bench.restart()

    payments = await asyncio.gather(*(bench.verify(payload, terms) for payload in payloads))
    await asyncio.gather(*(bench.chain.prepare("key", Pull(payment)) for payment in payments))

    methods = bench.proxy.methods
    # The gateway and the puller each read the gas balances once.
    assert methods.count("eth_call") == 20 + 2
    assert "eth_estimateGas" not in methods
    assert methods.count("eth_getBlockByNumber") < 10


async def test_the_time_window_is_enforced(bench):
    assert await refusal_for(bench, validBefore=bench.now() + 5) == (EXPIRED, False)
    assert await refusal_for(bench, validAfter=bench.now() + 60) == (EARLY, True)
    assert await refusal_for(bench, validAfter=2**256 - 1) == (EARLY, True)


async def test_an_authorization_that_never_expires_is_pulled(bench):
    terms = bench.terms(1000)
    payment = await bench.verify(await bench.payload(terms, validBefore=2**256 - 1), terms)

    assert (await bench.land(Pull(payment))).amount == 1000


async def test_a_payment_that_is_early_by_the_chains_clock_alone_waits_for_the_chain(bench):
    bench.clock.ahead += timedelta(seconds=60)
    terms = bench.terms(1000)
    payload = await bench.payload(terms, validAfter=bench.now() - 5)
    unchecked = Pull(bench.verifier.parse(payload, terms).payment)
    assert await refusal_of(bench.sign(unchecked)) == (EARLY, True)

    asked = len(bench.proxy.methods)
    waiting = bench.proxy.withhold(
        "eth_getBlockByNumber", when=lambda _: "eth_estimateGas" in bench.proxy.methods[asked:]
    )
    verdict = asyncio.create_task(bench.verify(payload, terms))
    await waiting.reached()
    await bench.pass_time(0)
    waiting.release()

    assert (await bench.land(Pull(await verdict))).amount == 1000


async def test_signatures_that_the_token_would_refuse_are_refused(bench):
    terms = bench.terms(1000)
    payload = await bench.payload(terms)
    signature = bytes.fromhex(payload["signature"][2:])
    r, s, v = signature[:32], int.from_bytes(signature[32:64]), signature[64]
    high_s = r + (CURVE_ORDER - s).to_bytes(32) + bytes([55 - v])
    for_another = bytes.fromhex((await bench.payload(terms))["signature"][2:])

    for form in (high_s, signature[:64] + bytes([v - 27]), signature[:64], for_another, b""):
        verdict = bench.verify(payload | {"signature": f"0x{form.hex()}"}, terms)
        assert await refusal_of(verdict) == (errors.SIGNATURE, False)


async def test_money_that_leaves_after_the_check_stops_the_pull_unsent(bench):
    assert await refusal_for(bench, FUNDS + 1) == (errors.BALANCE, False)
    pull = await bench.pull(FUNDS)
    await bench.as_key(bench.buyer_key, bench.token("transfer(address,uint256)", new_address(), 1))
    await bench.pass_time(3)

    assert await refusal_of(bench.sign(pull)) == (errors.BALANCE, False)


async def test_a_pause_can_heal(bench):
    await bench.as_owner("pause()")
    try:
        assert await refusal_for(bench) == (errors.PAUSED, True)
    finally:
        await bench.as_owner("unpause()")


async def test_a_blacklisted_payee_can_heal_and_a_blacklisted_payer_cannot(bench):
    wallet = new_address()
    await bench.as_owner("blacklist(address)", wallet)
    assert await refusal_of(bench.pull(1000, wallet)) == (errors.BLACKLISTED, True)
    assert await refusal_of(bench.verifier.room(wallet)) == (errors.BLACKLISTED, True)

    await bench.as_owner("blacklist(address)", bench.buyer)
    assert await refusal_for(bench) == (errors.BLACKLISTED, False)


async def test_nothing_is_valid_that_we_could_not_pay_the_gas_for(bench):
    for address in bench.network.gas_addresses:
        await bench.anvil.call("anvil_setBalance", [address, "0x1"])
    assert await refusal_for(bench) == (errors.NO_GAS, True)

    await bench.anvil.call("anvil_setBalance", [address, hex(10**18)])
    await bench.pull(1000)

    await bench.set_base_fee(501 * GWEI)
    assert await refusal_for(bench) == (errors.GAS_PRICE, True)


async def test_a_nodes_own_error_is_no_verdict_on_the_payment(bench):
    bench.proxy.rules.append(answering("eth_call", error("header not found")))

    with pytest.raises(Unavailable):
        await bench.pull(1000)


async def test_a_pull_into_the_treasury_that_a_stranger_submitted_counts(bench):
    terms = bench.terms(1000)
    payload = await bench.payload(terms)
    tx_hash = await bench.as_stranger(bench.submission(payload))
    await bench.mine(50)

    pull = Pull(await bench.verify(payload, terms))

    # It can heal, so that a sender who misses the receipt at first looks again.
    assert await refusal_of(bench.sign(pull)) == (NONCE_USED, True)
    found = await bench.chain.find(pull)
    assert (found.proof.tx_hash, found.proof.amount, found.cost) == (tx_hash, 1000, 0)


async def test_a_strangers_pull_is_not_refused_on_the_word_of_a_backend_that_lacks_it(bench):
    terms = bench.terms(1000)
    payload = await bench.payload(terms)
    lagging = evm_rules.stuck_at(await bench.height())
    await bench.as_stranger(bench.submission(payload))

    async def only_the_dry_run_is_fresh(call, forward):
        is_behind = call["method"] == "eth_getBlockByNumber"
        return await (lagging(call, forward) if is_behind else forward(call))

    with bench.proxy.using(only_the_dry_run_is_fresh), pytest.raises(Unavailable):
        await bench.verify(payload, terms)

    assert (await bench.verify(payload, terms)).amount == 1000


async def test_an_old_deposit_is_no_payment_since_it_may_have_been_returned(bench, monkeypatch):
    terms = bench.terms(1000)
    payload = await bench.payload(terms)
    await bench.as_stranger(bench.submission(payload))
    await bench.mine(50)
    monkeypatch.setattr(ports, "MAX_STRANGERS_PULL_SECONDS", 40 * bench.network.block_seconds)

    assert await refusal_of(bench.verify(payload, terms)) == (NONCE_USED, False)


async def test_a_strangers_deposit_cannot_be_claimed_without_the_payers_signature(bench):
    terms = bench.terms(1000)
    payload = await bench.payload(terms)
    await bench.as_stranger(bench.submission(payload))
    extended = payload["authorization"] | {"validBefore": str(2**40)}

    for forgery in ({"signature": "0x" + "11" * 65}, {"authorization": extended}):
        assert await refusal_of(bench.verify(payload | forgery, terms)) == (
            NONCE_USED,
            False,
        )


async def test_a_spent_nonce_counts_only_for_the_transfer_that_it_made(bench):
    direct, ours = bench.terms(1000, new_address()), bench.terms(1000)
    spent = await bench.payload(direct)
    rival = await bench.payload(ours, nonce=spent["authorization"]["nonce"])
    await bench.as_stranger(bench.submission(spent))

    assert await refusal_of(bench.verify(spent, direct)) == (NONCE_USED, False)
    assert await refusal_of(bench.verify(rival, ours)) == (NONCE_USED, False)


async def test_a_smart_wallet_pays_by_erc_1271(bench):
    wallet, deployment = await smart_wallet(bench)
    await deploy(bench, deployment)
    terms = bench.terms(1000)
    plain, in_wrapper = [await bench.payload(terms, **{"from": wallet}) for _ in range(2)]

    assert not bench.verifier.parse(plain, terms).signature_checked
    for payload in (plain, wrapped(in_wrapper, deployment)):
        await bench.land(Pull(await bench.verify(payload, terms)))
    assert await bench.balance(wallet) == 3000

    relayed = await bench.payload(terms, **{"from": wallet})
    await bench.as_stranger(bench.submission(relayed))
    assert (await bench.verify(relayed, terms)).payer == wallet

    bench.buyer_key = new_key()
    assert await refusal_for(bench, **{"from": wallet}) == (errors.SIGNATURE, False)


async def test_a_delegated_account_is_judged_by_its_delegate_and_not_by_its_key(bench):
    delegate = new_address()
    await bench.anvil.call("anvil_setCode", [delegate, wallet_artifact()["deployedBytecode"]])
    await bench.anvil.call("anvil_setCode", [bench.buyer, f"0xef0100{delegate[2:]}"])
    assert await refusal_for(bench) == (errors.SIGNATURE, False)

    owner = f"0x{padded(bench.buyer).hex()}"
    await bench.anvil.call("anvil_setStorageAt", [bench.buyer, "0x0", owner])
    assert (await bench.land(await bench.pull(1000))).amount == 1000


@pytest.mark.parametrize(("rounds", "is_accepted"), [(15_000, True), (60_000, False)])
async def test_a_costly_wallet_gets_the_gas_it_needs_up_to_the_cap(bench, rounds, is_accepted):
    await make_costly(bench, rounds)

    if is_accepted:
        assert (await bench.land(await bench.pull(1000))).amount == 1000
    else:
        assert (await refusal_for(bench))[1] is False


async def test_on_nitro_a_plain_payment_still_costs_one_dry_run(bench):
    behind_nitro(bench, per_byte=1000)

    await bench.pull(1000)

    # The estimate is the price of posting, which all payments share, as they do the gas balances.
    assert [bench.proxy.methods.count(m) for m in ("eth_call", "eth_estimateGas")] == [2, 1]


@pytest.mark.parametrize("padding", [0, 8000])
@pytest.mark.parametrize(("rounds", "is_accepted"), [(30_000, True), (40_000, False)])
async def test_on_nitro_the_room_for_posting_buys_a_wallet_no_gas(
    bench, rounds, is_accepted, padding
):
    behind_nitro(bench, per_byte=500)
    await make_costly(bench, rounds)
    terms = bench.terms(1000)
    payload = await bench.payload(terms)
    payload["signature"] += "00" * padding

    if is_accepted:
        assert (await bench.land(Pull(await bench.verify(payload, terms)))).amount == 1000
    else:
        assert (await refusal_of(bench.verify(payload, terms)))[1] is False


async def test_on_nitro_wallets_pay_though_posting_costs_more_than_max_gas(bench):
    bench.configure(wallet_factories=(FACTORY,))
    behind_nitro(bench, per_byte=5000)
    wallet, deployment = await smart_wallet(bench)
    terms = bench.terms(1000)
    first, relayed = [await bench.payload(terms, **{"from": wallet}) for _ in range(2)]

    await bench.land(Pull(await bench.verify(wrapped(first, deployment), terms)))
    await bench.as_stranger(bench.submission(relayed))

    assert (await bench.verify(relayed, terms)).payer == wallet
    assert await bench.balance(wallet) == 3000


async def test_a_node_that_is_hours_behind_clears_no_payment_and_no_burn(bench):
    height = await bench.height()
    await bench.pass_time(3 * 3600)

    with bench.proxy.using(evm_rules.stuck_at(height)):
        for question in (bench.pull(1000), bench.verifier.burn_terms()):
            with pytest.raises(Unavailable, match="fallen behind, our clock is fast, or the chain"):
                await question
        bench.configure(max_head_age_seconds=86400)
        assert await bench.pull(1000)


async def test_a_payment_that_has_expired_by_our_fast_clock_alone_is_not_called_expired(bench):
    terms = bench.terms(1000)
    await bench.pass_time(0)
    good, expired = [await bench.payload(terms, validBefore=bench.now() + s) for s in (60, -60)]
    true_clock = bench.clock
    bench.clock = lambda: true_clock() + timedelta(seconds=120)
    bench.restart()

    with pytest.raises(Unavailable, match="our clock is fast"):
        await bench.verify(good, terms)
    assert await refusal_of(bench.verify(expired, terms)) == (EXPIRED, False)


async def test_an_undeployed_wallet_is_deployed_only_through_a_listed_factory(bench):
    wallet, deployment = await smart_wallet(bench)
    terms = bench.terms(1000)
    payload = wrapped(await bench.payload(terms, **{"from": wallet}), deployment)
    assert await refusal_of(bench.verify(payload, terms)) == (errors.FACTORY, False)

    bench.configure(wallet_factories=(FACTORY.lower(),))
    await bench.land(Pull(await bench.verify(payload, terms)))

    assert await bench.balance(wallet) == 4000
    assert await bench.count(bench.network.treasury) == 0


async def test_an_undeployed_wallet_is_valid_only_if_the_pull_would_follow(bench):
    bench.configure(wallet_factories=(FACTORY,))
    wallet, deployment = await smart_wallet(bench)

    for amount, call, code in (
        (5001, deployment, errors.BALANCE),
        (1000, b"\x01" + deployment[1:], errors.SIGNATURE),
        (1000, bytes(32) + b"\xfe", errors.DEPLOYMENT),
    ):
        terms = bench.terms(amount)
        payload = wrapped(await bench.payload(terms, **{"from": wallet}), call)
        assert await refusal_of(bench.verify(payload, terms)) == (code, False)
