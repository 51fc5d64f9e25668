"""The configuration file that `tollway init` writes."""

import tomllib

import msgspec
import pytest

from tests.support.world import BASE, NETWORKS, SOLANA
from tollway.chains.families import known_networks
from tollway.cli.dev import NEW_INSTALLATION
from tollway.cli.init import DEFAULT_NETWORKS, configuration
from tollway.config.load import settings_from
from tollway.config.secrets import ConfigError


def networks_in(text):
    return list(settings_from(tomllib.loads(text)).networks)


def test_the_file_for_any_known_network_loads():
    assert networks_in(configuration(DEFAULT_NETWORKS)) == list(NETWORKS)
    for id in known_networks():
        assert networks_in(configuration([id])) == [id]


def test_networks_go_by_id_or_name_in_any_spelling():
    assert networks_in(configuration([" base-sepolia", SOLANA.lower(), BASE])) == [BASE, SOLANA]


@pytest.mark.parametrize(("names", "cause"), [(["Bass"], "Bass"), (["Base", SOLANA], "alone")])
def test_a_choice_that_cannot_work_is_refused(names, cause):
    with pytest.raises(ConfigError, match=cause):
        configuration(names)


@pytest.mark.parametrize("section", NEW_INSTALLATION)
def test_init_turns_on_what_dev_does_and_an_existing_installation_lacks(section):
    text = configuration([BASE])
    assert NEW_INSTALLATION[section].items() <= tomllib.loads(text)[section].items()
    defaults = msgspec.to_builtins(getattr(settings_from(tomllib.loads(text)), section).__class__())
    assert not any(defaults[name] for name in NEW_INSTALLATION[section])


def test_a_new_installation_has_channels_that_pay_for_their_gas():
    settings = settings_from(tomllib.loads(configuration([BASE, SOLANA])))
    assert "batch-settlement" in settings.networks[BASE].kinds
    assert settings.networks[BASE].authorizer_keys == "env:BASE_SEPOLIA_AUTHORIZER_KEY"
    assert settings.fees.channel_gas


def test_a_new_installation_bounds_what_refunds_cost_its_operator():
    refunds = settings_from(tomllib.loads(configuration([BASE]))).refunds
    assert (refunds.free_per_payment, refunds.whole_opens_account) == (1, False)
