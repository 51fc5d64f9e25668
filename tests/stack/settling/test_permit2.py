"""Permit2 and `upto` through the whole mesh, judged by what the chains hold."""

import asyncio
from copy import deepcopy
from dataclasses import replace

from tests.stack.holds.words import hold, release
from tests.stack.safeguards.acts import new_buyer
from tests.support.permit2 import charged, other_forms, sign
from tests.support.world import ARBITRUM, BASE, SOLANA, STELLAR, until
from tollway.devnet.evm import calls, permit2

FUNDS = 10_000_000
MOST = 500_000


async def buyer(world, *, approves=True):
    key, chain = await new_buyer(world, BASE, FUNDS), world.chains[BASE]
    if approves:
        await permit2.approve(chain.rpc, key, chain.network.usdc)
    return key


async def spent(payment):
    return FUNDS - await payment.world.chains[BASE].balance(payment.payer)


async def why_invalid(payment):
    return (await payment.verify()).get("invalidReason")


async def why_unsettled(payment):
    return (await payment.answer()).get("errorReason")


async def test_the_kinds_are_listed_where_they_are_on_offer(shared):
    _, supported = await shared.request("GET", f"{shared.stack.gateway}/supported")

    upto = {
        (k["x402Version"], k["network"]): k["extra"]
        for k in supported["kinds"]
        if k["scheme"] == "upto"
    }
    assert upto == {
        (2, id): {"facilitatorAddress": shared.chains[id].network.gas_addresses[0]}
        for id in (BASE, ARBITRUM)
    }
    assert "eip2612GasSponsoring" in supported["extensions"]


async def test_the_seller_gets_the_quote_for_the_charge_on_any_chain(shared):
    async def sale(network, scheme, sponsored):
        seller, key = await shared.seller(network), await buyer(shared, approves=not sponsored)
        signed = await sign(seller, key, MOST, scheme=scheme, sponsored=sponsored)
        assert await why_invalid(signed) is None
        payment = await charged(signed, 123_456 if scheme == "upto" else MOST).succeeds()
        status = await payment.reaches("settled")

        assert status["scheme"] == ("upto" if scheme == "upto" else "permit2")
        assert payment.replies[-1].get("amount") == ("123456" if scheme == "upto" else None)
        assert await spent(payment) == payment.amount
        assert await seller.balance() == await payment.quote() > 0
        assert await why_invalid(signed) == "duplicate_settlement"

    await asyncio.gather(
        sale(BASE, "exact", False),
        sale(ARBITRUM, "exact", True),
        sale(SOLANA, "upto", False),
        sale(STELLAR, "upto", True),
    )


async def test_one_nonce_is_one_settlement_whatever_its_signature_proxy_or_charge(shared):
    seller, key = await shared.seller(BASE), await buyer(shared)
    signed = await sign(seller, key, MOST, nonce=7)
    first = await charged(signed, 100_000).succeeds()

    for form in other_forms(signed.body["paymentPayload"]["payload"]["signature"]):
        repeat = replace(first, body=deepcopy(first.body), id=None)
        repeat.body["paymentPayload"]["payload"]["signature"] = form
        assert (await why_unsettled(repeat), repeat.id) == ("duplicate_settlement", first.id)
    by_other_proxy = await sign(seller, key, MOST, scheme="exact", nonce=7)
    for other in (charged(signed, 100_001), charged(signed, 0), by_other_proxy):
        assert await why_unsettled(other) == "payment_conflict"
    over = await why_unsettled(charged(signed, MOST + 1))
    assert over == "invalid_upto_evm_payload_settlement_exceeds_amount"
    assert await spent(first) == 100_000


async def test_a_charge_of_zero_is_final_even_in_a_race(shared):
    seller, key = await shared.seller(BASE), await buyer(shared)
    signed = await sign(seller, key, MOST)

    assert await charged(signed, 0).settle() == {
        "success": True,
        "transaction": "",
        "network": BASE,
        "payer": signed.payer,
        "amount": "0",
    }
    assert await why_unsettled(charged(signed, 0)) == "duplicate_settlement"
    assert await why_unsettled(charged(signed, 100_000)) == "payment_conflict"
    assert await why_invalid(signed) == "duplicate_settlement"
    assert await spent(signed) == 0

    async def race(delay):
        signed = await sign(seller, key, MOST)

        async def zero():
            await asyncio.sleep(delay)
            return await charged(signed, 0).answer()

        replies = await asyncio.gather(zero(), zero(), charged(signed, 100_000).answer())
        [won] = [reply for reply in replies if reply["success"]]
        return int(won["amount"])

    charges = await asyncio.gather(*(race(n * 0.03) for n in range(8)))
    assert await spent(signed) == sum(charges)


async def test_no_one_ends_a_payment_with_a_zero_that_its_payer_did_not_sign(shared):
    seller, key = await shared.seller(BASE), await buyer(shared)
    signed = await sign(seller, key, MOST)
    forged = replace(signed, body=deepcopy(signed.body))
    forged.body["paymentPayload"]["payload"]["permit2Authorization"]["deadline"] = str(2**40)

    assert await why_unsettled(charged(forged, 0)) == "invalid_permit2_signature"
    await charged(signed, 100_000).succeeds()


