"""Our bytes against those seen on Circle's contracts and from the stock SDKs. No chain runs."""

import json

import msgspec
import pytest
from eth_account import Account
from eth_utils import to_checksum_address
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.paths import VECTORS, unhex
from tollway.chains.cctp import FAST, Message
from tollway.chains.evm import addresses, errors
from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.calls import Calls
from tollway.chains.evm.keys import MemorySigner
from tollway.chains.evm.node import Invocation, Receipt, revert_text
from tollway.chains.evm.schemes.exact import authorization
from tollway.chains.evm.schemes.exact.payload import PayloadParser
from tollway.chains.evm.schemes.registry import scheme_of
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.evm.transactions import Fees, Market, Unsigned, hash_of
from tollway.chains.evm.usdc import domain_separator
from tollway.chains.families import known_networks
from tollway.chains.ports import Misconfigured, Refusal, StaleAttestation, Terms
from tollway.messages.calls import Burn, Mint, MintTarget, Pull, Transfer

CCTP = json.loads((VECTORS / "cctp-evm.json").read_text())
WIRE = json.loads((VECTORS / "x402-wire.json").read_text())["cases"]
EIP_3009 = [case for case in WIRE if case["name"] != "v2-permit2"]
[PERMIT2] = [case["body"]["paymentPayload"]["payload"] for case in WIRE if case not in EIP_3009]
TREASURY, PULLER, SELLER = (CCTP["throwawayKeys"][n] for n in ("treasury", "puller", "seller"))

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def network_of(network_id):
    ours = {"id": network_id, "rpcUrls": ["http://127.0.0.1:1"]}
    ours |= {"treasury": TREASURY["address"], "gasAddresses": [PULLER["address"]]}
    return msgspec.convert(known_networks()[network_id] | ours, EvmNetwork)


SOURCE, DESTINATION = (network_of(CCTP["setup"][e]["network"]) for e in ("source", "destination"))
AT_SOURCE, AT_DESTINATION = Calls(Accounts.of(SOURCE)), Calls(Accounts.of(DESTINATION))


def invocation_in(vector):
    return Invocation(vector["to"], unhex(vector["calldata"]))


def receipt_of(*vectors, first_index=0):
    place = {"transactionHash": "0x" + "ab" * 32, "blockNumber": "0x1"}
    logs = enumerate((log for vector in vectors for log in vector["logs"]), first_index)
    return Receipt.read(
        place
        | {"blockHash": "0x1", "from": vectors[0]["from"], "status": "0x1", "gasUsed": "0x1"}
        | {"logs": [log | place | {"logIndex": hex(index)} for index, log in logs]}
    )


def parse(payload, terms, network=SOURCE):
    return PayloadParser(network, Accounts.of(network)).parse(payload, terms)


def payment_in(vector):
    terms = Terms(
        asset=SOURCE.usdc,
        pay_to=vector["message"]["to"],
        amount=int(vector["message"]["value"]),
        max_timeout_seconds=60,
        extra={"name": "USDC", "version": "2"},
    )
    return {"signature": vector["signature"], "authorization": vector["message"]}, terms


PAYLOAD, TERMS = payment_in(CCTP["eip3009"]["pullVrs"])


def with_fields(**fields):
    return PAYLOAD | {"authorization": PAYLOAD["authorization"] | fields}


def burn_of(case):
    sent = Message.decode(unhex(case["sentMessage"]))
    return Burn(
        amount=sent.amount,
        destination_domain=sent.destination_domain,
        target=MintTarget(
            recipient=sent.mint_recipient, caller=sent.destination_caller, hook=sent.hook
        ),
        max_fee=sent.max_fee,
        fast=sent.min_finality_threshold == FAST,
    )


def mint_of(case):
    message, attestation = unhex(case["attestedMessage"]), unhex(case["attestation"])
    return Mint(message=message, attestation=attestation, wallet=SELLER["address"])


# Calldata and proofs


@pytest.mark.parametrize("case", CCTP["transfers"], ids=lambda case: case["name"])
def test_burns_and_mints_equal_those_on_circles_contracts(case):
    burn, mint = burn_of(case), mint_of(case)

    assert AT_SOURCE.invocation(burn) == invocation_in(case["burn"])
    assert AT_SOURCE.proof(receipt_of(case["burn"]), burn).message == unhex(case["sentMessage"])
    assert AT_DESTINATION.invocation(mint) == invocation_in(case["mint"])
    minted = AT_DESTINATION.proof(receipt_of(case["mint"]), mint)
    assert minted.amount == int(case["recipientGained"])


