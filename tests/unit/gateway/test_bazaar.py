"""Which discovery declarations are listed, and what a listing holds."""

import gc
import json
from copy import deepcopy

import pytest

from tests.support.paths import read_vectors
from tests.support.world import BASE
from tollway.gateway.protocols import bazaar, x402

CASES = read_vectors("x402-wire")["cases"]
WIRE = {case["name"]: case["body"] for case in CASES}


@pytest.fixture(autouse=True)
def frozen_heap():
    """As in a service. One collection of pytest's heap would use up a schema's CPU time."""
    gc.freeze()
    yield
    gc.unfreeze()


def checked(body):
    request = x402.read_request(json.dumps(body).encode())
    assert bazaar.is_declared(request)
    bazaar.check_schema(declaration := bazaar.declaration_of(request, BASE))
    return declaration


def declaring(url="https://shop.test/a", **changes):
    body = deepcopy(WIRE["v2-bazaar-python"])
    body["paymentPayload"]["extensions"]["bazaar"] |= changes
    body["paymentPayload"]["resource"]["url"] = url
    return body


@pytest.mark.parametrize("name", [n for n in WIRE if "bazaar" in n or n.startswith("v1")])
def test_stock_declarations_pass(name):
    assert checked(WIRE[name]).listing["resource"].startswith("http://127.0.0.1:")


DOUBLING = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)} | {"60": {}}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (declaring(schema={"required": ["output"]}), "does not meet"),
        (declaring(schema={"$ref": "other.json"}), "only to itself"),
        (declaring(schema={"$ref": "#"}), "keywords deep"),
        (declaring(schema={"$ref": "#/$defs/0", "$defs": DOUBLING}), "too long"),
        (declaring(schema={"allOf": [DRAFT_7 | {"$ref": "#/$defs/0"}], "$defs": DOUBLING}), "long"),
        (declaring(schema={"patternProperties": {"(a+)+$": {}}}), "not supported"),
        (declaring(schema={"type": 7}), "usable"),
        (declaring(schema=None), "object"),
        (declaring(schema={"title": "x" * 40_000}), "over"),
        (declaring(schema={"title": "\0"}), "NUL"),
        (declaring(info=[]), "input.type"),
        (declaring("javascript:alert(1)"), "URL"),
        (declaring("http://[broken"), "URL"),
    ],
)
def test_hostile_declarations_are_rejected(body, why):
    with pytest.raises(bazaar.Rejected, match=why):
        checked(body)


def test_a_pattern_is_never_run():
    info = {"input": {"type": "http"}, "text": "a" * 100 + "!"}
    assert checked(declaring(info=info, schema={"properties": {"text": {"pattern": "(a+)+$"}}}))


@pytest.mark.parametrize(
    ("template", "path"), [(None, "/u/7"), ("/u/:id", "/u/:id"), ("/%2e%2e/x", "/u/7")]
)
def test_a_listing_holds_nothing_of_one_buyers(template, path):
    body = declaring("https://me:pw@shop.test/u/7?token=1#x", routeTemplate=template)
    assert checked(body).listing["resource"] == "https://shop.test" + path


def labels(**resource):
    body = declaring()
    body["paymentPayload"]["resource"] |= resource
    listing = checked(body).listing
    return listing.get("serviceName"), listing.get("tags")


def test_a_long_name_is_dropped_and_five_tags_are_kept():
    tags = [f"tag {number}" for number in range(12)]
    assert labels(serviceName="n" * 160, tags=tags) == (None, tags[:5])


def test_only_what_the_extension_allows_counts_as_a_name_or_a_tag():
    for bad in ("", "n" * 33, "Café", "two\nlines", "end\n", "\0", 7):
        assert labels(serviceName=bad, tags=[bad]) == (None, None)
    tags = ["", "Tides", "tides", "é", *"abcde"]
    assert labels(serviceName="n" * 32, tags=tags) == ("n" * 32, ["Tides", *"abcd"])
