import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from tests.support.paths import read_vectors
from tollway.chains.cctp import Message

VECTORS = read_vectors("cctp-evm")
LAYOUT = VECTORS["messageLayout"]
FIXED_BYTES = LAYOUT[-1]["offset"]
FILLED_IN = {"nonce", "finalityThresholdExecuted", "feeExecuted", "expirationBlock"}

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def messages_of(case):
    return (bytes.fromhex(case[name][2:]) for name in ("sentMessage", "attestedMessage"))


@pytest.mark.parametrize("case", VECTORS["transfers"], ids=lambda case: case["name"])
def test_circles_messages_are_read_field_by_field(case):
    sent, attested = map(Message.decode, messages_of(case))

    ours = [f"0x{v.hex()}" if isinstance(v, bytes) else str(v) for v in astuple(attested)]
    assert ours == [str(case["attestedFields"][place["field"]]) for place in LAYOUT]
    assert attested.attests(sent)
    assert not sent.attests(sent)
    assert not replace(attested, fee_executed=attested.max_fee + 1).attests(sent)


@seeded
@given(st.binary(min_size=FIXED_BYTES, max_size=FIXED_BYTES + 100))
def test_decoding_loses_nothing(data):
    assert Message.decode(data).encode() == data


@seeded
@given(st.binary(max_size=FIXED_BYTES - 1))
def test_a_short_message_is_refused(data):
    with pytest.raises(ValueError, match="at least 376 bytes"):
        Message.decode(data)


@seeded
@given(
    place=st.sampled_from([place for place in LAYOUT if place["field"] not in FILLED_IN]),
    byte=st.integers(0, 31),
    flipped=st.integers(1, 255),
)
def test_a_change_to_anything_that_we_burned_with_is_noticed(place, byte, flipped):
    sent, attested = messages_of(VECTORS["transfers"][-1])
    changed = bytearray(attested)
    changed[place["offset"] + byte % (place["length"] or len(sent) - FIXED_BYTES)] ^= flipped

    assert not Message.decode(bytes(changed)).attests(Message.decode(sent))
