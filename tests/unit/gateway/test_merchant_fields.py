"""What is typed into a merchant's form becomes the request that the admin API would get."""

import pytest

from tests.store.rows import NOW
from tollway.gateway.console.sections.merchants.fields import (
    TITLES,
    WAS,
    change_of,
    fields_of,
    new_merchant,
)
from tollway.operations.errors import ApiError
from tollway.operations.merchant_terms import Policy, Prices
from tollway.operations.merchants import MerchantChange, MerchantView

VIEW = MerchantView(
    merchant_id="mer_1",
    name="Acme",
    wallet="old",
    network="base",
    payout=Policy("100000000", 5400, 25),
    prices=Prices(150, 100, "0", "1", "2500", "999999999999"),
    pay_unclaimed=True,
    keyless=False,
    suspended=False,
    created_at=NOW,
    facilitator_url="",
    facilitator_addresses={},
)
OPENED = fields_of(VIEW)


def change(current=OPENED, **typed):
    return change_of({WAS + name: text for name, text in OPENED.items()} | OPENED | typed, current)


def test_the_form_has_all_that_the_api_can_change():
    flat = set(MerchantChange.__struct_encode_fields__) - {"payout", "prices"}
    assert set(TITLES) == {
        *flat,
        *Policy.__struct_encode_fields__,
        *Prices.__struct_encode_fields__,
    }


def test_what_is_shown_reads_back_the_same():
    new = new_merchant(OPENED)
    assert (OPENED["threshold"], OPENED["maxAgeSeconds"]) == ("100", "90 minutes")
    assert new.payout == Policy(100_000_000, 5400, 25)
    assert new.prices == Prices(150, 100, 0, 1, 2500, 999_999_999_999)


def test_only_what_was_edited_is_sent():
    assert change(name=" Beta ", payUnclaimed="") == MerchantChange(
        name="Beta", pay_unclaimed=False
    )
    assert change(threshold="", maxFeeBps="", maxAgeSeconds="") == MerchantChange(payout=None)
    for text, seconds in {
        "30s": 30,
        "5 M": 300,
        "2 mins": 120,
        "1 hour": 3600,
        "7d": 604800,
    }.items():
        assert change(maxAgeSeconds=text).payout.max_age_seconds == seconds


def test_a_wallet_is_not_sent_for_a_network_that_the_operator_did_not_see():
    with pytest.raises(ApiError, match="someone has changed Network, to “arbitrum”"):
        change(OPENED | {"network": "arbitrum"}, wallet="new")


def test_every_field_that_someone_else_has_changed_is_named():
    with pytest.raises(ApiError, match=r"Name, to “Theirs”; Wallet, to “theirs”"):
        change(OPENED | {"name": "Theirs", "wallet": "theirs"}, name="Mine", wallet="mine")


def test_a_pasted_name_gets_plain_spaces():
    assert change(name="Acme\xa0Café\t Ltd").name == "Acme Café Ltd"


def test_a_refusal_names_the_field_as_the_form_does():
    for name, texts in {
        "maxAgeSeconds": ("", "90", "0 days", "367 days", "1 month", "5 ms", "1.5 hours"),
        "threshold": ("0", "1,5", "0.0000001"),
        "platformBps": ("50.01", "0.001"),
        "marginPercent": ("2.5",),
        "pull": ("1000000", "-1"),
        "name": ("a" * 201, "a\x00b"),
    }.items():
        for text in texts:
            with pytest.raises(ApiError, match=f"^{TITLES[name]}: "):
                change(**{name: text})
