"""The Stellar vectors, read into the adapter's own types."""

import pytest

from tests.support import stellar_model as models
from tests.support.paths import unhex
from tests.support.stellar_model import PAYLOADS
from tollway.chains.ports import Terms
from tollway.messages.calls import Burn, MintTarget

NETWORK = models.settings()
FIRST = PAYLOADS["valid"][0]
STOCK = FIRST["paymentPayload"]["payload"]


def terms_of(requirements):
    return Terms(
        asset=requirements["asset"],
        pay_to=requirements["payTo"],
        amount=int(requirements["amount"]),
        max_timeout_seconds=requirements["maxTimeoutSeconds"],
    )


TERMS = terms_of(FIRST["paymentRequirements"])
# Version, scheme and network are outside the payload, and the gateway's to judge.
INVALID = [
    case for case in PAYLOADS["invalid"] if not {"payloadOverride", "acceptedOverride"} & set(case)
]


def named(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["name"])


def burn_of(arguments):
    return Burn(
        amount=int(arguments["amount"]),
        destination_domain=arguments["destination_domain"],
        target=MintTarget(recipient=unhex(arguments["mint_recipient"])),
        max_fee=int(arguments["max_fee"]),
    )
