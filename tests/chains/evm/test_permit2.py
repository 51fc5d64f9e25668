"""Permit2 payments on a chain: their dry runs, their sender, and the proof of their pulls."""

import pytest
from msgspec.structs import replace

from tests.chains.evm.bench import FINAL_DEPTH, FUNDS, new_address
from tests.chains.evm.test_verifier import deploy, smart_wallet
from tests.support.permit2 import other_forms
from tests.support.rpc_proxy import error, result
from tollway.chains.evm import contracts
from tollway.chains.evm.schemes.registry import scheme_of
from tollway.chains.families import adapter_of
from tollway.chains.ports import Depth, Refusal, Unavailable, Void
from tollway.devnet.evm import calls, permit2
from tollway.devnet.evm.scheme_contracts import MULTICALL3
from tollway.messages.calls import Pull

AMOUNT = 1000


@pytest.fixture
async def approved(bench):
    await permit2.approve(bench.anvil, bench.buyer_key, bench.network.usdc)
    return bench


class Sale:
    def __init__(self, bench, scheme="exact", *, sender=None, permit_nonce=None, **options):
        terms = bench.terms(AMOUNT, options.pop("pay_to", None))
        sender = sender or bench.network.gas_addresses[1]
        self.required = {
            "scheme": scheme,
            "network": bench.network.id,
            "asset": terms.asset,
            "amount": str(AMOUNT),
            "payTo": terms.pay_to,
            "extra": terms.extra | {"facilitatorAddress": sender},
        }
        key, deadline, extensions = bench.buyer_key, bench.now() + 300, {}
        if permit_nonce is not None:
            extensions = permit2.sign_sponsoring(
                key, self.required, nonce=permit_nonce, deadline=deadline
            )
        self.bench, self.terms = bench, replace(terms, scheme=scheme, extensions=extensions)
        self.payload = permit2.sign_payment(key, self.required, **{"deadline": deadline} | options)

    async def pull(self, charge=None):
        terms = replace(self.terms, amount=charge, is_charge=True) if charge else self.terms
        return Pull(await self.bench.verify(self.payload, terms))

    async def refusal(self):
        with pytest.raises(Refusal) as refused:
            await self.pull()
        return refused.value.code

    @property
    def call(self):
        return permit2.settle_call(self.payload, extensions=self.terms.extensions)


def together(*transactions):
    members = [(each["to"], True, bytes.fromhex(each["data"][2:])) for each in transactions]
    return calls.call(MULTICALL3, "aggregate3((address,bool,bytes)[])", members)


async def final_finding(bench, pull):
    await bench.mine(FINAL_DEPTH)
    return await bench.until(lambda: bench.chain.find(pull))


def without_old_state(bench):
    async def rule(call, forward):
        if call["method"] == "eth_call" and call["params"][1] != "latest":
            head = await bench.anvil.call("eth_getBlockByNumber", ["latest", False])
            if call["params"][1] not in (head["number"], {"blockHash": head["hash"]}):
                return error("missing trie node")
        return await forward(call)

    bench.proxy.rules.append(rule)


@pytest.mark.parametrize("scheme", ["exact", "upto"])
async def test_a_pull_lands_within_its_usual_gas_and_its_price(bench, scheme):
    async def land(sale, is_sponsored):
        pull = await sale.pull(400 if scheme == "upto" else None)
        proof = await bench.land(pull)
        receipt = await bench.anvil.call("eth_getTransactionReceipt", [proof.tx_hash])
        percent = bench.network.pull_cost_percent("upto", is_sponsored)
        assert scheme_of(pull.payment).plain
        assert int(receipt["gasUsed"], 16) <= 86_000 * percent // 100
        assert await bench.treasury.prove(proof.tx_hash, pull) == proof
        return proof.amount

    pulled = await land(Sale(bench, scheme, permit_nonce=0), True)
    await permit2.approve(bench.anvil, bench.buyer_key, bench.network.usdc, 10 * AMOUNT)
    pulled += await land(Sale(bench, scheme), False)

    assert FUNDS - await bench.balance(bench.buyer) == pulled == (800 if scheme == "upto" else 2000)


