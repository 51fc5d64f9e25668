"""Imports Tollway's libraries once, and then forks to run each `python -P -m` that it is sent.

It runs as a script, with a socket as its input, and ends with that. `forking.py` is its client.
"""

import atexit
import gc
import json
import os
import runpy
import socket
import sys
from importlib import import_module

MAX_REQUEST_BYTES = 200_000
STREAMS = (0, 1, 2)

# Of Tollway's own modules a process gets only what every command loads, since others add metrics.
LIBRARIES = (
    "Crypto.Hash.keccak",
    "aiohttp.web",
    "coincurve",
    "eth_abi",
    "jinja2",
    "jsonschema",
    "rlp",
    "solders.transaction",
    "spl.token.instructions",
    "stellar_sdk",
)


def load():
    gc.disable()
    import_module("tollway.cli.main").parser()
    for name in LIBRARIES:
        import_module(name)
    # A child copies every page that it writes to, as a collection or freeing a module would.
    loaded = {n: m for n, m in sys.modules.items() if n not in ("__main__", "builtins", "sys")}
    atexit.register(never_free, loaded)
    gc.freeze()
    gc.enable()


def never_free(modules):
    """Python empties those in `sys.modules` as it exits. A frozen cycle keeps the others."""
    for name in modules:
        sys.modules.pop(name, None)
    modules["cycle"] = modules


def serve(client):
    """Returns only in a new process, with what that must run."""
    client.send(b"ready")
    while True:
        message, streams, _, _ = socket.recv_fds(client, MAX_REQUEST_BYTES, len(STREAMS))
        if not message:
            os._exit(0)
        request = json.loads(message)
        pid_reader, pid_writer = os.pipe()
        if not (between := os.fork()):
            # Its parent ends at once, so that the client adopts it.
            if os.fork():
                os._exit(0)
            if request["new_session"]:
                os.setsid()
            os.write(pid_writer, str(os.getpid()).encode())
            client.detach()
            for number, stream in zip(STREAMS, streams, strict=True):
                os.dup2(stream, number)
            for descriptor in (pid_reader, pid_writer, *streams):
                os.close(descriptor)
            return request
        for descriptor in (pid_writer, *streams):
            os.close(descriptor)
        os.waitpid(between, 0)
        client.send(os.read(pid_reader, 32))
        os.close(pid_reader)


def run(request):
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = request["arguments"]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    load()
    run(serve(socket.socket(fileno=0)))
