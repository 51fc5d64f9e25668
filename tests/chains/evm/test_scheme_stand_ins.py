"""The local x402 contracts and their buyer, against what the real ones and the stock SDKs did."""

import pytest
import vyper
from eth_abi import decode
from eth_hash.auto import keccak

from tests.support.paths import read_vectors
from tollway.chains.rpc import RpcError
from tollway.devnet.chains import ARBITRUM, BASE, local_chain
from tollway.devnet.evm import channel_calls as on
from tollway.devnet.evm import channels, permit2, scheme_contracts, typed_data
from tollway.devnet.evm.bodies import request_body
from tollway.devnet.evm.calls import OWNER, call, send, send_as_stranger, transact, view
from tollway.devnet.evm.channels import Channel, ChannelState
from tollway.devnet.evm.genesis import address_of

VECTORS = read_vectors("x402-schemes")
AT = VECTORS["contracts"]
PERMIT2, CHANNELS, COLLECTOR = AT["permit2"], AT["batchSettlement"], AT["erc3009Collector"]
USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e"
ZERO = "0x" + "00" * 20
MOCK = "0x" + "77" * 20
CURVE_ORDER = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141
BUYER_KEY, SELLER_KEY, SENDER_KEY, AUTHORIZER_KEY, OTHER_KEY = (f"0x{n:064x}" for n in range(1, 6))
BUYER, SELLER, SENDER, AUTHORIZER, OTHER = (address_of(f"0x{n:064x}") for n in range(1, 6))
FUNDS, PRICE, DEPOSIT, DELAY = 10**9, 1000, 10_000, 900
# Blocks come only when a test asks for one.
NEVER = 86400
TOPICS = {
    topic: event.partition("(")[0]
    for events in VECTORS["topics"].values()
    for event, topic in events.items()
} | {
    "0x" + keccak(f"{name}({parameters})".encode()).hex(): name
    for name, parameters in {
        "Transfer": "address,address,uint256",
        "Approval": "address,address,uint256",
        "AuthorizationUsed": "address,bytes32",
        "ChannelCreated": f"bytes32,{on.CONFIG}",
        "ChannelClosed": f"bytes32,{on.CONFIG}",
        "EIP2612PermitFailedWithReason": "address,address,string",
    }.items()
}
# Takes signatures that start with 1. Once aimed, it makes that call whenever it is asked anything.
MOCK_SOURCE = """
target: address
data: Bytes[1024]

@external
def aim(target: address, data: Bytes[1024]):
    self.target = target
    self.data = data

@external
@view
def isValidSignature(digest: bytes32, signature: Bytes[4096]) -> bytes4:
    if self.target != empty(address):
        raw_call(self.target, self.data, is_static_call=True)
    return 0x1626ba7e if slice(signature, 0, 1) == x"01" else 0xffffffff

@external
def __default__():
    if self.target != empty(address):
        raw_call(self.target, self.data)
"""


def terms(scheme, **changes):
    extra = {"facilitatorAddress": SENDER, "receiverAuthorizer": AUTHORIZER}
    return {
        "scheme": scheme,
        "network": BASE,
        "amount": str(PRICE),
        "asset": USDC,
        "payTo": SELLER,
        "maxTimeoutSeconds": 3600,
        "extra": {"name": "USDC", "version": "2"} | extra,
    } | changes


def new_channel(salt=0, /, **config):
    channel = Channel(BUYER_KEY, terms("batch-settlement"), salt=salt)
    channel.config |= config
    channel.id = channels.channel_id(BASE, channel.config)
    return channel


def error(signature):
    """The selector that the vectors have for an error, or else the one that its name gives."""
    signature += "" if "(" in signature else "()"
    recorded = {name: code for each in VECTORS["errors"].values() for name, code in each.items()}
    return recorded.get(signature) or "0x" + keccak(signature.encode())[:4].hex()


def events(receipt):
    return [TOPICS[log["topics"][0]] for log in receipt["logs"]]


def logged(receipt, name):
    """The indexed values and the data words of each such event, as integers."""
    return [
        [int(topic, 16) for topic in log["topics"][1:]]
        + [int(log["data"][at : at + 64], 16) for at in range(2, len(log["data"]), 64)]
        for log in receipt["logs"]
        if TOPICS[log["topics"][0]] == name
    ]


def numbers(*values):
    return [int(value, 16) if isinstance(value, str) else value for value in values]


def with_high_s(signature):
    s, v = int(signature[66:130], 16), int(signature[130:], 16)
    return f"{signature[:66]}{CURVE_ORDER - s:064x}{55 - v:02x}"


