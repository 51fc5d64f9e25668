"""Our instructions against those that the real programs took."""

import pytest
from solders.instruction import Instruction
from solders.pubkey import Pubkey

from tests.support.solana_cluster import (
    BUYER,
    CCTP,
    GAS,
    NETWORK,
    TREASURY,
    USDC,
    vector_key,
)
from tests.support.solana_payloads import BURN, PROGRAMS, part
from tollway.chains.solana import adapter, cctp, tokens
from tollway.chains.solana.addresses import ASSOCIATED_TOKEN, SYSTEM, TOKEN, token_account
from tollway.chains.solana.tokens import readonly, writable
from tollway.clock import wall_clock
from tollway.messages.calls import MintTarget

EVENT = vector_key("event").pubkey()


def ours(step):
    if step == "burn":
        return PROGRAMS.burn(BURN, GAS.pubkey(), EVENT)
    if step == "mint":
        fees_to = Pubkey.from_string(CCTP["accountsBefore"]["feeRecipient"])
        return PROGRAMS.mint(
            part(step, "message"), part(step, "attestation"), GAS.pubkey(), fees_to
        )
    arguments = cctp.sized(part(step, "attestation")) + cctp.sized(part(step, "destinationMessage"))
    return PROGRAMS.reclaim(GAS.pubkey(), EVENT, arguments)


@pytest.mark.parametrize("step", ["burn", "mint", "reclaim"])
def test_our_instructions_equal_the_vectors(step):
    instruction, expected = ours(step), CCTP[step]["instruction"]

    assert str(instruction.program_id) == expected["program"]
    assert instruction.data.hex() == expected["data"]
    assert [(str(m.pubkey), m.is_signer, m.is_writable) for m in instruction.accounts] == [
        (each["address"], each["signer"], each["writable"]) for each in expected["accounts"]
    ]


def test_token_instructions_keep_their_bytes_and_accounts():
    owner, wallet = TREASURY.pubkey(), BUYER.pubkey()
    source, destination = token_account(owner, USDC), token_account(wallet, USDC)

    assert tokens.transfer(USDC, owner, wallet, 2**63 + 1) == Instruction(
        TOKEN,
        bytes.fromhex("0c 0100000000000080 06"),
        [writable(source), readonly(USDC), writable(destination), readonly(owner, signer=True)],
    )
    named = map(readonly, (wallet, USDC, SYSTEM, TOKEN))
    assert tokens.open_account(USDC, owner, wallet) == Instruction(
        ASSOCIATED_TOKEN, b"\x01", [writable(owner, signer=True), writable(destination), *named]
    )


def test_the_released_base58_module_still_works():
    from tollway.chains.solana import base58

    assert (base58.encode(bytes(USDC)), base58.decode(str(USDC))) == (str(USDC), bytes(USDC))
    assert (base58.encode(b"\0\0\x3a"), base58.decode("1121")) == ("1121", b"\0\0\x3a")


def test_a_mint_is_addressed_to_the_token_account():
    target = adapter.verifier(NETWORK, None, wall_clock).mint_target(CCTP["mint"]["merchantWallet"])
    assert target == MintTarget(recipient=bytes(Pubkey.from_string(CCTP["mint"]["mintRecipient"])))
