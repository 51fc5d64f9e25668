"""The model against what Circle's own source did with the same instructions."""

import struct

import pytest
from coincurve import PrivateKey
from eth_hash.auto import keccak
from solders.compute_budget import set_compute_unit_limit
from solders.instruction import AccountMeta, Instruction
from solders.message import MessageV0
from solders.pubkey import Pubkey
from solders.transaction import VersionedTransaction

from tests.support.solana_cluster import (
    CCTP,
    GAS,
    TREASURY,
    USDC,
    message_to,
    new_ledger,
    patch,
    put_tokens,
    vector_key,
)
from tollway.chains.solana.cctp import sized
from tollway.chains.solana.errors import cause
from tollway.devnet.solana.cctp_state import MESSENGER

KEYS = {key.pubkey(): key for key in (GAS, TREASURY, vector_key("event"), vector_key("merchant"))}
MERCHANT = vector_key("merchant").pubkey()
MERCHANT_TOKENS = Pubkey.from_string(CCTP["mint"]["mintRecipient"])
PDA = {name: Pubkey.from_string(each["address"]) for name, each in CCTP["pdas"].items()}
NONCE = bytes.fromhex(CCTP["mint"]["message"])[12:44]
FAILURES = {each["case"]: each for each in CCTP["failures"]}
PROGRAMS = CCTP["programs"] | {"Token": "Tokenkeg", "System": "1" * 32}


class Bench:
    """A ledger in the state that the vectors start from."""

    def __init__(self):
        self.ledger = new_ledger()
        self.bank = self.ledger.bank
        before = dict(CCTP["accountsBefore"])
        put_tokens(self.bank, Pubkey.from_string(before.pop("feeRecipient")), 0)
        put_tokens(self.bank, MERCHANT, 0)
        for each in before.values():
            if isinstance(each, dict):
                address, owner = map(Pubkey.from_string, (each["address"], each["owner"]))
                self.bank.create(address, owner, bytes.fromhex(each["data"]))

    def run(self, step, *, data=None, edit=None, units=400_000, **accounts):
        vector = CCTP[step]["instruction"]
        metas = [
            AccountMeta(
                accounts.get(each["name"]) or Pubkey.from_string(each["address"]),
                each["signer"],
                each["writable"],
            )
            for each in vector["accounts"]
        ]
        call = Instruction(
            Pubkey.from_string(vector["program"]),
            data or bytes.fromhex(vector["data"]),
            edit(metas) if edit else metas,
        )
        self.ledger.skip(1, 0)
        blockhash = self.ledger.blockhash(self.ledger.height)
        instructions = [set_compute_unit_limit(units), call]
        message = MessageV0.try_compile(GAS.pubkey(), instructions, [], blockhash)
        signers = message.account_keys[: message.header.num_required_signatures]
        return self.ledger.process(VersionedTransaction(message, [KEYS[key] for key in signers]))

    def burn(self, amount=10**6, domain=6, recipient=b"\x01" * 32, max_fee=0, **accounts):
        arguments = struct.pack("<QI32s32xQI", amount, domain, recipient, max_fee, 2000)
        return self.run("burn", data=bytes.fromhex("d73c3d2e723780b0") + arguments, **accounts)

    def receive(self, message, attestation, **accounts):
        data = bytes.fromhex("26907fe11fe1ee19") + sized(message) + sized(attestation)
        return self.run("mint", data=data, **accounts)

    def mint(self, to=MERCHANT_TOKENS, passed=None, attest=lambda m: attested(m), **fields):
        message = message_to(to, nonce=NONCE, **fields)
        return self.receive(message, attest(message), recipient_token_account=passed or to)

    def after(self, _):
        return self

    def with_bytes(self, account, offset, data):
        patch(self.bank, PDA[account], offset, data)
        return self

    def aged_burn(self, seconds):
        self.run("burn")
        created_at = self.bank.clock.unix_timestamp - seconds
        self.ledger.block_time = lambda height: created_at + seconds
        patch(self.bank, vector_key("event").pubkey(), 40, struct.pack("<q", created_at))
        return self