def test_pulls_transfers_and_approvals_equal_those_on_the_real_token():
    by_vrs, by_bytes = CCTP["eip3009"]["pullVrs"], CCTP["eip3009"]["pullBytes"]
    pull = Pull(parse(*payment_in(by_vrs)).payment)
    transfer = Transfer(recipient=SELLER["address"].lower(), amount=1_000_000)
    pairs = ((pull, by_vrs), (transfer, CCTP["transfer"]), (AT_SOURCE.approval(0), CCTP["approve"]))

    for call, vector in pairs:
        assert AT_SOURCE.invocation(call) == invocation_in(vector)
        proven = [other for _, other in pairs if AT_SOURCE.proof(receipt_of(other), call)]
        assert proven == [vector]
    other = scheme_of(parse(*payment_in(by_bytes)).payment)
    assert other.invocation_by_bytes(AT_SOURCE.usdc) == invocation_in(by_bytes)


def test_the_released_names_give_the_same_bytes():
    from tollway.chains.evm.payment import Authorization

    from tollway.chains.evm.transactions import Key

    by_vrs, by_bytes = CCTP["eip3009"]["pullVrs"], CCTP["eip3009"]["pullBytes"]
    first, second = (Authorization.of(parse(*payment_in(v)).payment) for v in (by_vrs, by_bytes))
    usdc, key = AT_SOURCE.usdc, MemorySigner(PULLER["key"])
    unsigned = Unsigned(chain_id=1, nonce=2, fees=Fees(4, 3), gas=5, call=usdc.pull(first))

    assert unsigned.call == invocation_in(by_vrs)
    assert usdc.pull_by_bytes(second) == invocation_in(by_bytes)
    assert usdc.is_spent(first).data.hex().startswith("e94a0102")
    raw = Key(PULLER["key"]).sign(unsigned)
    assert (Unsigned.within(raw), Account.recover_transaction(raw)) == (unsigned, key.address)


def test_effects_that_share_a_transaction_have_their_own_lasting_event_ids():
    mints = [case["mint"] for case in CCTP["transfers"]]

    def proofs(first_index):
        receipt = receipt_of(*mints, first_index=first_index)
        return [AT_DESTINATION.proof(receipt, mint_of(case)) for case in CCTP["transfers"]]

    assert len({proof.event_id for proof in proofs(0)}) == len(mints)
    assert proofs(0) == proofs(40)


def test_events_of_another_contract_prove_nothing():
    vector = CCTP["transfer"]
    imitation = vector | {"logs": [log | {"address": SELLER["address"]} for log in vector["logs"]]}
    transfer = Transfer(recipient=SELLER["address"], amount=1_000_000)

    assert AT_SOURCE.proof(receipt_of(imitation), transfer) is None


def test_a_call_that_would_lose_money_or_leave_no_proof_is_not_encoded():
    case = CCTP["transfers"][0]
    unpadded = replace(burn_of(case), target=MintTarget(recipient=unhex(SELLER["address"])))
    misdirected = replace(mint_of(case), wallet=PULLER["address"])

    for call in (unpadded, misdirected, Transfer(recipient=SELLER["address"], amount=0)):
        with pytest.raises(Refusal, match=errors.BAD_CALL):
            AT_SOURCE.invocation(call)


# Reverts


def test_revert_texts_are_read_whatever_their_padding():
    for name in ("rpcErrorExample", "rpcErrorWithNonZeroPadding"):
        example = CCTP["reverts"][name]
        assert f"execution reverted: {revert_text(example['data'])}" == example["message"]


def test_only_the_reverts_that_time_can_mend_are_retried():
    def healing(kind, judge):
        texts = {case["revert"] for case in CCTP["reverts"][kind]} - {None}
        return {text for text in texts if judge(text).can_heal}

    barred = {"Pausable: paused", "Blacklistable: account is blacklisted"}
    assert healing("pull", authorization.Authorization.refusal) == barred | {
        "FiatTokenV2: authorization is not yet valid"
    }
    assert healing("burn", errors.of_payout) == barred | {
        "Denylistable: account is on denylist",
        "ERC20: transfer amount exceeds allowance",
        "ERC20: transfer amount exceeds balance",
        # The payout is made again meanwhile, so its seller need not be told of a failure.
        "Insufficient max fee",
    }
    assert healing("mint", errors.of_payout) == barred | {
        "FiatToken: mint amount exceeds minterAllowance"
    }
    assert isinstance(errors.of_payout("Message expired and must be re-signed"), StaleAttestation)