def compact(signature):
    s, v = int(signature[66:130], 16), int(signature[130:], 16)
    return f"{signature[:66]}{s | (v - 27) << 255:064x}"


def mint(to):
    return call(USDC, "mint(address,uint256)", to, FUNDS)


def signed_claim(channel, *rows, key=AUTHORIZER_KEY):
    return on.claim(rows, channel.sign_claim(key, rows))


def signed_refund(channel, amount, nonce=0, key=AUTHORIZER_KEY):
    return on.signed_refund(channel.config, amount, nonce, channel.sign_refund(key, amount, nonce))


async def refusal(rpc, transaction, sender=SENDER):
    """The error's selector, or the text of a plain revert, or None if the call passes."""
    try:
        await rpc.call("eth_call", [transaction | {"from": sender}, "pending"])
    except RpcError as revert:
        is_text = revert.data.startswith(error("Error(string)"))
        return (
            decode(["string"], bytes.fromhex(revert.data[10:]))[0] if is_text else revert.data[:10]
        )
    return None


async def send_from(rpc, sender, transaction):
    await rpc.call("anvil_impersonateAccount", [sender])
    await rpc.call("anvil_setBalance", [sender, hex(10**18)])
    [receipt] = await transact(rpc, transaction, sender=sender)
    return receipt


async def now(rpc):
    return int((await rpc.call("eth_getBlockByNumber", ["latest", False]))["timestamp"], 16)


@pytest.fixture(scope="module")
async def chain(tmp_path_factory):
    async with local_chain(BASE, tmp_path_factory.mktemp("base"), block_seconds=NEVER) as chain:
        mock = vyper.compile_code(MOCK_SOURCE, output_formats=["bytecode_runtime"])
        await chain.rpc.call("anvil_setCode", [MOCK, mock["bytecode_runtime"]])
        await transact(chain.rpc, mint(BUYER), mint(MOCK))
        yield chain


@pytest.fixture
async def rpc(chain):
    snapshot = await chain.rpc.call("evm_snapshot")
    yield chain.rpc
    assert await chain.rpc.call("evm_revert", [snapshot])


@pytest.fixture
async def approved(rpc):
    await permit2.approve(rpc, BUYER_KEY, USDC)


@pytest.fixture
async def channel(rpc):
    channel = new_channel()
    await channel.deposit_as_stranger(rpc, channel.deposit(DEPOSIT))
    return channel


both_schemes = pytest.mark.parametrize("scheme", ["exact", "upto"])


# The chain


async def test_each_contract_has_the_recorded_selectors(rpc):
    for contract, selectors in VECTORS["selectors"].items():
        code = await rpc.call("eth_getCode", [AT[contract], "latest"])
        for function, selector in selectors.items():
            assert "63" + selector[2:] in code, f"{contract} lacks {function}"


async def test_multicall3_is_the_live_code(rpc):
    code = await rpc.call("eth_getCode", [AT["multicall3"], "latest"])
    hashed = keccak(bytes.fromhex(code[2:])).hex()
    assert (hashed[:8], hashed[-4:]) == ("d5c15df6", "0891")


async def test_the_domains_are_the_recorded_ones(rpc):
    domains = VECTORS["domains"]
    assert await view(rpc, call(PERMIT2, "DOMAIN_SEPARATOR()")) == numbers(
        domains["permit2"]["separator"]
    )
    [typehash] = await view(rpc, call(CHANNELS, "VOUCHER_TYPEHASH()"))
    assert typehash.to_bytes(32) == keccak(VECTORS["types"]["voucher"].encode())
    separator = bytes.fromhex(domains["batchSettlement"]["separator"][2:])
    expected = keccak(b"\x19\x01" + separator + keccak(typehash.to_bytes(32) + bytes(64)))
    empty_voucher = call(CHANNELS, "getVoucherDigest(bytes32,uint128)", bytes(32), 0)
    assert await view(rpc, empty_voucher) == [int.from_bytes(expected)]