def attested(message):
    keys = [PrivateKey(vector_key(name).secret()) for name in CCTP["attesters"]["names"]]
    keys.sort(key=lambda key: keccak(key.public_key.format(False)[1:])[12:])
    signatures = [key.sign_recoverable(keccak(message), hasher=None) for key in keys]
    return b"".join(each[:64] + bytes([each[64] + 27]) for each in signatures)


def of_another_message(_):
    return attested(b"another message")


def inner(record):
    return [
        {
            "stackHeight": c.stack_height,
            "program": record.keys[c.program_index],
            "data": c.data.hex(),
        }
        for c in record.inner[-1]
    ]


@pytest.fixture
def bench():
    return Bench()


@pytest.mark.parametrize(
    ("step", "made"), [("burn", "message_sent_event_data"), ("mint", "used_nonce")]
)
def test_it_makes_the_same_inner_calls_and_accounts(bench, step, made):
    bench.ledger.block_time = lambda height: 1_700_000_000
    record = bench.run(step)

    assert inner(record) == CCTP[step]["innerInstructions"]
    [address] = [a["address"] for a in CCTP[step]["instruction"]["accounts"] if a["name"] == made]
    account = bench.bank.get(Pubkey.from_string(address))
    assert CCTP[step]["accountsAfter"][made] == {
        "owner": str(account.owner),
        "lamports": account.lamports,
        "data": account.data.hex(),
    }


def test_a_fast_mint_pays_the_fee_first(bench, monkeypatch):
    monkeypatch.setattr("tollway.devnet.solana.ledger.FIRST_SLOT", 0)  # It expires at slot 1001.
    vector = CCTP["mintWithFee"]
    message, attestation = bytes.fromhex(vector["message"]), bytes.fromhex(vector["attestation"])

    record = bench.receive(message, attestation, used_nonce=Pubkey.from_string(vector["usedNonce"]))

    assert inner(record) == vector["innerInstructions"]


def test_reclaiming_closes_the_event_account(bench):
    record = bench.aged_burn(432_000).run("reclaim")

    assert record.after.lamports[0] - record.before.lamports[0] == 3_869_760 - 5000
    assert bench.bank.get(vector_key("event").pubkey()) is None