# Payloads


@pytest.mark.parametrize("case", EIP_3009, ids=lambda case: case["name"])
def test_what_the_stock_sdks_send_is_accepted(case):
    asked = case["body"]["paymentRequirements"]
    network = network_of(asked["network"].replace("base-sepolia", SOURCE.id))
    terms = Terms(
        asset=asked["asset"],
        pay_to=asked["payTo"],
        amount=int(asked.get("amount") or asked["maxAmountRequired"]),
        max_timeout_seconds=asked["maxTimeoutSeconds"],
        extra=asked["extra"],
    )

    offer = parse(case["body"]["paymentPayload"]["payload"], terms, network)

    assert offer.signature_checked
    assert offer.payment.payer == case["payer"]
    digest = scheme_of(offer.payment).digest(domain_separator(network))
    assert digest == unhex(case["eip712Digest"])


def test_letter_case_spaces_and_json_numbers_change_nothing():
    fields = PAYLOAD["authorization"]
    spelled = with_fields(
        **{"from": fields["from"].upper(), "to": f" {fields['to'].lower()}\n"},
        nonce=fields["nonce"].upper(),
        value=int(fields["value"]),
        validAfter=0,
    ) | {"signature": PAYLOAD["signature"].upper()}
    terms = replace(TERMS, asset=TERMS.asset.lower(), extra={"name": "USDC", "version": 2})

    assert parse(spelled, terms) == parse(PAYLOAD, TERMS)


@pytest.mark.parametrize("form", ["highS", "vZeroOrOne"])
def test_another_form_of_the_signature_is_the_same_payment_but_unproven(form):
    signature = CCTP["eip3009"]["refusedFormsOfPullVrsSignature"][form]

    offer = parse(PAYLOAD | {"signature": signature}, TERMS)

    assert not offer.signature_checked
    assert offer.payment.identity == parse(PAYLOAD, TERMS).payment.identity


