import pytest

from tollway.gateway.listeners import LISTENERS, document_of, routes_of
from tollway.gateway.web.http import Access
from tollway.operations.errors import ApiError
from tollway.operations.scopes import Scope, parse_scopes

ROUTES = [route for listener in LISTENERS for route in routes_of(listener)]


def test_each_merchant_route_and_no_other_declares_a_scope():
    by_key = (Access.MERCHANT, Access.FACILITATOR)
    assert [f"{r.method} {r.path}" for r in ROUTES if (r.access in by_key) != bool(r.scope)] == []


def test_reading_changes_nothing_and_taking_payments_does_nothing_else():
    assert {route.method for route in ROUTES if route.scope is Scope.READ} == {"GET"}
    paying = {route.path.rpartition("/")[2] for route in ROUTES if route.scope is Scope.PAYMENTS}
    assert paying == {"supported", "verify", "settle"}
    refunding = [r for r in ROUTES if r.scope and r.method != "GET" and "refund" in r.path]
    assert {route.scope for route in refunding} == {Scope.REFUND}


def test_openapi_names_the_scope():
    refund = document_of("seller")["paths"]["/settlements/{id}/refund"]["post"]
    assert refund["security"] == [{"merchantKey": ["refund"]}]
    assert "403" in refund["responses"]


def test_scopes_are_read_as_people_write_them():
    assert parse_scopes([" Read ", "PAYMENTS", "read"]) == (Scope.PAYMENTS, Scope.READ)


@pytest.mark.parametrize("names", [[], [""], ["read", "write"], ["read", "all"]])
def test_unclear_scopes_never_make_a_key(names):
    with pytest.raises(ApiError, match="scopes: "):
        parse_scopes(names)
