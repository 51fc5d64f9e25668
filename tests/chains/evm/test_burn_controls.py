"""What the verifier reads of Circle's controls, against what a burn then does."""

import pytest
from msgspec.structs import replace

from tests.support.rpc_proxy import answering, error, result
from tollway.chains.evm import abi, errors
from tollway.chains.findings import Verdict
from tollway.chains.ports import BurnTerms, Refusal, TokenBarred, Unavailable
from tollway.devnet.evm.calls import call
from tollway.devnet.evm.genesis import BURN_LIMIT, TOKEN_MINTER
from tollway.messages.calls import Transfer
from tollway.operations.burns import check_burns


@pytest.fixture(autouse=True)
async def undone_afterwards(bench):
    await bench.land(bench.burn())
    snapshot = await bench.anvil.call("evm_snapshot")
    yield
    assert await bench.anvil.call("evm_revert", [snapshot])
    await bench.set_chain_clock()


def limit_of(network, amount):
    return call(TOKEN_MINTER, "setMaxBurnAmountPerMessage(address,uint256)", network.usdc, amount)


def answering_min_fee(reply):
    async def rule(call, forward):
        is_min_fee = call["method"] == "eth_call" and call["params"][0]["data"] == (
            "0x" + abi.selector("minFee()").hex()
        )
        return reply if is_min_fee else await forward(call)

    return rule


BARS = {
    "transmitter paused": (lambda n: call(n.message_transmitter, "pause()"), errors.PAUSED),
    "minter paused": (lambda n: call(TOKEN_MINTER, "pause()"), errors.PAUSED),
    "USDC paused": (lambda n: call(n.usdc, "pause()"), errors.PAUSED),
    "denylist": (
        lambda n: call(n.token_messenger, "denylist(address)", n.treasury),
        errors.BLACKLISTED,
    ),
    "blacklist": (lambda n: call(n.usdc, "blacklist(address)", n.treasury), errors.BLACKLISTED),
    "limit 0": (lambda n: limit_of(n, 0), errors.CCTP_REFUSED),
}


@pytest.mark.parametrize(("control", "code"), BARS.values(), ids=BARS)
async def test_what_stops_a_burn_is_known_beforehand(bench, control, code):
    assert await bench.verifier.burn_terms() == BurnTerms(limit=BURN_LIMIT)

    await bench.as_stranger(control(bench.network))

    for question in (bench.verifier.burn_terms(), bench.sign(bench.burn())):
        with pytest.raises(Refusal) as caught:
            await question
        assert caught.value.code == code


async def test_usdcs_own_bar_is_named_before_cctps_since_it_stops_transfers_too(bench):
    for name in ("transmitter paused", "denylist", "blacklist"):
        await bench.as_stranger(BARS[name][0](bench.network))
    with pytest.raises(TokenBarred, match="blacklisted the treasury"):
        await bench.verifier.burn_terms()


async def test_the_limit_and_the_minimum_fee_are_read_in_few_calls(bench):
    await bench.verifier.burn_terms()
    await bench.as_stranger(limit_of(bench.network, 5000))
    await bench.as_stranger(call(bench.network.token_messenger, "setMinFee(uint256)", 1300))
    bench.proxy.methods.clear()

    assert await bench.verifier.burn_terms() == BurnTerms(limit=5000, min_fee_parts=1300)
    assert bench.proxy.methods.count("eth_call") == 1


async def test_only_a_revert_means_a_messenger_that_has_no_minimum_fee(bench):
    bench.proxy.rules.append(answering("eth_getCode", result("0x")))  # No Multicall3.
    for revert in (error("execution reverted"), result("0x")):
        with bench.proxy.using(answering_min_fee(revert)):
            assert await bench.verifier.burn_terms() == BurnTerms(limit=BURN_LIMIT)
    with bench.proxy.using(answering_min_fee(error("internal error"))), pytest.raises(Unavailable):
        await bench.verifier.burn_terms()


async def test_a_domain_whose_messenger_was_removed_is_not_burned_to(bench):
    assert await bench.verifier.burns_to(3)

    remove = call(bench.network.token_messenger, "removeRemoteTokenMessenger(uint32)", 3)
    await bench.as_stranger(remove)

    assert not await bench.verifier.burns_to(3)
    with pytest.raises(Refusal, match="No TokenMessenger for domain"):
        await bench.sign(bench.burn())


async def test_the_check_names_a_closed_route_and_a_minimum_fee(bench):
    network = bench.network

    async def finds(status, words, domain=3):
        networks = [network, replace(network, id="eip155:1", domain=domain)]
        finding = await check_burns(bench.verifier, network, networks)
        assert (finding.status, words in finding.detail) == (status, True), finding

    await finds(Verdict.OK, "10,000,000.00 USDC")
    await finds(Verdict.FAILED, "does not know domain 99", domain=99)
    await bench.as_stranger(call(network.token_messenger, "setMinFee(uint256)", 1300))
    await finds(Verdict.WARNING, "0.013%")
    await bench.as_stranger(call(network.message_transmitter, "pause()"))
    await finds(Verdict.FAILED, "CCTP is paused")


async def test_a_transfer_that_meets_the_blacklist_says_whose_account_it_is(bench):
    network, wallet = bench.network, "0x" + "12" * 20
    for account, name in ((wallet, wallet), (network.treasury, "the treasury")):
        await bench.as_stranger(call(network.usdc, "blacklist(address)", account))
        with pytest.raises(Refusal, match=rf"is blacklisted \(USDC has blacklisted {name}\)"):
            await bench.sign(Transfer(recipient=wallet, amount=1))
