"""Permit2 payments where the calldata misleads, the node is wrong or a key is away."""

from contextlib import suppress

import pytest
from msgspec.structs import replace

from tests.chains.evm.bench import FINAL_DEPTH, FUNDS, new_address
from tests.chains.evm.test_permit2 import AMOUNT, Sale, final_finding, together
from tests.support import evm_rules
from tests.support.rpc_proxy import answering, result
from tests.support.signers.keys import SECRET_OF
from tests.support.signers.memory import PlainKey
from tollway.chains.evm.calldata_search import BLOCKS_PER_CALL
from tollway.chains.evm.finder import ANCHOR_MARGIN_BLOCKS
from tollway.chains.families import adapter_of, family_of
from tollway.chains.ports import Keys, Refusal, Unavailable, Void
from tollway.devnet.evm import permit2
from tollway.messages.calls import Pull

PRUNED = evm_rules.pruned(states_kept=1)


@pytest.fixture
async def approved(bench):
    await permit2.approve(bench.anvil, bench.buyer_key, bench.network.usdc)
    return bench


async def token_that_sends(bench, transaction):
    """A contract that answers any call by making this one."""
    token, data = new_address(), transaction["data"][2:]
    size = f"61{len(data) // 2:04x}"
    call = f"5f5f{size}5f5f73{transaction['to'][2:]}5af1"
    code = f"{size}602b5f39{call}5f5260205ff3"
    await bench.anvil.call("anvil_setCode", [token, f"0x{code}{data}"])
    return token


async def test_the_transfer_of_an_eip3009_payment_proves_no_other(approved):
    bench, sale, terms = approved, Sale(approved), approved.terms(AMOUNT)
    authorization, pull = await bench.payload(terms), await sale.pull()
    token = await token_that_sends(bench, bench.submission(authorization))
    nonce = int(sale.payload["permit2Authorization"]["nonce"])
    decoy = permit2.sign_payment(
        bench.buyer_key, sale.required | {"asset": token}, nonce=nonce, deadline=2**40
    )

    tx_hash = await bench.as_stranger(together(permit2.settle_call(decoy), sale.call))

    assert await bench.balance(bench.buyer) == FUNDS - AMOUNT
    assert (await bench.chain.find(Pull(await bench.verify(authorization, terms)))).proof
    assert await sale.refusal() == "permit2_invalid_nonce"
    assert isinstance(await final_finding(bench, pull), Void)
    assert await bench.treasury.prove(tx_hash, pull) is None


@pytest.mark.parametrize(
    ("in_logs_too", "is_pruned"), [(False, False), (True, False), (False, True)]
)
async def test_a_pull_that_a_node_calls_reverted_is_not_void(approved, in_logs_too, is_pruned):
    bench, pull = approved, await Sale(approved).pull()
    [attempt] = await bench.send(pull)
    await bench.mine(FINAL_DEPTH + 1)
    bench.proxy.rules += [PRUNED] * is_pruned

    with bench.proxy.using(evm_rules.false_revert(attempt.signed.tx_hash, in_logs_too=in_logs_too)):
        with suppress(Unavailable):
            assert await bench.chain.find(pull) is None
        # What the state has shown still counts once the node has pruned it.
        with bench.proxy.using(PRUNED), suppress(Unavailable):
            assert await bench.chain.find(pull) is None

    assert (await bench.chain.find(pull)).proof.tx_hash == attempt.signed.tx_hash


async def test_a_nonce_that_went_to_another_payee_is_void(approved):
    bench, pull = approved, await Sale(approved, nonce=1).pull()
    await bench.as_stranger(Sale(bench, nonce=1, pay_to=new_address()).call)

    assert isinstance(await final_finding(bench, pull), Void)


async def test_a_pruned_node_shows_an_old_pull_at_once_or_else_by_its_blocks(approved):
    bench, sale = approved, Sale(approved, deadline=2**40)
    pull = await sale.pull()
    tx_hash = await bench.as_stranger(sale.call)
    await bench.as_stranger(Sale(bench).call)
    await bench.mine(BLOCKS_PER_CALL + 1)
    bench.proxy.rules += [PRUNED, evm_rules.log_range_cap(10)]

    found = await bench.chain.find(pull)
    assert found
    assert found.proof.tx_hash == tx_hash
    bench.restart()
    with bench.proxy.using(answering("eth_getLogs", result([]))):
        assert (await final_finding(bench, pull)).proof.tx_hash == tx_hash


async def test_a_pull_that_a_lagging_dry_run_did_not_see_is_not_void(approved):
    bench, sale = approved, Sale(approved)
    payment = (await sale.pull()).payment
    tx_hash = await bench.as_stranger(sale.call)
    # Eight seconds on Arbitrum.
    await bench.mine(ANCHOR_MARGIN_BLOCKS + 1)
    pull = Pull(replace(payment, anchor=await bench.height()))
    bench.proxy.rules.append(PRUNED)

    found = await final_finding(bench, pull)

    assert not isinstance(found, Void)
    assert found.proof.tx_hash == tx_hash


async def test_a_permit_is_refused_whose_rival_landed_after_its_dry_run(bench):
    first, second = [await Sale(bench, permit_nonce=0).pull() for _ in range(2)]
    await bench.land(first)
    third = await Sale(bench, permit_nonce=1).pull()

    with pytest.raises(Refusal, match="permit2_allowance_in_use"):
        await bench.verifier.check_allowance(second.payment, [first.payment])
    over = await bench.verifier.check_allowance(third.payment, [first.payment])
    assert over == {first.payment.identity}


async def test_an_upto_key_whose_signer_fails_holds_up_no_other_pull(approved):
    bench, network = approved, approved.network
    keys = [PlainKey(family_of(network.id).curve, SECRET_OF["eip155"](k)) for k in bench.keys.gas]
    sound, named = gas = tuple(adapter_of(network).signer(network, key) for key in keys)
    bench.keys = Keys(gas=gas)
    bench.restart()
    pulls = [await Sale(bench, "upto", sender=named.address).pull(1), await bench.pull(1)]

    async def signers():
        drafts = [await bench.chain.prepare("pull", pull) for pull in pulls]
        return [each and each.signer for each in await bench.chain.sign(drafts, bench.lanes())]

    async def away(_):
        raise Unavailable("away")

    keys[1].sign = away
    with pytest.raises(Unavailable):
        await named.probe()
    assert await signers() == [None, sound.address]
    del keys[1].sign
    await named.probe()
    assert await signers() == [named.address, sound.address]
