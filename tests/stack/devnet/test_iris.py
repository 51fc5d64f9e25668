import asyncio

import pytest

from tollway.chains.cctp import FAST, STANDARD, Message
from tollway.devnet.chains import ARBITRUM, BASE
from tollway.devnet.errors import DevnetError
from tollway.devnet.evm.calls import OWNER, call, transact
from tollway.devnet.evm.genesis import FINAL_DEPTH
from tollway.devnet.stack import Options, Stack

LONG = 3600
AMOUNT = 10**6
ANVIL_FINALITY_BLOCKS = 64
BURN = "depositForBurn(uint256,uint32,bytes32,address,bytes32,uint256,uint32)"


@pytest.fixture(scope="module")
async def running(tmp_path_factory):
    options = Options(tmp_path_factory.mktemp("iris"), networks=(BASE, ARBITRUM), services=())
    async with Stack(options) as stack:
        source = stack.chains[BASE]
        usdc, messenger = source.network.usdc, source.network.token_messenger
        await transact(
            source.rpc,
            call(usdc, "mint(address,uint256)", OWNER, 10**12),
            call(usdc, "approve(address,uint256)", messenger, 10**12),
        )
        yield stack


@pytest.fixture
async def stack(running):
    await running.steer_iris(
        delaySeconds=0,
        outageStatus=None,
        requestsPerSecond=10_000,
        penaltySeconds=0,
        expiryBlocks=10_000,
        attesterGeneration=0,
    )
    return running


async def burn(stack, *, wallet=OWNER, max_fee=0, finality=STANDARD, times=1):
    network = stack.chains[BASE].network
    recipient = bytes.fromhex(wallet[2:]).rjust(32, b"\0")
    values = (AMOUNT, 3, recipient, network.usdc, bytes(32), max_fee, finality)
    burns = [call(network.token_messenger, BURN, *values)] * times
    receipts = await transact(stack.chains[BASE].rpc, *burns)
    await stack.chains[BASE].rpc.call("anvil_mine", [hex(FINAL_DEPTH - 1)])
    return [receipt["transactionHash"] for receipt in receipts]


async def ask(stack, path, method="GET"):
    async with stack.http.request(method, f"{stack.iris}{path}") as response:
        is_json = response.content_type == "application/json"
        return response.status, await response.json() if is_json else None


async def told(stack, tx_hash):
    _, reply = await ask(stack, f"/v2/messages/6?transactionHash={tx_hash}")
    [entry] = reply["messages"]
    return entry


def decoded(entry):
    return Message.decode(bytes.fromhex(entry["message"][2:]))


async def mint(stack, *entries):
    chain = stack.chains[ARBITRUM]
    pairs = ([bytes.fromhex(e[key][2:]) for key in ("message", "attestation")] for e in entries)
    transmitter = chain.network.message_transmitter
    await transact(
        chain.rpc, *(call(transmitter, "receiveMessage(bytes,bytes)", *p) for p in pairs)
    )


async def test_a_burn_is_unknown_then_pending_then_mintable(stack):
    wallet = await stack.chains[ARBITRUM].new_wallet()
    not_found = (404, {"error": "Message not found for provided parameters"})
    assert await ask(stack, f"/v2/messages/6?transactionHash=0x{'ab' * 32}") == not_found
    assert await ask(stack, "/v2/messages/6?transactionHash=nonsense") == not_found

    await stack.steer_iris(delaySeconds=LONG)
    [tx_hash] = await burn(stack, wallet=wallet)
    pending = await told(stack, tx_hash)
    assert pending == {
        "attestation": "PENDING",
        "message": None,
        "eventNonce": pending["eventNonce"],
        "cctpVersion": 2,
        "status": "pending_confirmations",
        "decodedMessage": None,
        "delayReason": None,
    }
    assert await ask(stack, f"/v2/messages/3?transactionHash={tx_hash}") == not_found

    await stack.steer_iris(delaySeconds=0)
    complete = await told(stack, tx_hash)
    assert complete["status"] == "complete"
    assert complete["decodedMessage"]["nonce"] == pending["eventNonce"]
    assert complete["decodedMessage"]["decodedMessageBody"]["mintRecipient"] == wallet.lower()
    _, by_nonce = await ask(stack, f"/v2/messages/6?nonce={pending['eventNonce']}")
    assert by_nonce == {"messages": [complete], "sourceTxHash": tx_hash}
    await mint(stack, complete)
    assert await stack.chains[ARBITRUM].balance(wallet) == AMOUNT


async def test_two_hundred_equal_burns_each_mint(stack):
    wallet = await stack.chains[ARBITRUM].new_wallet()
    hashes = await burn(stack, wallet=wallet, times=200)

    await mint(stack, *await asyncio.gather(*(told(stack, tx_hash) for tx_hash in hashes)))

    assert await stack.chains[ARBITRUM].balance(wallet) == 200 * AMOUNT