async def test_a_start_adds_missing_contracts_and_keeps_what_they_hold(tmp_path):
    usdc = "0x75faf114eafb1BDbe2F0316DF893fd58CE46AA4d"
    there = {"network": ARBITRUM, "asset": usdc}
    async with local_chain(ARBITRUM, tmp_path, block_seconds=NEVER) as old:
        key, name = old.genesis.buyer_keys[0], {"name": old.genesis.settings["eip712Name"]}
        requirements = terms("batch-settlement", **there)
        requirements["extra"] |= name
        channel = Channel(key, requirements)
        await channel.deposit_as_stranger(old.rpc, channel.deposit(DEPOSIT))
        for address in scheme_contracts.code():
            await old.rpc.call("anvil_setCode", [address, "0x"])

    async with local_chain(ARBITRUM, tmp_path, block_seconds=NEVER) as new:
        assert (await channel.state(new.rpc)).balance == DEPOSIT
        await permit2.approve(new.rpc, key, usdc)
        payload = permit2.sign_payment(key, terms("exact", **there))
        await send_as_stranger(new.rpc, permit2.settle_call(payload))
        assert await new.balance(SELLER) == PRICE


async def test_a_buyers_transactions_do_not_raise_the_price_of_gas(rpc):
    before = int(await rpc.call("eth_gasPrice"), 16)
    for _ in range(5):
        await permit2.approve(rpc, BUYER_KEY, USDC)
    assert int(await rpc.call("eth_gasPrice"), 16) <= before


# What the stock SDKs sent


def recorded(*names):
    cases = [case for case in VECTORS["cases"] if case["name"] in names]
    assert {case["name"] for case in cases} == set(names)
    return cases


def each_recorded(*names):
    cases = recorded(*names)
    return pytest.mark.parametrize("case", cases, ids=[f"{c['name']} {c['sdk']}" for c in cases])


def last_payment(case):
    return case["calls"][-1]["request"]["paymentPayload"]


def shape(value):
    if isinstance(value, dict):
        return {key: shape(inner) for key, inner in value.items()}
    return [shape(inner) for inner in value] if isinstance(value, list) else type(value)


@each_recorded("permit2-exact", "permit2-exact-sponsored", "upto-partial", "upto-sponsored")
async def test_a_recorded_permit2_payment_settles(chain, rpc, case):
    payment, request = last_payment(case), case["calls"][-1]["request"]
    signed, extensions = payment["payload"]["permit2Authorization"], payment.get("extensions")
    payer, charge = signed["from"], int(request["paymentRequirements"]["amount"])
    await transact(rpc, mint(payer))
    if extensions:
        # The payer's earlier permits were not recorded. USDC counts them in its slot 17.
        slot = keccak(int(payer, 16).to_bytes(32) + (17).to_bytes(32))
        used = int(extensions[permit2.SPONSORING]["info"]["nonce"])
        await rpc.call("anvil_setStorageAt", [USDC, "0x" + slot.hex(), f"0x{used:064x}"])
    else:
        await send_from(rpc, payer, call(USDC, "approve(address,uint256)", PERMIT2, FUNDS))
    await rpc.call("evm_setTime", [case["capturedAt"]])
    pull = permit2.settle_call(payment["payload"], extensions=extensions, charge=charge)

    receipt = await send_from(rpc, signed["witness"].get("facilitator", OTHER), pull)

    sponsored = ["Approval", "Transfer", "SettledWithPermit"]
    assert events(receipt) == (sponsored if extensions else ["Transfer", "Settled"])
    assert await chain.balance(signed["witness"]["to"]) == charge
    assert await permit2.is_nonce_used(rpc, payer, int(signed["nonce"]))


async def test_a_recorded_channel_runs_from_deposit_to_refund(chain, rpc):
    names = ("batch-deposit", "batch-top-up", "batch-claim", "batch-refund-by-buyer")
    cases = {case["name"]: case for case in recorded(*names) if case["sdk"].startswith("npm")}
    deposit, top_up, claim, refund = (last_payment(cases[name])["payload"] for name in names)
    config = deposit["channelConfig"]
    channel, authorizer = new_channel(**config), config["receiverAuthorizer"]
    await transact(rpc, mint(config["payer"]))
    await rpc.call("evm_setTime", [cases["batch-deposit"]["capturedAt"]])

    for name, payload in (("batch-deposit", deposit), ("batch-top-up", top_up)):
        receipt = await send_from(rpc, OTHER, on.deposit(payload))
        nonce = cases[name]["depositNonce"]
        assert logged(receipt, "AuthorizationUsed") == [numbers(config["payer"], nonce)]
    await send_from(rpc, authorizer, on.claim(claim["claims"]))
    await send_from(rpc, OTHER, on.sweep(config["receiver"], USDC))
    assert await chain.balance(config["receiver"]) == 111_000
    both = on.multicall(on.claim(refund["claims"]), on.refund(config, int(refund["amount"])))
    await send_from(rpc, authorizer, both)

    after = cases["batch-refund-by-buyer"]["calls"][-1]["reply"]["extra"]["channelState"]
    assert channel.id == after["channelId"]
    assert await channel.state(rpc) == ChannelState(
        int(after["balance"]), int(after["totalClaimed"]), 0, 0, int(after["refundNonce"])
    )


