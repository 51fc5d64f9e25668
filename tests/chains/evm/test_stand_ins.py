"""The local EVM chain against what Circle's own contracts did with the same calls."""

import pytest
from coincurve import PrivateKey
from eth_account import Account
from eth_account.messages import encode_typed_data
from eth_hash.auto import keccak
from msgspec.structs import replace

from tests.support.paths import read_vectors
from tollway.chains.cctp import Message
from tollway.chains.rpc import RpcError
from tollway.devnet import attester
from tollway.devnet.chains import ARBITRUM, BASE, local_chain
from tollway.devnet.evm.calls import OWNER, call, transact

VECTORS = read_vectors("cctp-evm")
SETUP, KEYS = VECTORS["setup"], VECTORS["throwawayKeys"]
MESSENGER, TRANSMITTER = SETUP["tokenMessenger"], SETUP["messageTransmitter"]
TOKEN_MINTER = SETUP["tokenMinter"]
SOURCE_USDC, DESTINATION_USDC = SETUP["source"]["usdc"], SETUP["destination"]["usdc"]
TREASURY, MINTER, SELLER = (KEYS[name]["address"] for name in ("treasury", "minter", "seller"))
FIRST, SECOND = (entry["key"] for entry in KEYS["attestersAscending"])
CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141
FUNDS = 10**7
# Blocks come only when a test asks for one.
NEVER = 86400


def raw(text):
    return bytes.fromhex(text[2:])


def word(address):
    return raw(address).rjust(32, b"\0")


def replay(vector):
    return {"to": vector["to"], "data": vector["calldata"]}


def logs(of):
    return [(log["address"].lower(), log["topics"], log["data"]) for log in of["logs"]]


@pytest.fixture(scope="module")
async def chains(tmp_path_factory):
    async with (
        local_chain(BASE, tmp_path_factory.mktemp("base"), block_seconds=NEVER) as source,
        local_chain(ARBITRUM, tmp_path_factory.mktemp("arbitrum"), block_seconds=NEVER) as target,
    ):
        for chain in (source, target):
            for account in (TREASURY, MINTER, KEYS["puller"]["address"]):
                await chain.rpc.call("anvil_impersonateAccount", [account])
                await chain.rpc.call("anvil_setBalance", [account, hex(10**18)])
        await transact(source.rpc, call(SOURCE_USDC, "mint(address,uint256)", TREASURY, FUNDS))
        await transact(source.rpc, replay(VECTORS["approve"]), sender=TREASURY)
        await transact(
            target.rpc,
            call(MESSENGER, "setFeeRecipient(address)", KEYS["feeRecipient"]["address"]),
            *(
                call(TRANSMITTER, "enableAttester(address)", entry["address"])
                for entry in KEYS["attestersAscending"]
            ),
        )
        yield source, target


async def undone_afterwards(chain):
    snapshot = await chain.rpc.call("evm_snapshot")
    yield chain
    assert await chain.rpc.call("evm_revert", [snapshot])


@pytest.fixture
async def source(chains):
    async for chain in undone_afterwards(chains[0]):
        yield chain


@pytest.fixture
async def destination(chains):
    async for chain in undone_afterwards(chains[1]):
        yield chain


async def revert_of(chain, sender, transaction):
    try:
        await chain.rpc.call("eth_call", [{"from": sender} | transaction, "latest"])
    except RpcError as error:
        return error.message.removeprefix("execution reverted: ")
    return None


async def test_usdc_has_its_real_signing_domain(source, destination):
    for chain, setup in ((source, SETUP["source"]), (destination, SETUP["destination"])):
        question = call(setup["usdc"], "DOMAIN_SEPARATOR()")
        assert await chain.rpc.call("eth_call", [question, "latest"]) == setup["domainSeparator"]


async def test_a_recorded_pull_gives_the_recorded_logs(source):
    pull = VECTORS["eip3009"]["pullVrs"]
    await transact(
        source.rpc, call(SOURCE_USDC, "mint(address,uint256)", pull["message"]["from"], FUNDS)
    )

    [receipt] = await transact(source.rpc, replay(pull), sender=pull["from"])

    assert logs(receipt) == logs(pull)


async def test_the_local_buyer_signs_as_eth_account_does(source):
    key = source.genesis.buyer_keys[0]
    terms = {"network": BASE, "asset": SOURCE_USDC, "payTo": TREASURY, "amount": "5"}

    payload = await source.local.sign_payment(source.rpc, key, terms | {"maxTimeoutSeconds": 60})

    fields = VECTORS["eip3009"]["type"].removesuffix(")").partition("(")[2].split(",")
    types = [dict(zip(("type", "name"), field.split(), strict=True)) for field in fields]
    domain = {"name": "USDC", "version": "2", "chainId": 84532, "verifyingContract": SOURCE_USDC}
    typed = encode_typed_data(
        domain, {"TransferWithAuthorization": types}, payload["authorization"]
    )
    assert Account.sign_message(typed, key).signature == raw(payload["signature"])


