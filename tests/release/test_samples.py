"""What a release stored or sent means the same to today's code, field by field."""

import json
from base64 import b64decode

import msgspec
import pytest

from tests.release.formats import READERS, fields
from tests.release.source import FROZEN, RELEASES

SAMPLES = {
    f"{release} {sample['format']}: {sample['name']}": sample
    for release in RELEASES
    for sample in map(json.loads, (FROZEN / release / "samples.jsonl").read_text().splitlines())
}


def stored(sample):
    return sample["text"].encode() if "text" in sample else b64decode(sample["base64"])


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_decodes_to_the_values_that_its_release_read(name):
    sample = SAMPLES[name]
    decoded = READERS[sample["format"]](stored(sample))
    assert fields(decoded, like=sample["values"]) == sample["values"]


def test_a_field_that_is_stored_under_a_new_name_is_found():
    class Signed(msgspec.Struct):
        slot: int | None = msgspec.field(default=None, name="nonce")

    class Attempt(msgspec.Struct):
        signed: Signed

    sample = SAMPLES[f"{RELEASES[0]} attempt: eip155 transfer"]
    decoded = msgspec.msgpack.decode(stored(sample), type=Attempt)
    slot = {"signed": {"slot": sample["values"]["signed"]["slot"]}}
    assert fields(decoded, like=slot) != slot