@pytest.mark.parametrize(
    ("payload", "terms", "code", "named"),
    [
        (PAYLOAD, {"asset": DESTINATION.usdc}, errors.ASSET, SOURCE.usdc),
        (PAYLOAD, {"pay_to": SELLER["address"]}, errors.RECIPIENT, "payTo"),
        (PAYLOAD, {"amount": 999_999}, errors.VALUE, "999999"),
        (with_fields(value="0"), {"amount": 0}, errors.BAD_TERMS, "amount"),
        (PAYLOAD, {"extra": {}}, errors.NO_DOMAIN, "name"),
        (PAYLOAD, {"extra": {"name": "USD Coin", "version": "2"}}, errors.TOKEN_NAME, "USDC"),
        (PAYLOAD, {"extra": {"name": "USDC", "version": "1"}}, errors.TOKEN_VERSION, "2"),
        (PAYLOAD, {"extra": {"assetTransferMethod": "permit2"}}, errors.PAYLOAD_TYPE, "Permit2"),
        (PERMIT2, {}, errors.PAYLOAD_TYPE, "Permit2"),
        (with_fields(**{"from": TREASURY["address"]}), {}, errors.BAD_PAYLOAD, "own"),
        (with_fields(**{"from": PULLER["address"]}), {}, errors.BAD_PAYLOAD, "own"),
        (with_fields(nonce="0x01"), {}, errors.BAD_PAYLOAD, "nonce"),
        (with_fields(value=1e6), {}, errors.BAD_PAYLOAD, "value"),
        (with_fields(validAfter=True), {}, errors.BAD_PAYLOAD, "validAfter"),
        (with_fields(validBefore=str(2**256)), {}, errors.BAD_PAYLOAD, "validBefore"),
        (PAYLOAD | {"signature": "0x" + "00" * 9000}, {}, errors.BAD_PAYLOAD, "8192"),
        (PAYLOAD | {"signature": "0x" + "6492" * 16}, {}, errors.SIGNATURE, "6492"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_has_the_protocols_reason_and_names_the_cause(payload, terms, code, named):
    with pytest.raises(Refusal) as refusal:
        parse(payload, replace(TERMS, **terms))

    assert refusal.value.code == code
    assert named in refusal.value.detail


WORDS = st.sampled_from([0, 1, 32, 96, 128, 2**63, 2**64, 2**255, 2**256 - 1])
WRAPPERS = st.lists(WORDS, max_size=8).map(
    lambda words: "0x" + "".join(f"{word:064x}" for word in words) + "6492" * 16
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | WORDS.map(str),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)
SIGNATURES = WRAPPERS | st.binary(min_size=64, max_size=64).map(lambda rs: f"0x{rs.hex()}1b")


@seeded
@given(
    fields=st.dictionaries(st.sampled_from(list(PAYLOAD["authorization"])), ANYTHING, max_size=1),
    signature=st.just(PAYLOAD["signature"]) | SIGNATURES | ANYTHING,
    extra=st.dictionaries(st.sampled_from(["name", "version"]), ANYTHING, max_size=1),
)
def test_any_payload_is_refused_or_is_proven_only_if_unchanged(fields, signature, extra):
    payload = with_fields(**fields) | {"signature": signature}
    try:
        offer = parse(payload, replace(TERMS, extra=TERMS.extra | extra))
    except Refusal:
        return
    assert not offer.signature_checked or offer == parse(PAYLOAD, TERMS)
    assert AT_SOURCE.invocation(Pull(offer.payment)).to == SOURCE.usdc


# Addresses and transactions


@seeded
@given(st.binary(min_size=20, max_size=20))
def test_an_address_is_spelled_as_in_eip_55(data):
    assert addresses.address("0X" + data.hex().upper()) == to_checksum_address(data)


@pytest.mark.parametrize(
    ("wallet", "cause"),
    [
        (addresses.ZERO, "no one holds"),
        ("0x" + "dead".rjust(40, "0"), "no one holds"),
        (SOURCE.token_messenger, "lost"),
        (SELLER["address"][:-1] + "5", "mistyped"),
    ],
)
def test_a_wallet_where_money_would_be_lost_is_refused(wallet, cause):
    with pytest.raises(ValueError, match=cause):
        AT_SOURCE.accounts.wallet(wallet)


def test_a_bad_address_in_the_settings_is_named():
    with pytest.raises(Misconfigured, match="tokenMessenger: expected an EVM address"):
        Accounts.of(replace(SOURCE, token_messenger="0x12"))
    with pytest.raises(Misconfigured, match="gasAddresses"):
        Accounts.of(replace(SOURCE, gas_addresses=(SOURCE.treasury.lower(),)))


@settings(seeded, max_examples=60)
@given(nonce=st.integers(0, 2**40), tip=st.integers(0, 10**12), data=st.binary(max_size=400))
def test_we_sign_the_same_bytes_as_eth_account(nonce, tip, data):
    fees, call = Fees(cap=2 * tip, tip=tip), Invocation(SOURCE.usdc, data)
    ours = Unsigned(chain_id=84532, nonce=nonce, fees=fees, gas=130_000, call=call)
    fields = {"chainId": 84532, "nonce": nonce, "gas": 130_000, "to": call.to, "data": data}
    fields |= {"maxFeePerGas": fees.cap, "maxPriorityFeePerGas": fees.tip}
    theirs = Account.sign_transaction(fields, PULLER["key"])

    raw = ours.with_signature(MemorySigner(PULLER["key"]).sign_digest(ours.digest()))

    assert (raw, hash_of(raw)) == (theirs.raw_transaction, theirs.hash.to_0x_hex())
    assert Unsigned.within(raw) == ours


@seeded
@given(*[st.integers(0, 600 * 10**9)] * 4)
def test_a_bump_satisfies_geth_or_stops_at_the_ceiling(cap, tip, base_fee, market_tip):
    ceiling = SOURCE.max_fee_per_gas_wei
    old = Fees(cap, tip).under(ceiling)

    new = Market(base_fee, market_tip).bump(old, SOURCE)

    assert new.tip <= new.cap <= ceiling
    assert new.replaces(old) or new.cap == ceiling
    if new.replaces(old):
        assert new.cap * 10 >= old.cap * 11
        assert new.tip * 10 >= old.tip * 11
        assert new.tip > old.tip