@pytest.mark.parametrize("transfer", VECTORS["transfers"], ids=lambda transfer: transfer["name"])
async def test_a_recorded_transfer_gives_the_recorded_bytes_and_logs(source, destination, transfer):
    [burned] = await transact(source.rpc, replay(transfer["burn"]), sender=TREASURY)
    [minted] = await transact(destination.rpc, replay(transfer["mint"]), sender=MINTER)

    assert logs(burned) == logs(transfer["burn"])
    assert logs(minted) == logs(transfer["mint"])
    sent = await source.local.burn_messages(BASE, source.rpc, burned["transactionHash"])
    assert sent == [raw(transfer["sentMessage"])]
    assert await destination.balance(SELLER) == int(transfer["recipientGained"])


async def test_the_devnets_attester_is_trusted_until_it_is_rotated(destination):
    sent = raw(VECTORS["transfers"][0]["sentMessage"])
    trusted, rotated = (receive(*attester.attest(sent, "0x01", generation=n)) for n in (0, 1))

    assert await revert_of(destination, MINTER, trusted) is None
    assert await revert_of(destination, MINTER, rotated) == "Invalid signature: not attester"


def burn(amount=10**6, domain=3, recipient=None, max_fee=0, finality=2000, hook=None):
    types = "uint256,uint32,bytes32,address,bytes32,uint256,uint32"
    values = (amount, domain, recipient or word(SELLER), SOURCE_USDC, bytes(32), max_fee, finality)
    if hook is None:
        return call(MESSENGER, f"depositForBurn({types})", *values)
    return call(MESSENGER, f"depositForBurnWithHook({types},bytes)", *values, hook)


def burn_limit(amount):
    return call(TOKEN_MINTER, "setMaxBurnAmountPerMessage(address,uint256)", SOURCE_USDC, amount)


MIN_FEE = call(MESSENGER, "setMinFee(uint256)", 1000)

# What is done first, by the owner unless it says otherwise, and then the call.
BURNS = {
    "no approve": [
        call(SOURCE_USDC, "approve(address,uint256)", MESSENGER, 0) | {"from": TREASURY},
        burn(),
    ],
    "amount 0": [burn(amount=0)],
    "recipient zero": [burn(recipient=bytes(32))],
    "maxFee equals amount": [burn(max_fee=10**6)],
    "unknown domain": [burn(domain=99)],
    "own domain": [burn(domain=6)],
    "above balance": [burn(amount=FUNDS + 1)],
    "empty hook": [burn(hook=b"")],
    "body of 8193 bytes": [burn(hook=bytes(8193 - 228))],
    "above the burn limit": [burn_limit(10**6 - 1), burn()],
    "burn limit 0": [burn_limit(0), burn()],
    "minFee 1000 (1 bp), maxFee 99 on 1000000": [MIN_FEE, burn(max_fee=99)],
    "minFee 1000, maxFee 100": [MIN_FEE, burn(max_fee=100)],
    "fast with maxFee 0": [burn(finality=1000)],
    "minFinalityThreshold 7": [burn(finality=7)],
    "amount 1": [burn(amount=1)],
    "recipient with non-zero top 12 bytes": [burn(recipient=b"\1" * 32)],
    "sender on the CCTP denylist": [call(MESSENGER, "denylist(address)", TREASURY), burn()],
    "sender blacklisted by USDC": [call(SOURCE_USDC, "blacklist(address)", TREASURY), burn()],
    "transmitter paused": [call(TRANSMITTER, "pause()"), burn()],
    "token minter paused": [call(TOKEN_MINTER, "pause()"), burn()],
    "token paused": [call(SOURCE_USDC, "pause()"), burn()],
}


@pytest.mark.parametrize(
    ("control", "sender", "text"),
    [
        (call(TRANSMITTER, "pause()"), MINTER, "Pausable: caller is not the pauser"),
        (burn_limit(1), MINTER, "Caller is not tokenController"),
        (MIN_FEE, MINTER, "Caller is not the min fee controller"),
        (
            call(MESSENGER, "denylist(address)", SELLER),
            MINTER,
            "Denylistable: caller is not denylister",
        ),
        (call(MESSENGER, "setMinFee(uint256)", 10**7), OWNER, "Min fee too high"),
        (call(MESSENGER, "removeRemoteTokenMessenger(uint32)", 99), OWNER, "No TokenMessenger set"),
    ],
)
async def test_a_control_refuses_in_circles_words(source, control, sender, text):
    assert await revert_of(source, sender, control) == text


