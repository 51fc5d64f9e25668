from base64 import b64decode, b64encode

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.hash import Hash
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.message import MessageV0
from solders.null_signer import NullSigner
from solders.pubkey import Pubkey
from solders.transaction import VersionedTransaction

from tests.support.solana_cluster import (
    BUYER,
    GAS,
    NETWORK,
    PAYLOADS,
    TREASURY,
    USDC,
    put_tokens,
    vector_key,
)
from tollway.chains.ports import Depth, Refusal, Terms
from tollway.chains.solana import adapter, tokens
from tollway.chains.solana.addresses import LIGHTHOUSE, MEMO, TOKEN, token_account
from tollway.clock import wall_clock
from tollway.messages.calls import Pull

VERIFIER = adapter.verifier(NETWORK, None, wall_clock)
ACCEPTED = {case["name"]: case for case in PAYLOADS["valid"] + PAYLOADS["policy"]}
# The gateway compares the networks, before any adapter sees the payment.
REFUSED = {c["name"]: c for c in PAYLOADS["invalid"] if c["name"] != "network_mismatch"}
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def read(case):
    wanted = case["paymentRequirements"]
    terms = Terms(
        asset=wanted["asset"],
        pay_to=wanted["payTo"],
        amount=int(wanted.get("amount") or wanted["maxAmountRequired"]),
        max_timeout_seconds=wanted["maxTimeoutSeconds"],
        extra=wanted.get("extra", {}),
    )
    return case["paymentPayload"]["payload"], terms


PAYLOAD, TERMS = read(ACCEPTED["python"])
RAW = b64decode(PAYLOAD["transaction"])
PAYMENT = VERIFIER.parse(PAYLOAD, TERMS).payment


@pytest.fixture
def vector_cluster(cluster):
    state = PAYLOADS["state"]
    for mint in state["mints"]:
        cluster.bank.create(Pubkey.from_string(mint), TOKEN, bytes.fromhex(state["mintData"]))
    for each in state["tokenAccounts"]:
        put_tokens(
            cluster.bank,
            vector_key(each["owner"]).pubkey(),
            int(each["amount"]),
            mint=Pubkey.from_string(each["mint"]),
            frozen=each.get("frozen", False),
            delegate=vector_key(each["delegate"]).pubkey() if "delegate" in each else None,
        )
    cluster.ledger.is_recent = lambda blockhash: str(blockhash) == state["blockhash"]
    return cluster


@pytest.mark.parametrize("name", ACCEPTED)
async def test_a_valid_payload_is_accepted_and_lands(vector_cluster, name):
    case, cluster = ACCEPTED[name], vector_cluster
    payload, terms = read(case)

    payment = await cluster.verifier.check(cluster.verifier.parse(payload, terms), terms)
    mined = await cluster.make("pull", Pull(payment))

    assert (payment.identity, payment.payer) == (case["messageSha256"], case["payer"])
    assert (mined.depth, mined.proof.tx_hash) == (Depth.FINAL, case["transactionId"])
    assert cluster.usdc(TREASURY.pubkey()) == mined.proof.amount == terms.amount
    assert mined.cost == 10_001


@pytest.mark.parametrize("name", [n for n in REFUSED if REFUSED[n]["stage"] == "offline"])
def test_a_bad_payload_gets_its_reason_without_a_node(name):
    with pytest.raises(Refusal) as refusal:
        VERIFIER.parse(*read(REFUSED[name]))
    assert refusal.value.code == REFUSED[name]["reason"]


@pytest.mark.parametrize("name", [n for n in REFUSED if REFUSED[n]["stage"] != "offline"])
async def test_a_payload_that_would_fail_gets_its_reason_and_cause(vector_cluster, name):
    cause = {
        "insufficient_funds": "too little USDC",
        "frozen_source": "AccountFrozen",
        "wrong_decimals": "MintDecimalsMismatch",
        "destination_missing": "payTo .* has no USDC token account",
        "unknown_blockhash": "blockhash has expired",
    }[name]
    payload, terms = read(REFUSED[name])
    offer = vector_cluster.verifier.parse(payload, terms)

    with pytest.raises(Refusal, match=cause) as refusal:
        await vector_cluster.verifier.check(offer, terms)
    assert refusal.value.code == REFUSED[name]["reason"]


def test_junk_in_our_signature_slot_makes_no_other_payment():
    assert VERIFIER.parse(*read(ACCEPTED["python_junk_in_fee_payer_slot"])).payment == PAYMENT


def test_spaces_and_line_ends_change_nothing():
    text = PAYLOAD["transaction"]
    terms = msgspec.structs.replace(TERMS, pay_to=f" {TERMS.pay_to}\n", asset=f"{TERMS.asset} ")
    payload = {"transaction": f"{text[:76]}\r\n{text[76:]}\n", "unknown": 1}

    assert VERIFIER.parse(payload, terms).payment == PAYMENT


def test_terms_in_another_asset_are_refused():
    terms = msgspec.structs.replace(TERMS, asset=PAYLOADS["state"]["mints"][1])
    with pytest.raises(Refusal, match="mint_mismatch"):
        VERIFIER.parse(PAYLOAD, terms)


