"""Our CCTP instructions against those that Circle's programs took."""

import pytest
from solders.pubkey import Pubkey

from tests.support.solana_cluster import (
    CCTP,
    GAS,
    NETWORK,
    vector_key,
)
from tests.support.solana_payloads import BURN, PROGRAMS, part
from tollway.chains.solana import adapter, cctp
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


def test_a_mint_is_addressed_to_the_token_account():
    target = adapter.verifier(NETWORK, None, wall_clock).mint_target(CCTP["mint"]["merchantWallet"])
    assert target == MintTarget(recipient=bytes(Pubkey.from_string(CCTP["mint"]["mintRecipient"])))