ATTESTED = Message.decode(raw(VECTORS["transfers"][0]["attestedMessage"]))
GOOD = ATTESTED.encode()


def signature(key, message=GOOD):
    signed = PrivateKey(raw(key)).sign_recoverable(keccak(message), hasher=None)
    return signed[:64] + bytes([signed[64] + 27])


def high_s(signed):
    mirrored = CURVE_ORDER - int.from_bytes(signed[32:64])
    return signed[:32] + mirrored.to_bytes(32) + bytes([55 - signed[64]])


def receive(message, attestation=None):
    attestation = attestation or signature(FIRST, message) + signature(SECOND, message)
    return call(TRANSMITTER, "receiveMessage(bytes,bytes)", message, attestation)


def mint(**changes):
    return receive(replace(ATTESTED, **changes).encode())


def mints(height):
    first, second = signature(FIRST), signature(SECOND)
    return {
        "delivered twice": [mint(), mint()],
        "re-attested after delivery (same nonce)": [mint(finality_threshold_executed=1000), mint()],
        "source bytes signed as they are (nonce zero)": [receive(ATTESTED.as_sent().encode())],
        "source bytes with the attestation of the attested bytes": [
            receive(ATTESTED.as_sent().encode(), first + second)
        ],
        "one signature": [receive(GOOD, first)],
        "three signatures": [receive(GOOD, first + second + second)],
        "descending order": [receive(GOOD, second + first)],
        "same signer twice": [receive(GOOD, first + first)],
        "unknown signer first": [receive(GOOD, signature(KEYS["buyer"]["key"]) + second)],
        "high s": [receive(GOOD, high_s(first) + second)],
        "v is 0 or 1": [receive(GOOD, first[:64] + bytes([first[64] - 27]) + second)],
        "147 bytes": [receive(GOOD[:147])],
        "375 bytes": [receive(GOOD[:375])],
        "other destination": [mint(destination_domain=6)],
        "other caller than destinationCaller": [mint(destination_caller=word(SELLER))],
        "any caller, destinationCaller zero": [mint()],
        "version 0": [mint(version=0)],
        "body version 0": [mint(body_version=0)],
        "unknown sender": [mint(sender=word(SELLER))],
        "unknown burnToken": [mint(burn_token=word(SELLER))],
        "finalityThresholdExecuted 499": [mint(finality_threshold_executed=499)],
        "finalityThresholdExecuted 500, below minFinalityThreshold": [
            mint(finality_threshold_executed=500)
        ],
        "expirationBlock equals block number": [mint(expiration_block=height)],
        "expirationBlock one above block number": [mint(expiration_block=height + 1)],
        "feeExecuted above maxFee": [mint(max_fee=5, fee_executed=6)],
        "feeExecuted equals amount": [mint(max_fee=10**6, fee_executed=10**6)],
        "recipient blacklisted": [call(DESTINATION_USDC, "blacklist(address)", SELLER), mint()],
        "recipient is the token itself": [mint(mint_recipient=word(DESTINATION_USDC))],
        "recipient: low 20 bytes zero": [mint(mint_recipient=b"\1" * 12 + bytes(20))],
        "recipient: top 12 bytes non-zero (mints to the low 20)": [
            mint(mint_recipient=b"\1" * 12 + raw(SELLER))
        ],
        "minter allowance too low": [
            call(DESTINATION_USDC, "configureMinter(address,uint256)", TOKEN_MINTER, 1),
            mint(),
        ],
        "transmitter paused": [call(TRANSMITTER, "pause()"), mint()],
        "token paused": [call(DESTINATION_USDC, "pause()"), mint()],
    }


async def outcome(chain, sender, steps):
    for step in steps[:-1]:
        await transact(chain.rpc, step, **({"sender": step["from"]} if "from" in step else {}))
    return await revert_of(chain, sender, steps[-1])


@pytest.mark.parametrize("vector", VECTORS["reverts"]["burn"], ids=lambda vector: vector["case"])
async def test_a_burn_is_refused_as_by_circles_contracts(source, vector):
    assert await outcome(source, TREASURY, BURNS[vector["case"]]) == vector["revert"]


@pytest.mark.parametrize("vector", VECTORS["reverts"]["mint"], ids=lambda vector: vector["case"])
async def test_a_mint_is_refused_as_by_circles_contracts(destination, vector):
    steps = mints(await destination.local.height(destination.rpc))[vector["case"]]

    assert await outcome(destination, MINTER, steps) == vector["revert"]
