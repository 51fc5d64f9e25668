"""A process from the tests' fork server behaves as one that is started afresh."""

import os
import subprocess
import sys
from signal import SIGKILL

import psutil
import pytest

from tests.support import fork_server
from tollway.devnet.servers import PYTHON_MODULE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the fork server")

# It is of no use to Tollway, but an import might read it.
AFRESH = {"ANOTHER_VARIABLE": "1"}


def outcome(arguments, folder, env):
    command = [*PYTHON_MODULE, "tollway", *arguments]
    env = os.environ | {"TOLLWAY_CONFIG": "tollway.toml"} | env
    done = subprocess.run(command, capture_output=True, cwd=folder, env=env)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(("argument", "status"), [("--version", 0), ("migrate", 2)])
def test_both_have_the_same_output_and_status(tmp_path, argument, status):
    (tmp_path / "tollway.toml").write_text("[nonsense]")
    forked = outcome([argument], tmp_path, {})
    assert forked == outcome([argument], tmp_path, AFRESH)
    assert forked[0] == status


@pytest.mark.parametrize(("env", "is_forked"), [({}, True), (AFRESH, False)])
def test_both_are_children_that_a_signal_to_their_group_ends(env, is_forked):
    command = [*PYTHON_MODULE, "tollway", "migrate", "--config", "/dev/stdin"]
    options = {"stdin": subprocess.PIPE, "env": os.environ | env, "start_new_session": True}
    with subprocess.Popen(command, **options) as child:
        seen = psutil.Process(child.pid)
        assert (fork_server.__file__ in seen.cmdline()) == is_forked
        assert seen.ppid() == os.getpid()
        os.killpg(child.pid, SIGKILL)
    assert child.returncode == -SIGKILL