async def test_a_fast_attestation_costs_its_fee_expires_and_is_signed_again(stack):
    wallet = await stack.chains[ARBITRUM].new_wallet()
    await stack.steer_iris(expiryBlocks=0)
    [tx_hash] = await burn(stack, wallet=wallet, max_fee=150, finality=FAST)
    fast = await told(stack, tx_hash)
    assert (decoded(fast).finality_threshold_executed, decoded(fast).fee_executed) == (FAST, 130)
    with pytest.raises(DevnetError, match="failed"):
        await mint(stack, fast)

    reattest = f"/v2/reattest/{fast['eventNonce']}"
    await stack.steer_iris(delaySeconds=LONG)
    assert (await ask(stack, reattest, "POST"))[0] == 200
    assert await told(stack, tx_hash) == fast
    await stack.steer_iris(delaySeconds=0)
    await mint(stack, await told(stack, tx_hash))

    assert await stack.chains[ARBITRUM].balance(wallet) == AMOUNT - 130
    status, refusal = await ask(stack, reattest, "POST")
    assert (status, refusal["error"]) == (400, "Message is already finalized.")
    assert (await ask(stack, f"/v2/reattest/0x{'00' * 32}", "POST"))[0] == 404


async def test_a_fast_burn_that_offers_too_little_goes_standard(stack):
    [tx_hash] = await burn(stack, max_fee=129, finality=FAST)

    entry = await told(stack, tx_hash)

    message = decoded(entry)
    assert entry["delayReason"] == "insufficient_fee"
    assert message.finality_threshold_executed == STANDARD
    assert (message.fee_executed, message.expiration_block) == (0, 0)


async def test_only_a_fast_burn_is_attested_before_it_is_final(stack):
    stack.reconfigure({"networks": {BASE: {"finalDepth": "finalized"}}})
    try:
        kinds = ({"max_fee": 150, "finality": FAST}, {"max_fee": 129, "finality": FAST}, {})
        hashes = [(await burn(stack, **kind))[0] for kind in kinds]
        statuses = [(await told(stack, tx_hash))["status"] for tx_hash in hashes]
        assert statuses == ["complete", "pending_confirmations", "pending_confirmations"]

        await stack.chains[BASE].rpc.call("anvil_mine", [hex(ANVIL_FINALITY_BLOCKS)])
        assert {(await told(stack, tx_hash))["status"] for tx_hash in hashes} == {"complete"}
    finally:
        stack.reconfigure({"networks": {BASE: {"finalDepth": FINAL_DEPTH}}})


async def test_an_attestation_by_other_signers_is_signed_again_when_asked(stack):
    wallet = await stack.chains[ARBITRUM].new_wallet()
    await stack.steer_iris(attesterGeneration=1)
    [tx_hash] = await burn(stack, wallet=wallet)
    stale = await told(stack, tx_hash)
    await stack.steer_iris(attesterGeneration=0)
    with pytest.raises(DevnetError, match="failed"):
        await mint(stack, await told(stack, tx_hash))

    await ask(stack, f"/v2/reattest/{stale['eventNonce']}", "POST")
    await mint(stack, await told(stack, tx_hash))

    assert await stack.chains[ARBITRUM].balance(wallet) == AMOUNT


async def test_a_restart_changes_no_answer(stack):
    [tx_hash] = await burn(stack, max_fee=150, finality=FAST)
    before = await told(stack, tx_hash)

    await stack.kill("iris")
    await stack.start("iris")

    assert await told(stack, tx_hash) == before


async def test_fees_are_quoted_between_its_own_domains(stack):
    assert await ask(stack, "/v2/burn/USDC/fees/6/3") == (
        200,
        [
            {"finalityThreshold": 1000, "minimumFee": 1.3},
            {"finalityThreshold": 2000, "minimumFee": 0},
        ],
    )
    refusal = (400, {"error": "Invalid source/destination domain id"})
    assert await ask(stack, "/v2/burn/USDC/fees/6/99") == refusal


async def test_an_outage_and_a_penalty_refuse_every_request(stack):
    await stack.steer_iris(outageStatus=503)
    assert (await ask(stack, "/v2/burn/USDC/fees/6/3"))[0] == 503

    await stack.steer_iris(outageStatus=None, requestsPerSecond=1, penaltySeconds=LONG)
    await asyncio.gather(*(ask(stack, "/v2/fastBurn/USDC/allowance") for _ in range(10)))
    counts = await stack.steer_iris(requestsPerSecond=10_000)

    assert counts["refused"] > 0
    assert (await ask(stack, "/v2/burn/USDC/fees/6/3"))[0] == 429


async def test_a_misspelt_control_is_named(stack):
    with pytest.raises(DevnetError, match="delaySecs"):
        await stack.steer_iris(delaySecs=1)