OTHER_MINT = Pubkey(b"\x07" * 32)
CASES = {
    "burn: amount 0": lambda b: b.burn(amount=0),
    "burn: max_fee equals amount": lambda b: b.burn(amount=5, max_fee=5),
    "burn: zero mint_recipient": lambda b: b.burn(recipient=bytes(32)),
    "burn: domain differs from remote_token_messenger": lambda b: b.burn(domain=3),
    "burn: more than the balance": lambda b: b.burn(amount=100_000_001),
    "burn: over the per-message limit": lambda b: b.burn(amount=10**9 + 1),
    "burn: owner denylisted": lambda b: b.after(
        b.bank.create(PDA["denylist_account"], MESSENGER, bytes(40))
    ).burn(),
    "burn: max_fee under the minimum fee": lambda b: b.with_bytes(
        "token_messenger", 173, b"\x01"
    ).burn(),
    "burn: transmitter paused": lambda b: b.with_bytes("message_transmitter", 136, b"\x01").burn(),
    "burn: minter paused": lambda b: b.with_bytes("token_minter", 72, b"\x01").burn(),
    "burn: no such destination domain": lambda b: b.burn(
        domain=99, remote_token_messenger=OTHER_MINT
    ),
    "burn: event account used again": lambda b: b.after(b.burn()).burn(),
    "mint: mintRecipient is a wallet": lambda b: b.mint(to=TREASURY.pubkey()),
    "mint: token account not created yet": lambda b: b.after(
        b.bank.put(MERCHANT_TOKENS, None)
    ).mint(),
    "mint: mintRecipient is a wallet and its token account is passed": lambda b: b.mint(
        to=MERCHANT, passed=MERCHANT_TOKENS
    ),
    "mint: recipient frozen": lambda b: b.after(
        put_tokens(b.bank, MERCHANT, 0, frozen=True)
    ).mint(),
    "mint: recipient holds another token": lambda b: b.after(
        put_tokens(b.bank, MERCHANT, 0, mint=OTHER_MINT, address=MERCHANT_TOKENS)
    ).mint(),
    "mint: transmitter paused": lambda b: b.with_bytes("message_transmitter", 136, b"\x01").mint(),
    "mint: minter paused": lambda b: b.with_bytes("token_minter", 72, b"\x01").mint(),
    "mint: one signature": lambda b: b.mint(attest=lambda m: attested(m)[:65]),
    "mint: signatures in descending order": lambda b: b.mint(
        attest=lambda m: attested(m)[65:] + attested(m)[:65]
    ),
    "mint: attestation of another message": lambda b: b.mint(attest=of_another_message),
    "mint: other destinationCaller": lambda b: b.mint(destination_caller=b"\x01" * 32),
    "mint: other destination domain": lambda b: b.mint(destination_domain=3),
    "mint: expirationBlock equals the slot": lambda b: b.mint(expiration_block=b.burn().slot + 1),
    "mint: fee over maxFee": lambda b: b.mint(fee_executed=101),
    "mint: unknown sender": lambda b: b.mint(sender=b"\x01" * 32),
    "mint: finality 499": lambda b: b.mint(finality_threshold_executed=499),
    "mint: delivered before": lambda b: b.after(b.mint()).mint(),
    "reclaim: one second early": lambda b: b.aged_burn(431_999).run("reclaim"),
    "reclaim: other payee": lambda b: b.aged_burn(432_000).run("reclaim", payee=MERCHANT),
}


@pytest.mark.parametrize("case", FAILURES)
def test_it_fails_as_the_real_programs_do_and_only_the_fee_is_gone(bench, case):
    expected, record = FAILURES[case], CASES[case](bench)

    assert record.err == {"InstructionError": [1, {"Custom": expected["custom"]}]}
    assert cause(record.err, record.logs) == expected["name"]
    first_failure = next(line for line in record.logs if " failed: " in line)
    assert first_failure.startswith(f"Program {PROGRAMS[expected['firstFailingProgram']]}")
    before = record.before.lamports
    assert record.after.lamports == [before[0] - record.fee, *before[1:]]
    assert record.after.tokens == record.before.tokens


@pytest.mark.parametrize("step", ["burn", "mint"])
def test_no_account_may_be_another_lose_a_right_or_be_left_out(step):
    def variants(metas):
        yield metas[:-1]
        for index, meta in enumerate(metas):
            changes = [AccountMeta(USDC if meta.pubkey != USDC else MERCHANT, False, True)]
            if meta.pubkey != GAS.pubkey():  # As fee payer it signs and is written anyway.
                changes += [AccountMeta(meta.pubkey, False, meta.is_writable)] * meta.is_signer
                changes += [AccountMeta(meta.pubkey, meta.is_signer, False)] * meta.is_writable
            for change in changes:
                yield [*metas[:index], change, *metas[index + 1 :]]

    bench, listed = Bench(), []
    assert bench.run(step, edit=lambda metas: listed.extend(metas) or []).err
    # The last account only puts the program in the transaction, and Anchor does not check it.
    unchecked = {"burn": [17], "mint": [8, 19]}[step]
    for metas in variants(listed):
        if len(metas) < len(listed) or all(metas[i] == listed[i] for i in unchecked):
            assert bench.run(step, edit=lambda _, metas=metas: metas).err, metas
    assert bench.run(step).err is None


def test_a_mint_needs_more_than_the_default_compute_limit(bench):
    record = bench.run("mint", units=200_000)
    assert record.err == {"InstructionError": [1, "ComputationalBudgetExceeded"]}