def built(*instructions, signer=BUYER):
    budget = [set_compute_unit_limit(20_000), set_compute_unit_price(5_000_000)]
    message = MessageV0.try_compile(GAS.pubkey(), [*budget, *instructions], [], Hash.default())
    transaction = VersionedTransaction(message, [NullSigner(GAS.pubkey()), signer])
    return {"transaction": b64encode(bytes(transaction)).decode()}


TRANSFER = tokens.transfer(USDC, BUYER.pubkey(), TREASURY.pubkey(), TERMS.amount)
GUARD = Instruction(LIGHTHOUSE, b"\x05\0", [tokens.readonly(GAS.pubkey())])


@pytest.mark.parametrize(
    ("instructions", "reason"),
    [
        ([TRANSFER, *[GUARD] * 5], "instructions_length"),
        ([TRANSFER, Instruction(LIGHTHOUSE, b"\x00", [])], "unknown_fourth"),
        ([TRANSFER, GUARD, GUARD, Instruction(LIGHTHOUSE, b"\x10", [])], "unknown_sixth"),
        ([Instruction(LIGHTHOUSE, b"\x00", []), TRANSFER], "no_transfer"),
        ([Instruction(MEMO, b"first", []), TRANSFER], "no_transfer"),
        ([GUARD, TRANSFER, set_compute_unit_price(10**9)], "unknown_fifth"),
    ],
)
def test_only_assertions_may_stand_around_the_transfer(instructions, reason):
    assert VERIFIER.parse(built(GUARD, GUARD, TRANSFER, GUARD), TERMS)
    with pytest.raises(Refusal, match=reason):
        VERIFIER.parse(built(*instructions), TERMS)


def test_a_payment_out_of_the_treasury_is_refused():
    pay_to = Keypair().pubkey()
    payload = built(tokens.transfer(USDC, TREASURY.pubkey(), pay_to, TERMS.amount), signer=TREASURY)
    with pytest.raises(Refusal, match="fee_payer_transferring_funds"):
        VERIFIER.parse(payload, msgspec.structs.replace(TERMS, pay_to=str(pay_to)))


@SEEDED
@given(
    st.integers(0, len(RAW) - 1),
    st.integers(0, 8),
    st.binary(max_size=8),
    st.sampled_from([0, 129]),
)
def test_no_change_to_the_bytes_makes_another_payment(place, cut, inserted, skip):
    place = min(place + skip, len(RAW))
    changed = b64encode(RAW[:place] + inserted + RAW[place + cut :]).decode()
    try:
        payment = VERIFIER.parse({"transaction": changed}, TERMS).payment
    except Refusal:
        return
    assert payment == PAYMENT


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


@SEEDED
@given(st.sampled_from(["transaction", "feePayer", "memo", "asset", "pay_to"]), JSON)
def test_any_value_in_any_field_is_a_refusal_or_the_same_payment(field, value):
    payload, terms = PAYLOAD | {field: value}, TERMS
    if field in ("asset", "pay_to"):
        terms = msgspec.structs.replace(terms, **{field: str(value)})
    terms = msgspec.structs.replace(terms, extra=terms.extra | {field: value})
    try:
        payment = VERIFIER.parse(payload, terms).payment
    except Refusal:
        return
    assert (field, payment) == ("memo", PAYMENT)


@SEEDED
@given(st.sampled_from([b"", b"\x81", RAW[:130], RAW[:133]]), st.binary(max_size=300))
def test_random_bytes_are_refused(start, rest):
    with pytest.raises(Refusal):
        VERIFIER.parse({"transaction": b64encode(start + rest).decode()}, TERMS)


@pytest.mark.parametrize(
    "text",
    [
        *("", "0x" + "11" * 20, "l" * 44, "1" * 200, "\ud800"),
        *map(str, (TREASURY.pubkey(), GAS.pubkey(), token_account(TREASURY.pubkey(), USDC))),
        *map(str, (USDC, TOKEN, Pubkey.default())),
    ],
    ids=repr,
)
def test_a_wallet_where_a_payout_would_be_lost_is_refused(text):
    with pytest.raises(ValueError, match="address"):
        VERIFIER.wallet(text)


async def test_room_takes_a_new_wallet_but_no_frozen_one_and_no_token_account(cluster):
    frozen, handed_over = Keypair().pubkey(), Keypair().pubkey()
    put_tokens(cluster.bank, frozen, 0, frozen=True)
    put_tokens(cluster.bank, BUYER.pubkey(), 0, address=token_account(handed_over, USDC))

    assert await cluster.verifier.room(str(Keypair().pubkey())) > 10**15
    for wallet, code, can_heal in [
        (frozen, "recipient_frozen", True),
        (handed_over, "recipient_account_reassigned", True),
        (token_account(BUYER.pubkey(), USDC), "recipient_not_a_wallet", False),
    ]:
        with pytest.raises(Refusal) as refusal:
            await cluster.verifier.room(str(wallet))
        assert (refusal.value.code, refusal.value.can_heal) == (code, can_heal)