async def test_recorded_channel_ids_and_voucher_digests(rpc):
    cases = [case for case in VECTORS["cases"] if "voucherDigest" in case]
    assert len(cases) > 5
    for case in cases:
        payload = last_payment(case)["payload"]
        voucher, config = payload["voucher"], on.config_tuple(payload["channelConfig"])
        signed = voucher["channelId"], int(voucher["maxClaimableAmount"])
        assert await view(
            rpc,
            call(CHANNELS, f"getChannelId({on.CONFIG})", config),
            call(CHANNELS, "getVoucherDigest(bytes32,uint128)", *signed),
        ) == numbers(voucher["channelId"], case["voucherDigest"])
        ours = typed_data.digest(channels.domain(BASE), channels.VOUCHER_TYPES, voucher)
        assert "0x" + ours.hex() == case["voucherDigest"]


async def test_a_sellers_recorded_signature_authorizes_its_claim(rpc):
    [case] = recorded("batch-claim-signed-by-seller")
    payload = last_payment(case)["payload"]
    rows, signature = payload["claims"], payload["claimAuthorizerSignature"]
    # The channel is empty here, which the contract sees only after the signature.
    assert await refusal(rpc, on.claim(rows, signature)) == error("ClaimExceedsBalance")
    assert await refusal(rpc, on.claim(rows * 2, signature)) == error("InvalidSignature")


@each_recorded("permit2-exact", "upto-partial", "upto-sponsored")
def test_the_permit2_buyer_sends_what_the_sdks_send(case):
    theirs, request = last_payment(case), case["calls"][-1]["request"]
    accepted, charge = theirs["accepted"], int(request["paymentRequirements"]["amount"])
    ours = request_body(accepted, permit2.sign_payment(BUYER_KEY, accepted), charge=charge)
    assert shape(ours["paymentPayload"]["payload"]) == shape(theirs["payload"])
    assert ours["paymentPayload"]["accepted"] == accepted
    assert ours["paymentRequirements"] == request["paymentRequirements"]
    if "extensions" in theirs:
        info = permit2.sign_sponsoring(BUYER_KEY, accepted, nonce=0)[permit2.SPONSORING]["info"]
        their_info = theirs["extensions"][permit2.SPONSORING]["info"]
        assert shape(info | {"description": ""}) == shape(their_info | {"description": ""})


@each_recorded(
    "batch-deposit", "batch-voucher-verify", "batch-claim", "batch-sweep", "batch-refund-by-buyer"
)
def test_the_channel_buyer_sends_what_the_sdks_send(case):
    channel, theirs = new_channel(), last_payment(case)
    payload = {
        "deposit": channel.deposit(DEPOSIT),
        "voucher": channel.voucher(PRICE),
        "claim": channel.claim(channel.row(PRICE)),
        "settle": channel.settle(),
        "refund": channel.refund(PRICE, DEPOSIT - PRICE),
    }[theirs["payload"]["type"]]
    ours = channel.body(payload)["paymentPayload"]
    assert shape(ours["payload"]) == shape(theirs["payload"])
    assert bool(ours["accepted"]["extra"]) == bool(theirs["accepted"]["extra"])


# The proxies


@both_schemes
async def test_a_proxy_refuses_in_the_real_order(rpc, scheme):
    async def outcome():
        payload = permit2.sign_authorization(key, BASE, signed)
        return await refusal(rpc, permit2.settle_call(payload))

    good = permit2.sign_payment(BUYER_KEY, terms(scheme))["permit2Authorization"]
    permitted, witness = good["permitted"], good["witness"]
    key, early = OTHER_KEY, {"validAfter": str(2**40)}
    signed = good | {"from": ZERO, "deadline": "1", "permitted": permitted | {"amount": "0"}}
    signed["witness"] = witness | early | {"to": ZERO}
    for expected, cure in (
        ("InvalidAmount", {"permitted": permitted}),
        ("InvalidOwner", {"from": BUYER}),
        ("InvalidDestination", {"witness": witness | early}),
        ("PaymentTooEarly", {"witness": witness}),
        ("SignatureExpired(uint256)", good),
        ("InvalidSigner", {}),
    ):
        assert await outcome() == error(expected), expected
        signed |= cure
    key = BUYER_KEY
    assert await outcome() == "TRANSFER_FROM_FAILED"
    await permit2.approve(rpc, BUYER_KEY, USDC)
    assert await outcome() is None


