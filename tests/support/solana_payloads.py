"""The Solana vectors, read into the adapter's own types."""

from tests.support.solana_cluster import (
    CCTP,
    NETWORK,
    PAYLOADS,
)
from tollway.chains.ports import Terms
from tollway.chains.solana import cctp
from tollway.chains.solana.addresses import Addresses
from tollway.messages.calls import Burn, MintTarget

ACCEPTED = {case["name"]: case for case in PAYLOADS["valid"] + PAYLOADS["policy"]}
# The gateway compares the networks, before any adapter sees the payment.
REFUSED = {c["name"]: c for c in PAYLOADS["invalid"] if c["name"] != "network_mismatch"}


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


PROGRAMS = cctp.Cctp(Addresses.of(NETWORK))
BURN = Burn(
    amount=1_000_000,
    destination_domain=6,
    target=MintTarget(recipient=bytes.fromhex(CCTP["burn"]["args"]["mint_recipient"])),
    max_fee=100,
)


def part(step, name):
    return bytes.fromhex(CCTP[step][name])
