import json
import subprocess
import sys
import tomllib

import pytest

from tests.support.world import BASE, NETWORKS, SOLANA
from tollway.chains.families import known_networks
from tollway.cli.init import DEFAULT_NETWORKS, configuration
from tollway.config.load import settings_from
from tollway.config.secrets import ConfigError


def tollway(folder, *arguments):
    command = [sys.executable, "-m", "tollway", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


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


def test_it_never_overwrites(tmp_path):
    assert tollway(tmp_path, "init", "--network", "Base").returncode == 0
    written = (tmp_path / "tollway.toml").read_text()

    again = tollway(tmp_path, "init")

    assert (again.returncode, "exists" in again.stderr) == (1, True)
    assert (tmp_path / "tollway.toml").read_text() == written
    assert networks_in(written) == ["eip155:8453"]


def test_check_names_the_setting_that_is_wrong(tmp_path):
    (tmp_path / "wrong.toml").write_text(configuration([BASE]).replace("replicas", "replikas"))
    done = tollway(tmp_path, "check", "--json", "--config", "wrong.toml")
    [finding] = json.loads(done.stdout)["checks"]
    assert (done.returncode, finding["status"]) == (2, "failed")
    assert "nats.replikas" in finding["detail"]