async def test_every_form_of_signature_that_permit2_takes_is_pulled(approved):
    bench, sales = approved, [Sale(approved) for _ in range(3)]
    for sale, form in zip(sales, (0, 1), strict=False):
        sale.payload["signature"] = other_forms(sale.payload["signature"])[form]
    wallet, deployment = await smart_wallet(bench)
    await deploy(bench, deployment)
    await bench.anvil.call("anvil_setBalance", [wallet, hex(10**18)])
    await bench.anvil.call("anvil_impersonateAccount", [wallet])
    approval = bench.token("approve(address,uint256)", contracts.PERMIT2, AMOUNT)
    await calls.transact(bench.anvil, approval, sender=wallet)
    sales[2].payload["permit2Authorization"]["from"] = wallet

    offers = [bench.verifier.parse(sale.payload, sale.terms) for sale in sales]
    for sale in sales:
        await bench.land(await sale.pull())

    assert [offer.signature_checked for offer in offers] == [True, True, False]
    assert (await bench.balance(bench.buyer), await bench.balance(wallet)) == (FUNDS - 2000, 4000)


async def test_each_refusal_names_its_cause(bench):
    assert await Sale(bench).refusal() == "permit2_allowance_required"
    assert await Sale(bench, permit_nonce=1).refusal() == "permit2_allowance_required"
    await permit2.approve(bench.anvil, bench.buyer_key, bench.network.usdc)
    assert await Sale(bench, deadline=bench.now()).refusal() == "permit2_deadline_expired"
    assert await Sale(bench, valid_after=bench.now() + 99).refusal() == "permit2_not_yet_valid"
    assert await Sale(bench, "upto", sender=new_address()).refusal() == "upto_facilitator_mismatch"
    forged = Sale(bench)
    forged.payload["permit2Authorization"]["nonce"] = "1"
    assert await forged.refusal() == "invalid_permit2_signature"
    await permit2.invalidate_nonce(bench.anvil, bench.buyer_key, 2)
    assert await Sale(bench, nonce=2).refusal() == "permit2_invalid_nonce"
    await bench.deposit(FUNDS - AMOUNT + 1)
    assert await Sale(bench).refusal() == "permit2_insufficient_balance"
    await bench.as_owner("blacklist(address)", bench.buyer)
    assert await Sale(bench).refusal() == "account_blacklisted"


async def test_a_custom_error_is_understood_where_only_the_data_names_it(approved):
    async def as_geth(call, forward):
        reply = await forward(call)
        return (
            {"error": reply["error"] | {"message": "execution reverted"}}
            if "error" in reply
            else reply
        )

    await permit2.invalidate_nonce(approved.anvil, approved.buyer_key, 2)
    approved.proxy.rules.append(as_geth)

    assert await Sale(approved, nonce=2).refusal() == "permit2_invalid_nonce"


async def test_only_the_named_key_sends_upto_even_once_it_is_retired(approved):
    bench, named = approved, approved.network.gas_addresses[1]
    pulls = [await Sale(bench, "upto").pull(n) for n in (1, 2, 3)]
    bench.retired.add(named)

    attempts = await bench.send(*pulls)

    assert [attempt.signed.signer for attempt in attempts] == [named] * 3
    assert [(await bench.final(attempt)).proof.amount for attempt in attempts] == [1, 2, 3]
    late = await Sale(bench, "upto").pull(4)
    bench.use_one_gas_key()
    with pytest.raises(Refusal, match=f"key_missing: only {named}"):
        await bench.sign(late)


@pytest.mark.parametrize("is_pruned", [False, True])
async def test_equal_payments_each_find_their_own_transfer(approved, is_pruned):
    bench, sales = approved, [Sale(approved) for _ in range(5)]
    pulls = [await sale.pull() for sale in sales]
    alone = await bench.as_stranger(sales[0].call)
    batch = await bench.as_stranger(together(sales[2].call, sales[1].call))
    nested = await bench.as_stranger(together(together(sales[3].call)))
    if is_pruned:
        without_old_state(bench)

    proofs = [(await final_finding(bench, pull)).proof for pull in pulls[:4]]

    events = [f"{alone}:0", f"{batch}:1", f"{batch}:0", f"{nested}:0"]
    assert [proof.event_id for proof in proofs] == events
    assert await bench.chain.find(pulls[4]) is None
    for tx_hash, proven in ((alone, {0}), (batch, {1, 2})):
        assert {n for n, p in enumerate(pulls) if await bench.treasury.prove(tx_hash, p)} == proven


