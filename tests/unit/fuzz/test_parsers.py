"""The quick, seeded form of scripts/fuzz."""

import json
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.fuzz.parsers import (
    EVM_BODIES,
    SEEDS,
    SOLANA_BODIES,
    STELLAR_BODIES,
    WIRE,
    hook_data,
    refusals,
    x402_body,
)
from tollway.chains.ports import Refusal

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
each_parser = pytest.mark.parametrize("parser", SEEDS, ids=lambda parser: parser.__name__)

# Where, how many bytes go, and what takes their place.
EDITS = st.lists(st.tuples(st.integers(0, 4095), st.integers(0, 3), st.binary(max_size=3)))
AWKWARD = [
    *(None, True, 0, -1, 2**63, 10**400, 1.5, 1e308, [], [[]], {}, {"": {}}),
    *("", " ", "0", "0x", "-1", "\x00", "\ud800", "café", "٣", "9" * 5000),
]


@each_parser
def test_the_first_seed_is_accepted_and_none_crashes(parser):
    first, *others = SEEDS[parser]
    parser(first)
    for seed in others:
        with suppress(refusals(parser)):
            parser(seed)


@each_parser
@seeded
@given(choice=st.integers(0, 255), edits=EDITS)
def test_damaged_input_is_refused_or_still_sound(parser, choice, edits):
    data = bytearray(SEEDS[parser][choice % len(SEEDS[parser])])
    for place, gone, new in edits[:3]:
        start = place % (len(data) + 1)
        data[start : start + gone] = new
    with suppress(refusals(parser)):
        parser(bytes(data))


def places_in(value, path=()):
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield (*path, key)
        yield from places_in(inner, (*path, key))


@pytest.mark.parametrize(
    "body",
    [
        EVM_BODIES[0],
        next(body for body in EVM_BODIES if body["x402Version"] == 1),
        SOLANA_BODIES[0],
        STELLAR_BODIES[0],
    ],
    ids=["evm", "evm v1", "solana", "stellar"],
)
def test_an_awkward_value_in_any_field_is_a_refusal_or_the_same_payment(body):
    payment = x402_body(json.dumps(body).encode()).payment
    for *path, key in places_in(body):
        for value in AWKWARD:
            changed = deepcopy(body)
            reduce(getitem, path, changed)[key] = value
            with suppress(Refusal):
                offer = x402_body(json.dumps(changed).encode())
                assert not offer.signature_checked or offer.payment == payment, (path, key, value)


@pytest.mark.parametrize("case", WIRE, ids=lambda case: case["name"])
def test_what_stock_sellers_send_is_understood(case):
    body = json.dumps(case["body"]).encode()
    payload = case["body"]["paymentPayload"]["payload"]
    payer = case.get("payer") or payload["permit2Authorization"]["from"]
    offer = x402_body(body)
    assert (offer.payment.payer, offer.signature_checked) == (payer, True)


@seeded
@given(st.sampled_from(SEEDS[hook_data]), st.integers(0, 31), st.integers(1, 255))
def test_a_hook_with_a_changed_header_is_never_burned(hook, place, flipped):
    changed = bytearray(hook)
    changed[place] ^= flipped

    with pytest.raises(ValueError, match="not addressed"):
        hook_data(bytes(changed))