async def test_a_charge_below_the_fees_is_pulled_and_paid_with_the_next_batch(shared):
    seller, key = await shared.seller(BASE), await buyer(shared)
    quote = await shared.quote(BASE, BASE, 1)
    small, payout_fee = int(quote["minimumAmount"]) - 1, int(quote["payoutFee"])
    assert await why_invalid(await sign(seller, key, small)) == "amount_below_fees"

    await hold(shared, f"/merchants/{seller.id}")
    _, cut = await seller.api("GET", f"/bridge/fees?from={BASE}&scheme=upto&amount={small}")
    net = small - int(cut["reducedFee"])
    charges = [1] + [small] * (2 * payout_fee // net + 1)

    payments = [await charged(await sign(seller, key, MOST), n).succeeds() for n in charges]
    await asyncio.gather(*(payment.accrues() for payment in payments))
    await release(shared, f"/merchants/{seller.id}")
    await asyncio.gather(*(payment.reaches("settled") for payment in payments))

    assert 2 * net >= small
    assert await spent(payments[0]) == sum(charges)
    assert await seller.balance() == 1 + net * (len(charges) - 1) - payout_fee


async def test_of_two_permits_in_flight_only_the_one_that_can_settle_verifies(shared):
    seller, key = await shared.seller(BASE), await buyer(shared, approves=False)
    rivals = [await sign(seller, key, MOST, sponsored=True) for _ in range(6)]

    reasons = await asyncio.gather(*map(why_invalid, rivals))

    assert sorted(reasons, key=bool) == [None] + ["permit2_allowance_in_use"] * 5
    winner = rivals[reasons.index(None)]
    loser = rivals[reasons.index("permit2_allowance_in_use")]
    assert await why_unsettled(loser) == "permit2_allowance_in_use"
    await charged(winner, 100_000).succeeds()

    # What is left of that allowance serves a smaller payment, and a new permit would replace it.
    unsponsored = await sign(seller, key, 400_000)
    assert await why_invalid(unsponsored) is None
    sponsored = await sign(seller, key, MOST, sponsored=True)
    assert await why_invalid(sponsored) == "permit2_allowance_in_use"
    await charged(unsponsored, 0).succeeds()

    # One after the other they all pass, also after a zero, which leaves its permit unused.
    for charge in (0, MOST, 50_000):
        payment = await sign(seller, key, MOST, sponsored=True)
        assert await why_invalid(payment) is None
        await charged(payment, charge).succeeds()
    assert await spent(winner) == 100_000 + MOST + 50_000


async def test_a_pull_that_a_stranger_made_first_is_paid_out(shared):
    seller, key = await shared.seller(BASE), await buyer(shared)
    payment = await sign(seller, key, MOST, scheme="exact")
    call = permit2.settle_call(payment.body["paymentPayload"]["payload"])
    receipt = await calls.send_as_stranger(shared.chains[BASE].rpc, call)

    await (await payment.succeeds()).reaches("settled")

    assert payment.replies[-1]["transaction"] == receipt["transactionHash"]
    assert (await spent(payment), await seller.balance()) == (MOST, await payment.quote())


async def test_the_audit_proves_a_direct_payment(shared):
    seller, key = await shared.seller(BASE), await buyer(shared)
    payment = charged(await sign(seller, key, MOST, pay_to=seller.wallet), 5)

    await (await payment.succeeds()).reaches("settled")

    async def is_audited():
        _, report = await shared.cli("audit", "--json")
        assert payment.id not in str(report)
        query = "SELECT FROM proofs WHERE effect_key = $1 AND audited"
        return await shared.sql(query, f"{payment.id}:pull")

    await until(is_audited, "the audit to pass it")
    assert await seller.balance() == 5


async def test_mpp_takes_no_permit2(shared):
    seller = await shared.seller(BASE)
    payment = await sign(seller, await new_buyer(shared, BASE, FUNDS), MOST, scheme="exact")

    _, reply = await seller.api("POST", "/mpp/verify", payment.body)

    assert reply["invalidReason"] == "unsupported_payload_type"


async def test_a_smart_wallets_repeat_is_known_under_any_signature_that_it_takes(shared):
    seller, key, chain = await shared.seller(BASE), await buyer(shared), shared.chains[BASE]
    payment = await sign(seller, key, MOST)
    # It returns ERC-1271's yes for a signature of two bytes, and zero for any other.
    code = "0x604435600214631626ba7e0260e01b60005260206000f3"
    await chain.rpc.call("anvil_setCode", [payment.payer, code])

    async def outcome(signature):
        payment.body["paymentPayload"]["payload"]["signature"] = signature
        return await why_unsettled(charged(payment, 100_000))

    outcomes = [await outcome(each) for each in ("0x01", "0x0101", "0x0202", "0x03")]

    assert outcomes == [
        "invalid_permit2_signature",
        None,
        "duplicate_settlement",
        "invalid_payload",
    ]
    assert await spent(payment) == 100_000