@both_schemes
@pytest.mark.usefixtures("approved")
async def test_a_payment_opens_at_its_second_and_cannot_be_redirected(rpc, scheme):
    opens = await now(rpc) + 100
    payload = permit2.sign_payment(BUYER_KEY, terms(scheme), valid_after=opens)
    for second, expected in ((opens - 1, error("PaymentTooEarly")), (opens, None)):
        await rpc.call("evm_setNextBlockTimestamp", [second])
        assert await refusal(rpc, permit2.settle_call(payload)) == expected
    payload["permit2Authorization"]["witness"]["to"] = OTHER
    assert await refusal(rpc, permit2.settle_call(payload)) == error("InvalidSigner")


@pytest.mark.parametrize("form", [str, with_high_s, compact])
@pytest.mark.usefixtures("approved")
async def test_any_form_of_a_signature_spends_the_one_nonce(chain, rpc, form):
    payload = permit2.sign_payment(BUYER_KEY, terms("exact"))
    reformed = payload | {"signature": form(payload["signature"])}
    await send_as_stranger(rpc, permit2.settle_call(reformed))
    assert await chain.balance(SELLER) == PRICE
    assert await refusal(rpc, permit2.settle_call(payload)) == error("InvalidNonce")


@pytest.mark.usefixtures("approved")
async def test_a_buyer_can_invalidate_one_nonce(rpc):
    await permit2.invalidate_nonce(rpc, BUYER_KEY, 777)
    for nonce, expected in ((777, error("InvalidNonce")), (778, None)):
        payload = permit2.sign_payment(BUYER_KEY, terms("exact"), nonce=nonce)
        assert await refusal(rpc, permit2.settle_call(payload)) == expected
        assert await permit2.is_nonce_used(rpc, BUYER, nonce) == bool(expected)


@pytest.mark.parametrize("is_sponsored", [False, True])
@pytest.mark.usefixtures("approved")
async def test_only_the_named_facilitator_charges_and_only_up_to_the_maximum(rpc, is_sponsored):
    payload = permit2.sign_payment(BUYER_KEY, terms("upto"))
    permit = permit2.sign_sponsoring(BUYER_KEY, terms("upto"), nonce=0) if is_sponsored else None
    for sender, charge, expected in (
        (OTHER, PRICE + 1, error("AmountExceedsPermitted")),
        (OTHER, 0, error("UnauthorizedFacilitator")),
        (SENDER, 0, error("InvalidAmount")),
        (SENDER, PRICE, None),
    ):
        pull = permit2.settle_call(payload, extensions=permit, charge=charge)
        assert await refusal(rpc, pull, sender) == expected


@both_schemes
async def test_a_permit_must_match_and_one_that_fails_is_only_logged(rpc, scheme):
    def pull(**changes):
        nonce = changes.pop("nonce")
        permit = permit2.sign_sponsoring(BUYER_KEY, terms(scheme, **changes), nonce=nonce)
        payload = permit2.sign_payment(BUYER_KEY, terms(scheme))
        return permit2.settle_call(payload, extensions=permit)

    assert await refusal(rpc, pull(nonce=0, amount=PRICE + 1)) == error("Permit2612AmountMismatch")
    first, second = pull(nonce=0), pull(nonce=0)
    assert await refusal(rpc, second) is None
    await send(rpc, SENDER_KEY, first)
    assert await permit2.permit_nonce(rpc, USDC, BUYER) == 1
    assert await refusal(rpc, second) == "TRANSFER_FROM_FAILED"
    await permit2.approve(rpc, BUYER_KEY, USDC)
    receipt = await send(rpc, SENDER_KEY, second)
    assert events(receipt) == ["EIP2612PermitFailedWithReason", "Transfer", "SettledWithPermit"]


@both_schemes
async def test_a_wallet_can_pay_but_not_reenter(rpc, scheme):
    await send_from(rpc, MOCK, call(USDC, "approve(address,uint256)", PERMIT2, FUNDS))
    signed = permit2.sign_payment(BUYER_KEY, terms(scheme))["permit2Authorization"] | {"from": MOCK}
    good, bad = (
        permit2.settle_call({"permit2Authorization": signed, "signature": signature})
        for signature in ("0x01", "0x02")
    )
    assert await refusal(rpc, good) is None
    assert await refusal(rpc, bad) == error("InvalidContractSignature")
    await transact(
        rpc, call(MOCK, "aim(address,bytes)", good["to"], good["data"]) | {"gas": hex(10**6)}
    )
    assert await refusal(rpc, good) == error("ReentrancyGuardReentrantCall")


