"""The `[changes]` section."""

import tomllib
from contextlib import nullcontext

import pytest

from tests.support.world import ARBITRUM, BASE, SOLANA, STELLAR
from tollway.cli.init import DEFAULT_NETWORKS, configuration
from tollway.config.approvers import check_approvers
from tollway.config.changes import Changes
from tollway.config.load import settings_from
from tollway.config.secrets import ConfigError
from tollway.operations.treasury.destinations import why_unlisted


def settings_with(**sections):
    return settings_from(tomllib.loads(configuration(DEFAULT_NETWORKS)) | sections)


def test_init_turns_them_on_and_needs_no_second_token():
    fresh = settings_with()
    check_approvers(fresh)
    assert (fresh.changes.wallets_wait, fresh.changes.withdrawals_are_limited) == (True, True)
    assert (Changes().wallets_wait, Changes().withdrawals_are_limited) == (False, False)


@pytest.mark.parametrize(
    ("second", "problem"),
    [
        ({"name": "bob", "token": "env:OTHER"}, None),
        ({"name": "bob", "token": "env:COPY"}, "the same token"),
        ({"name": "bob", "token": "env:OTHER", "readOnly": True}, "two admins"),
        ({"name": "Admin", "token": "env:OTHER"}, "two admins"),
    ],
)
def test_approval_needs_two_people(monkeypatch, second, problem):
    for name, token in (("FIRST", "one"), ("COPY", " one\n"), ("OTHER", "two")):
        monkeypatch.setenv(name, token)
    gateway = {"adminToken": "env:FIRST", "adminTokens": [second]}
    settings = settings_with(gateway=gateway, changes={"walletNeedsApproval": True})
    with pytest.raises(ConfigError, match=problem) if problem else nullcontext():
        check_approvers(settings)


@pytest.mark.parametrize(
    ("network", "wallet", "is_allowed"),
    [
        (BASE, "0xAbCd", True),
        (BASE, "0xAbCe", False),
        (ARBITRUM, "0xAbCd", False),
        (ARBITRUM, "FILL_IN", True),
        (SOLANA, "So1", True),
        (SOLANA, "sO1", False),
        (STELLAR, "GAB2", True),
    ],
)
def test_a_withdrawal_goes_to_a_listed_address_or_a_treasury(network, wallet, is_allowed):
    listed = {"base-sepolia": [" 0xabcd"], SOLANA: ["So1"], STELLAR: ["gab2"]}
    settings = settings_with(changes={"withdrawalAddresses": listed})
    assert (why_unlisted(settings, settings.networks[network], wallet) is None) == is_allowed


def test_a_list_for_an_unknown_network_is_refused():
    with pytest.raises(ConfigError, match=r"withdrawalAddresses.*Bass"):
        settings_with(changes={"withdrawalAddresses": {"Bass": []}})
