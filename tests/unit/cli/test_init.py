"""The configuration file that `tollway init` writes."""

import tomllib

import pytest

from tests.support.world import BASE, NETWORKS, SOLANA
from tollway.chains.families import known_networks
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


def test_init_turns_the_setting_on():
    assert tomllib.loads(configuration([BASE]))["gateway"]["refuseUnknownFields"] is True