# Channels


async def test_a_deposit_opens_a_channel_and_a_top_up_adds_to_it(chain, rpc):
    channel = new_channel()
    first = on.deposit(channel.deposit(DEPOSIT))
    opened = await send(rpc, OTHER_KEY, first)
    topped = await send(rpc, OTHER_KEY, on.deposit(channel.deposit(5)))

    moved = ["AuthorizationUsed", "Transfer", "Transfer"]
    assert events(opened) == [*moved, "ChannelCreated", "Deposited"]
    assert events(topped) == [*moved, "Deposited"]
    assert logged(opened, "ChannelCreated") == [numbers(channel.id, *channel.config.values())]
    assert logged(topped, "Deposited") == [numbers(channel.id, OTHER, 5, DEPOSIT + 5)]
    assert await chain.balance(CHANNELS) == DEPOSIT + 5
    assert await refusal(rpc, first) == "FiatTokenV2: authorization is used or canceled"


async def test_a_bad_deposit_is_refused(rpc, channel):
    async def outcome(amount=DEPOSIT, collector=COLLECTOR, **config):
        return await refusal(rpc, on.deposit(new_channel(**config).deposit(amount), collector))

    for field in ("payer", "receiver", "receiverAuthorizer", "token"):
        assert await outcome(withdrawDelay=0, **{field: ZERO}) == error("InvalidChannel")
    month = 30 * 86400
    for delay in (DELAY - 1, month + 1):
        assert await outcome(0, withdrawDelay=delay) == error("WithdrawDelayOutOfRange")
    assert await outcome(withdrawDelay=month) is None
    assert await outcome(0, ZERO) == error("ZeroDeposit")
    assert await outcome(collector=ZERO) == error("InvalidCollector")
    assert await outcome(2**128 - DEPOSIT) == error("DepositOverflow")
    assert await outcome(collector=MOCK) == error("DepositCollectionFailed")
    for_another = channel.deposit(DEPOSIT) | {"channelConfig": new_channel(1).config}
    assert await refusal(rpc, on.deposit(for_another)) == "FiatTokenV2: invalid signature"
    collect = "collect(address,address,uint256,bytes32,bytes)"
    direct = call(COLLECTOR, collect, BUYER, USDC, 1, channel.id, b"")
    assert await refusal(rpc, direct) == error("OnlyX402BatchSettlement")
    await transact(rpc, call(MOCK, "aim(address,bytes)", CHANNELS, on.sweep(SELLER, USDC)["data"]))
    assert await outcome(collector=MOCK) == error("ReentrancyGuardReentrantCall")


async def test_a_claim_moves_no_money_and_one_sweep_pays_for_all_channels(chain, rpc, channel):
    second = new_channel(1)
    await second.deposit_as_stranger(rpc, second.deposit(DEPOSIT))
    await send(rpc, SELLER_KEY, on.claim([channel.row(100)]))
    claim = signed_claim(channel, channel.row(700, 900), second.row(DEPOSIT))

    claimed = await send(rpc, OTHER_KEY, claim)

    assert events(claimed) == ["Claimed", "Claimed"]
    assert logged(claimed, "Claimed")[0] == numbers(channel.id, OTHER, 600, 700)
    assert await channel.state(rpc) == ChannelState(DEPOSIT, 700, 0, 0, 0)
    assert await channel.unswept(rpc) == DEPOSIT + 700
    swept = await send(rpc, OTHER_KEY, on.sweep(SELLER, USDC))
    assert events(swept) == ["Transfer", "Settled"]
    assert logged(swept, "Settled") == [numbers(SELLER, USDC, OTHER, DEPOSIT + 700)]
    assert (await chain.balance(SELLER), await channel.unswept(rpc)) == (DEPOSIT + 700, 0)
    assert events(await channel.sweep_as_stranger(rpc)) == []
    stale = channel.row(700) | {"signature": "0x"}
    assert events(await send(rpc, AUTHORIZER_KEY, on.claim([stale, channel.row(1)]))) == []


async def test_one_bad_row_reverts_the_whole_claim(rpc, channel):
    good, row = channel.row(1), channel.row(PRICE)
    signature = row["signature"]
    for expected, bad in (
        ("ClaimExceedsCeiling", channel.row(DEPOSIT + 2, DEPOSIT + 1)),
        ("ClaimExceedsBalance", channel.row(DEPOSIT + 1) | {"signature": "0x"}),
        ("InvalidSignature", row | {"signature": good["signature"]}),
        ("ECDSAInvalidSignatureS(bytes32)", row | {"signature": with_high_s(signature)}),
        ("ECDSAInvalidSignatureLength(uint256)", row | {"signature": compact(signature)}),
        ("ECDSAInvalidSignature", row | {"signature": signature[:-2] + "00"}),
        ("NotReceiverAuthorizer", new_channel(receiverAuthorizer=OTHER).row(0)),
    ):
        assert await refusal(rpc, signed_claim(channel, good, bad)) == error(expected), expected


