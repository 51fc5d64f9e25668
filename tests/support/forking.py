"""Starts Tollway's processes by forking, which spares each a second of imports.

Each is still a child of the test, with its own id, streams, signals and exit status.
"""

import ctypes
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from unittest.mock import patch

from tests.support import fork_server
from tollway.devnet.servers import PYTHON_MODULE

PR_SET_CHILD_SUBREAPER = 36

# The server's imports read none of these. Any other change of environment means a fresh start.
READ_AFTER_IMPORTS = (
    "ADMIN_TOKEN_",
    "AWS_",
    "OTEL_BSP_",
    "OTEL_EXPORTER_",
    "OTEL_TRACES_",
    "PYTEST_",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONPYCACHEPREFIX",
    "SOFTHSM2_",
    "TOLLWAY_",
    "VAULT_",
)


@contextmanager
def forking():
    """While this is open, `subprocess` and `asyncio` fork each `python -P -m tollway...`."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    env = _read_by_imports(os.environ)
    with theirs:
        command = [sys.executable, "-P", fork_server.__file__]
        server = subprocess.Popen(command, env=env, stdin=theirs, stdout=subprocess.DEVNULL)
    start_afresh, turn = subprocess._fork_exec, threading.Lock()

    def start(*arguments):
        request, streams = _request_of(*arguments)
        if not request or _read_by_imports(request["env"]) != env:
            return start_afresh(*arguments)
        with turn, _adopting_orphans():
            socket.send_fds(ours, [json.dumps(request).encode()], streams)
            return int(ours.recv(32))

    with server, ours, patch.object(subprocess, "_fork_exec", start):
        assert ours.recv(32) == b"ready", "the fork server could not import Tollway"
        yield


def _request_of(command, _paths, _close_fds, kept_fds, cwd, env, *rest):
    """Reads the arguments of `subprocess._fork_exec`. Gives no request for another program."""
    stdin, _, _, stdout, _, stderr, _, error_pipe, _, new_session, *_ = rest
    words = [os.fsdecode(word) for word in command]
    python, arguments = words[: len(PYTHON_MODULE)], words[len(PYTHON_MODULE) :]
    is_tollway = tuple(python) == PYTHON_MODULE and arguments[0].startswith("tollway")
    if not is_tollway or kept_fds != (error_pipe,):
        return None, ()
    variables = os.environ if env is None else (os.fsdecode(each).split("=", 1) for each in env)
    request = {
        "arguments": arguments,
        "cwd": os.path.abspath(cwd or "."),
        "env": dict(variables),
        "new_session": new_session,
    }
    given = (stdin, stdout, stderr)
    return request, [own if stream == -1 else stream for own, stream in enumerate(given)]


def _read_by_imports(env):
    return {name: value for name, value in env.items() if not name.startswith(READ_AFTER_IMPORTS)}


@contextmanager
def _adopting_orphans():
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
