import pytest
from msgspec.structs import replace
from solders.keypair import Keypair
from solders.message import MessageV0
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.system_program import transfer
from solders.transaction import VersionedTransaction

from tests.support.solana_cluster import (
    BUYER,
    PAYLOADS,
    TREASURY,
    USDC,
    put_tokens,
    vector_key,
)
from tests.support.solana_payloads import ACCEPTED, REFUSED, read
from tollway.chains.ports import Depth, Refusal
from tollway.chains.solana.addresses import TOKEN, token_account
from tollway.messages.calls import Pull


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


async def test_a_gas_key_signs_no_stored_transaction_that_the_scheme_would_refuse(vector_cluster):
    payload, terms = read(next(iter(ACCEPTED.values())))
    payment = vector_cluster.verifier.parse(payload, terms).payment
    signed = VersionedTransaction.from_bytes(payment.authorization).message
    gas = signed.account_keys[0]
    drain = transfer({"from_pubkey": gas, "to_pubkey": BUYER.pubkey(), "lamports": 10**6})
    message = MessageV0.try_compile(gas, [drain], [], signed.recent_blockhash)
    stored = bytes(VersionedTransaction.populate(message, [Signature.default()]))

    with pytest.raises(Refusal, match=r"sign|instructions"):
        await vector_cluster.make("pull", Pull(replace(payment, authorization=stored)))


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


async def test_funds_name_the_payments_that_the_balance_already_lacks(cluster):
    landed, waiting = await cluster.pull(10_000), await cluster.pull(20_000)
    await cluster.make("pull", landed)

    funds = await cluster.verifier.funds(landed.payment.payer, [landed.payment, waiting.payment])

    assert (funds.balance, funds.spent) == (9_990_000, {landed.payment.identity})
