"""What stock sellers sent for `batch-settlement`, and the digests and calls that go with it."""

import copy
import json
from random import Random

import pytest
from coincurve.utils import GROUP_ORDER_INT
from msgspec.structs import replace

from tests.support.paths import ROOT
from tollway.chains.channel_ports import RefundRequest, SweepRequest, VoucherRequest
from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.keys import MemorySigner
from tollway.chains.evm.node import Log, Receipt
from tollway.chains.evm.schemes import eip3009
from tollway.chains.evm.schemes.batch import claim, wire
from tollway.chains.evm.schemes.batch.authorizers import EvmAuthorizers, authorizer
from tollway.chains.evm.schemes.batch.deposit import DepositAuthorization
from tollway.chains.evm.schemes.batch.payload import PayloadParser
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.evm.usdc import domain_separator
from tollway.chains.ports import Refusal
from tollway.gateway.protocols import x402
from tollway.saga.channels.calls import Claim
from tollway.saga.channels.contract import Claimed

VECTORS = json.loads((ROOT / "tests/vectors/x402-schemes.json").read_text())
CASES = [case for case in VECTORS["cases"] if case["name"].startswith("batch-")]
USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e"
NETWORK = EvmNetwork(
    id="eip155:84532",
    name="Base Sepolia",
    testnet=True,
    domain=6,
    decimals=6,
    block_seconds=2,
    rpc_urls=("http://127.0.0.1:1",),
    usdc=USDC,
    eip712_name="USDC",
    token_messenger="0x" + "11" * 20,
    message_transmitter="0x" + "22" * 20,
    treasury="0x" + "33" * 20,
    gas_addresses=("0x" + "44" * 20,),
)
PARSER = PayloadParser(NETWORK, Accounts.of(NETWORK))


def parse(body):
    request = x402.read_request(json.dumps(body).encode())
    terms = x402.terms_of(request.payment_requirements)
    return PARSER.parse(request.payment_payload.payload, terms)


def body_of(name):
    return copy.deepcopy(next(c for c in CASES if c["name"] == name)["calls"][-1]["request"])


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['name']} {case['sdk']}")
def test_what_stock_sellers_send_is_read_with_its_digests(case):
    request = parse(case["calls"][-1]["request"])
    kinds = {"claim": Claim, "settle": SweepRequest, "refund": RefundRequest}
    sent = case["calls"][-1]["request"]["paymentPayload"]["payload"]["type"]
    assert isinstance(request, kinds.get(sent, VoucherRequest))
    if digest := case.get("voucherDigest"):
        assert "0x" + wire.voucher_digest(84532, request.row).hex() == digest
    if digest := case.get("depositDigest"):
        deposit = DepositAuthorization.of(request.deposit.payment)
        assert "0x" + deposit.digest(domain_separator(NETWORK)).hex() == digest
        assert request.deposit.signature_checked
        assert request.deposit.payment.identity.endswith(case["depositNonce"])


def test_letter_case_spaces_and_unknown_keys_change_nothing():
    def untidy(value):
        if isinstance(value, dict):
            return {key: untidy(each) for key, each in value.items()} | {"note": "x"}
        return f" {value.upper()}\r\n" if isinstance(value, str) else value

    body = body_of("batch-deposit")
    clean = parse(body)
    body["paymentPayload"]["payload"] = untidy(body["paymentPayload"]["payload"])
    assert parse(body) == clean


@pytest.mark.parametrize(
    ("name", "path", "value", "code"),
    [
        ("deposit", "type", "charge", "payload_type"),
        ("deposit", "channelConfig.salt", "0x" + "01" * 32, "channel_id_mismatch"),
        ("deposit", "channelConfig.token", "0x" + "55" * 20, "token_mismatch"),
        ("deposit", "channelConfig.withdrawDelay", 899, "withdraw_delay_out_of_range"),
        ("deposit", "channelConfig.payer", NETWORK.treasury, "deposit_payload"),
        ("deposit", "voucher.maxClaimableAmount", "10001", "voucher_signature"),
        ("deposit", "deposit.amount", "0", "deposit_payload"),
        ("deposit", "deposit.amount", str(2**63), "deposit_payload"),
        ("deposit", "deposit.authorization", {}, "erc3009_authorization_required"),
        ("claim", "claims", [], "claim_payload"),
        ("claim", "claims", "all", "claim_payload"),
        ("claim", "claims.0.totalClaimed", "111001", "claim_payload"),
        ("claim", "claims.0.signature", "0x00", "voucher_signature"),
        ("sweep", "receiver", None, "settle_payload"),
        ("refund-by-buyer", "amount", "0", "refund_amount_invalid"),
        ("refund-by-buyer", "claims.0.totalClaimed", -1, "refund_payload"),
    ],
)
def test_a_wrong_field_is_named(name, path, value, code):
    body = body_of(f"batch-{name}")
    *parents, last = (int(part) if part.isdigit() else part for part in path.split("."))
    place = body["paymentPayload"]["payload"]
    for part in parents:
        place = place[part]
    place[last] = value
    with pytest.raises(Refusal, match=f"^invalid_batch_settlement_evm_{code}: "):
        parse(body)


async def test_one_key_signs_for_each_merchant_under_its_own_address_alone():
    random = Random(1)
    keys = [MemorySigner(f"{random.randrange(1, GROUP_ORDER_INT):064x}") for _ in range(2)]
    held = await EvmAuthorizers.of(keys)
    owners = {authorizer(k, m): m for k in held.public_keys for m in ("mer_1", "mer_2", "mer_3")}
    assert len(owners.keys() - {key.address for key in keys}) == 6

    for address, merchant in owners.items():
        for digest in (random.randbytes(32) for _ in range(8)):
            assert eip3009.is_signed_by(address, digest, await held.sign(merchant, address, digest))
        with pytest.raises(Refusal, match="authorizer_not_configured"):
            await held.sign("mer_4", address, bytes(32))


def test_an_authorizers_address_never_changes():
    """Each channel's id covers it."""
    generator = "0279be667ef9dcbbac55a06295ce870b07029bfcdb2dce28d959f2815b16f81798"
    assert authorizer(generator, "mer_1") == "0x7e9505de7469CfE5dE8dB55141CBED3257ECa566"


def test_a_claim_is_proven_only_by_its_own_event():
    row = parse(body_of("batch-claim")).rows[0]

    def proof(start, total, *, emitter=wire.CONTRACT, usdc=USDC, **changes):
        place = {"transaction_hash": "0xab", "block_number": 7}
        topics = (wire.CLAIMED, wire.id_bytes(row.channel_id), bytes(32))
        data = (30).to_bytes(32) + (50).to_bytes(32)
        log = Log(address=emitter, topics=topics, data=data, log_index=0, **place)
        receipt = Receipt(block_hash="0x1", sender="", status=1, gas_used=1, logs=(log,), **place)
        event = Claimed(
            channel_id=row.channel_id, start=start, total=total, tx_hash="0xab", height=7
        )
        payment = replace(claim.payment_of(84532, row.config, event), **changes)
        return claim.proof(usdc, receipt, payment)

    assert proof(20, 50).amount == 30
    assert (proof(25, 50).amount, proof(25, 50).event_id) == (25, proof(20, 50).event_id)
    assert proof(19, 50) is proof(20, 49) is None
    assert proof(20, 50, emitter=USDC) is proof(20, 50, usdc=NETWORK.treasury) is None
    assert proof(20, 50, amount=31) is proof(20, 50, pay_to=NETWORK.treasury) is None