async def test_only_the_receivers_side_claims_and_refunds(rpc, channel):
    rows = [channel.row(PRICE)]
    for sender in (SELLER, AUTHORIZER):
        assert await refusal(rpc, on.claim(rows), sender) is None
        assert await refusal(rpc, on.refund(channel.config, 1), sender) is None
    high_s = with_high_s(channel.sign_claim(AUTHORIZER_KEY, rows))
    for expected, transaction in (
        ("NotAuthorizedToClaim", on.claim(rows)),
        ("NotAuthorizedToRefund", on.refund(channel.config, 1)),
        ("EmptyBatch", on.claim([])),
        ("EmptyBatch", on.claim([], "0x")),
        ("InvalidSignature", signed_claim(channel, *rows, key=SELLER_KEY)),
        ("InvalidSignature", on.claim(rows, high_s)),
        ("InvalidSignature", signed_refund(channel, 1, key=SELLER_KEY)),
        ("InvalidRefundNonce", signed_refund(channel, 1, nonce=1, key=SELLER_KEY)),
        ("ZeroRefund", signed_refund(channel, 0)),
    ):
        assert await refusal(rpc, transaction, BUYER) == error(expected), expected


async def test_without_an_authorizer_the_payer_signs_by_key_or_by_erc_1271(rpc):
    keyed, wallet = new_channel(payerAuthorizer=ZERO), new_channel(payer=MOCK, payerAuthorizer=ZERO)
    long_yes, long_no = "0x" + "01" * 2048, "0x" + "02" * 2048
    await keyed.deposit_as_stranger(rpc, keyed.deposit(DEPOSIT))
    funding = wallet.deposit(DEPOSIT)
    funding["deposit"]["authorization"]["erc3009Authorization"]["signature"] = long_yes
    await wallet.deposit_as_stranger(rpc, funding)
    row = keyed.row(PRICE)
    for each, expected in (
        (row, None),
        (row | {"signature": with_high_s(row["signature"])}, error("InvalidSignature")),
        (wallet.row(PRICE) | {"signature": long_yes}, None),
        (wallet.row(PRICE) | {"signature": long_no}, error("InvalidSignature")),
    ):
        assert await refusal(rpc, signed_claim(keyed, each)) == expected


async def test_a_refund_is_cut_to_what_is_unclaimed_and_always_spends_its_nonce(rpc, channel):
    both = on.multicall(signed_claim(channel, channel.row(PRICE)), signed_refund(channel, DEPOSIT))
    receipt = await send(rpc, OTHER_KEY, both)
    assert events(receipt) == ["Claimed", "Refunded", "Transfer"]
    assert logged(receipt, "Refunded") == [numbers(channel.id, OTHER, DEPOSIT - PRICE)]
    assert logged(receipt, "Transfer") == [numbers(CHANNELS, BUYER, DEPOSIT - PRICE)]
    assert await refusal(rpc, both) == error("InvalidRefundNonce")
    assert events(await send_as_stranger(rpc, signed_refund(channel, 1, nonce=1))) == []
    assert await channel.state(rpc) == ChannelState(PRICE, PRICE, 0, 0, 2)


async def test_refunds_shrink_a_withdrawal_and_close_an_unused_channel(rpc, channel):
    await channel.initiate_withdraw(rpc, 300)
    await send(rpc, SELLER_KEY, on.refund(channel.config, 100))
    assert (await channel.state(rpc)).withdraw_amount == 200
    await send(rpc, SELLER_KEY, on.refund(channel.config, 200))
    assert await channel.state(rpc) == ChannelState(DEPOSIT - 300, 0, 0, 0, 2)
    closed = await send(rpc, SELLER_KEY, on.refund(channel.config, DEPOSIT))
    assert events(closed) == ["Refunded", "ChannelClosed", "Transfer"]
    assert "ChannelCreated" in events(await channel.deposit_as_stranger(rpc, channel.deposit(1)))


