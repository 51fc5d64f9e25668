"""What docs/sdks.md says of the sellers that the tests do not run."""

import json
import re

import pytest

from tests.support.paths import ROOT, read_vectors
from tollway.chains.ports import Refusal
from tollway.gateway.protocols import x402

PAGE = (ROOT / "docs/sdks.md").read_text()


def test_the_page_tells_the_safe_versions_from_the_others():
    verdicts = re.findall(r"\| ([^|]+) \| \**(Safe|Unsafe|Cannot work)\b", PAGE)
    assert {version.split()[0]: verdict for version, verdict in verdicts} == {
        **dict.fromkeys(("1.4.11", "1.4.5", "2.1.0"), "Safe"),
        **dict.fromkeys(("0.7.0", "All,"), "Unsafe"),
        "1.0.0-SNAPSHOT": "Cannot work",
    }


def test_the_java_clients_body_is_refused_as_the_page_says():
    [body] = [c["body"] for c in read_vectors("x402-wire")["cases"] if c["name"] == "v1-python"]
    java = {
        "x402Version": 1,
        "paymentHeader": "e30=",
        "paymentRequirements": body["paymentRequirements"],
    }
    with pytest.raises(Refusal, match="paymentPayload") as refused:
        x402.read_request(json.dumps(java).encode())
    assert f"it gets `{refused.value.code}`" in PAGE