async def test_a_payment_that_is_only_mentioned_takes_no_transfer(approved):
    bench, (paid, also_paid, dead) = approved, [Sale(approved) for _ in range(3)]
    pull, paid_pull = await dead.pull(), await paid.pull()
    await permit2.invalidate_nonce(
        bench.anvil, bench.buyer_key, int(dead.payload["permit2Authorization"]["nonce"])
    )
    trailing = await bench.as_stranger(
        paid.call | {"data": paid.call["data"] + dead.call["data"][2:]}
    )
    failed_member = await bench.as_stranger(together(dead.call, also_paid.call))

    assert isinstance(await final_finding(bench, pull), Void)
    assert [await bench.treasury.prove(h, pull) for h in (trailing, failed_member)] == [None, None]
    assert await bench.treasury.prove(trailing, paid_pull)


@pytest.mark.parametrize("is_pruned", [False, True])
async def test_an_invalidated_nonce_is_void_once_that_is_final_unless_it_was_pulled(
    approved, is_pruned
):
    bench, pulled = approved, Sale(approved, nonce=2)
    pull, pulled_pull = await Sale(bench, nonce=1).pull(), await pulled.pull()
    await bench.as_stranger(pulled.call)
    for nonce in (2, 1):
        await permit2.invalidate_nonce(bench.anvil, bench.buyer_key, nonce)
    if is_pruned:
        without_old_state(bench)

    assert [await bench.chain.find(pull) for _ in range(3)] == [None] * 3
    assert isinstance(await final_finding(bench, pull), Void)
    assert (await final_finding(bench, pulled_pull)).depth is Depth.FINAL
    with pytest.raises(Refusal, match="permit2_invalid_nonce"):
        await bench.sign(Pull(replace(pull.payment, checked_at=None)))


async def test_a_missing_receipt_or_a_reorganisation_makes_no_payment_void(approved):
    bench, sale = approved, Sale(approved, nonce=1)
    pull = await sale.pull()
    await permit2.invalidate_nonce(bench.anvil, bench.buyer_key, 1)
    assert await bench.chain.find(pull) is None
    await bench.reorganise(1)
    tx_hash = await bench.as_stranger(sale.call)
    await bench.mine(FINAL_DEPTH)

    async def mislays(call, forward):
        return (
            result(None) if call["method"] == "eth_getTransactionReceipt" else await forward(call)
        )

    with bench.proxy.using(mislays), pytest.raises(Unavailable):
        await bench.chain.find(pull)
    assert (await bench.chain.find(pull)).proof.tx_hash == tx_hash


async def test_a_strangers_pull_passes_only_into_the_treasury(approved):
    ours, direct = Sale(approved), Sale(approved, pay_to=new_address())
    for sale in (ours, direct):
        await approved.as_stranger(sale.call)

    assert (await ours.pull()).payment.anchor == await approved.height() - 1
    assert await direct.refusal() == "permit2_invalid_nonce"


async def test_a_permit_is_dropped_where_it_would_cut_an_ample_allowance(approved):
    bench, sale = approved, Sale(approved, permit_nonce=0)

    offer = await bench.verifier.simplify(bench.verifier.parse(sale.payload, sale.terms))
    await bench.land(Pull(await bench.verifier.check(offer, sale.terms)))

    assert not offer.shares_allowance
    assert await permit2.permit_nonce(bench.anvil, bench.network.usdc, bench.buyer) == 0


async def test_contracts_without_code_are_named(bench):
    async def lacks_proxy(call, forward):
        is_proxy = call["method"] == "eth_getCode" and call["params"][0] == contracts.UPTO_PROXY
        return result("0x") if is_proxy else await forward(call)

    schemes = ("exact", "permit2", "upto", "batch-settlement")
    bench.configure(schemes=schemes, authorizer_keys="env:UNUSED")
    bench.proxy.rules.append(lacks_proxy)

    lacking = await bench.verifier.lacking_code()
    findings = await adapter_of(bench.network).checks(bench.network, {"node": bench.rpc})

    assert {kind: missing for kind, missing in lacking.items() if missing} == {
        "upto": [contracts.UPTO_PROXY]
    }
    [said] = [str(finding) for finding in findings if "node schemes" in str(finding)]
    assert f"upto is not offered, since there is no code at {contracts.UPTO_PROXY}" in said