async def test_a_withdrawal_takes_what_is_unclaimed_when_its_delay_ends(rpc, channel):
    config, finalize = channel.config, on.finalize_withdraw(channel.config)
    for expected, sender, transaction in (
        ("InvalidChannel", SELLER, on.initiate_withdraw(config, 0)),
        ("NothingToWithdraw", BUYER, on.initiate_withdraw(config, 0)),
        ("WithdrawAmountExceedsAvailable", BUYER, on.initiate_withdraw(config, DEPOSIT + 1)),
        ("NotAuthorizedToFinalizeWithdraw", SELLER, finalize),
        ("WithdrawalNotPending", BUYER, finalize),
    ):
        assert await refusal(rpc, transaction, sender) == error(expected), expected
    begun, start = await channel.initiate_withdraw(rpc), await now(rpc)
    assert logged(begun, "WithdrawInitiated") == [numbers(channel.id, DEPOSIT, start + DELAY)]
    assert await channel.state(rpc) == ChannelState(DEPOSIT, 0, DEPOSIT, start, 0)
    again = on.initiate_withdraw(config, DEPOSIT + 1)
    assert await refusal(rpc, again, BUYER) == error("WithdrawalAlreadyPending")
    in_time = channel.claim(channel.row(PRICE), authorizer_key=AUTHORIZER_KEY)
    await channel.claim_as_stranger(rpc, in_time)
    await rpc.call("evm_setNextBlockTimestamp", [start + DELAY - 1])
    assert await refusal(rpc, finalize, BUYER) == error("WithdrawDelayNotElapsed")
    await rpc.call("evm_setNextBlockTimestamp", [start + DELAY])

    ended = await channel.finalize_withdraw(rpc)

    assert events(ended) == ["WithdrawFinalized", "Transfer"]
    assert logged(ended, "WithdrawFinalized") == [numbers(channel.id, BUYER, DEPOSIT - PRICE)]
    assert await channel.state(rpc) == ChannelState(PRICE, PRICE, 0, 0, 0)
    late = signed_claim(channel, channel.row(PRICE + 1))
    assert await refusal(rpc, late) == error("ClaimExceedsBalance")


async def test_a_blacklisted_payer_can_be_claimed_from_but_not_refunded(chain, rpc, channel):
    await transact(rpc, call(USDC, "blacklist(address)", BUYER), sender=OWNER)
    claim = signed_claim(channel, channel.row(PRICE))
    await send_as_stranger(rpc, on.multicall(claim, on.sweep(SELLER, USDC)))
    assert await chain.balance(SELLER) == PRICE
    assert await refusal(rpc, signed_refund(channel, 1)) == "Blacklistable: account is blacklisted"


async def test_multicall_answers_300_views(rpc, channel):
    views = on.multicall(*[call(CHANNELS, "channels(bytes32)", channel.id)] * 300)
    [replies] = decode(["bytes[]"], bytes.fromhex((await rpc.call("eth_call", [views]))[2:]))
    assert [decode(["uint128", "uint128"], reply) for reply in replies] == [(DEPOSIT, 0)] * 300
    assert await refusal(rpc, on.multicall(call(CHANNELS, "unknown()"))) == error("FailedCall")


@pytest.mark.usefixtures("approved")
async def test_gas_is_near_that_of_the_real_contracts(rpc, channel):
    async def gas(transaction):
        return int((await send(rpc, SENDER_KEY, transaction))["gasUsed"], 16)

    def pull(scheme):
        return permit2.settle_call(permit2.sign_payment(BUYER_KEY, terms(scheme)))

    many = [new_channel(salt) for salt in range(1, 102)]
    await send_as_stranger(rpc, on.multicall(*(on.deposit(c.deposit(DEPOSIT)) for c in many[1:])))
    # The real figures are for a seller who has been paid before.
    first = signed_claim(channel, channel.row(1))
    await send_as_stranger(rpc, on.multicall(first, on.sweep(SELLER, USDC)))
    for name, real, transaction in (
        ("exact", 98_500, pull("exact")),
        ("upto", 99_600, pull("upto")),
        ("deposit", 140_600, on.deposit(many[0].deposit(DEPOSIT))),
        ("top-up", 119_600, on.deposit(many[0].deposit(DEPOSIT))),
        ("claim of 1", 60_300, signed_claim(channel, channel.row(2))),
        ("claim of 10", 272_000, signed_claim(channel, *(c.row(1) for c in many[:10]))),
        ("claim of 100", 2_410_000, signed_claim(channel, *(c.row(2) for c in many[:100]))),
        ("sweep", 56_800, on.sweep(SELLER, USDC)),
    ):
        assert await gas(transaction) == pytest.approx(real, rel=0.03), name
