import json
import subprocess
import sys
import tomllib

from tests.support.world import BASE
from tollway.cli.init import configuration
from tollway.config.load import settings_from


def tollway(folder, *arguments):
    command = [sys.executable, "-m", "tollway", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def networks_in(text):
    return list(settings_from(tomllib.loads(text)).networks)


def test_it_never_overwrites(tmp_path):
    first = tollway(tmp_path, "init", "--network", "Base")
    assert (first.returncode, first.stdout.split()[-1]) == (0, "BASE_AUTHORIZER_KEY")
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
