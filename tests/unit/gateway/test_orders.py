import json
from copy import deepcopy

import pytest

from tests.support.paths import read_vectors
from tests.support.world import BASE
from tollway.chains.ports import Refusal
from tollway.gateway.protocols import bazaar, x402
from tollway.gateway.protocols.orders import MAX_URL_CHARACTERS, Order, check_same, order_of

WIRE = {case["name"]: case["body"] for case in read_vectors("x402-wire")["cases"]}
V1, V2 = WIRE["v1-python"], WIRE["v2-bazaar-python"]


def request(body=V2, resource=None, **extra):
    body = deepcopy(body)
    body["paymentRequirements"]["extra"] |= extra
    if resource is not None:
        body["paymentPayload"]["resource"] = resource
    return x402.read_request(json.dumps(body).encode())


@pytest.mark.parametrize("body", [V1, V2], ids=["v1", "v2"])
@pytest.mark.parametrize("text", ["A-1", " a 1\n", "007", "=1+1", "注文\u3000一", "😀" * 200])
def test_a_reference_is_kept_as_it_is(body, text):
    assert order_of(request(body, externalId=text)).external_id == text


@pytest.mark.parametrize(
    ("given", "kept"), [(0, "0"), (2**64 + 1, "18446744073709551617"), (None, None), (" ", None)]
)
def test_a_number_is_its_digits_and_a_blank_is_nothing(given, kept):
    assert order_of(request(externalId=given)).external_id == kept


@pytest.mark.parametrize("given", ["x" * 201, "a\0b", 1.5, True, ["A-1"], {"id": "A-1"}])
def test_a_reference_that_would_be_changed_is_refused(given):
    with pytest.raises(Refusal, match=r"extra\.externalId") as refused:
        order_of(request(externalId=given))
    assert refused.value.code == "invalid_payment_requirements"


def test_half_of_a_surrogate_pair_is_refused():
    with pytest.raises(Refusal, match="surrogate"):
        request(externalId="\ud83d and more")


def test_the_buyers_copy_is_not_read():
    body = deepcopy(V2)
    body["paymentPayload"]["accepted"]["extra"] = {"externalId": "the buyer's"}
    assert order_of(request(body)).external_id is None


def test_the_sellers_url_comes_before_the_buyers():
    sellers = V1["paymentRequirements"]["resource"]
    assert order_of(request(V1, {"url": "https://buyer.test"})).resource_url == sellers
    assert order_of(request(V2)).resource_url == V2["paymentPayload"]["resource"]["url"]


@pytest.mark.parametrize(
    ("resource", "kept"),
    [
        ({"url": " https://me:p@ss@shop.test/a@b?c=d\n"}, "https://shop.test/a@b?c=d"),
        ({"url": "https://shop.test/\0"}, "https://shop.test/%00"),
        ("mcp://tool/weather", "mcp://tool/weather"),
        ({"url": "u" * MAX_URL_CHARACTERS}, "u" * MAX_URL_CHARACTERS),
        ({"url": "u" * 100_000}, "u" * (MAX_URL_CHARACTERS - 1) + "…"),
        ({"url": ""}, None),
        ({"url": 7}, None),
        ([], None),
    ],
    ids=range(8),
)
def test_no_url_costs_a_payment(resource, kept):
    assert order_of(request(V2, resource)).resource_url == kept


def test_only_two_different_references_conflict():
    for first, repeated in (("A", "A"), ("A", None), (None, "A")):
        check_same(first, Order(external_id=repeated))
    with pytest.raises(Refusal, match="another externalId"):
        check_same("A", Order(external_id="a"))


def test_the_public_catalogue_gets_no_reference():
    declaration = bazaar.declaration_of(request(externalId="A-1001"), BASE)
    assert declaration.terms["extra"] == V2["paymentRequirements"]["extra"]
