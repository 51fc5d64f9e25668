"""Starts PostgreSQL, NATS and the local Iris. Each function gives the URL once it is ready."""

import asyncio
import os
import secrets
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from signal import SIGINT
from typing import Final

import aiohttp
import asyncpg
from msgspec.structs import replace

from tollway.devnet import programs
from tollway.devnet.cache import Progress
from tollway.devnet.chains import process_name
from tollway.devnet.listeners import LOOPBACK
from tollway.devnet.supervisor import Program, Supervisor

NOBODY: Final = 65534
PROBE_SECONDS: Final = 5
POSTGRES_SETTINGS: Final = (
    f"listen_addresses={LOOPBACK}",
    "unix_socket_directories=",
    "max_connections=500",
)
PYTHON_MODULE: Final = (sys.executable, "-P", "-m")


async def answers(http: aiohttp.ClientSession, url: str) -> bool:
    try:
        async with http.get(url, timeout=aiohttp.ClientTimeout(PROBE_SECONDS)) as response:
            return response.status == 200
    except (aiohttp.ClientError, TimeoutError):
        return False


async def start_nats(
    supervisor: Supervisor, http: aiohttp.ClientSession, progress: Progress
) -> str:
    port, monitor = (supervisor.listeners.port(name) for name in ("nats", "nats-monitor"))
    command = [
        str(await asyncio.to_thread(programs.nats_server, progress)),
        "--jetstream",
        f"--store_dir={supervisor.folder / 'nats'}",
        f"--addr={LOOPBACK}",
        f"--port={port}",
        f"--http_port={monitor}",
    ]
    supervisor.add(Program(name="nats", command=command, stop_signal=SIGINT, is_server=True))
    await supervisor.until("nats", lambda: answers(http, f"http://{LOOPBACK}:{monitor}/healthz"))
    return f"nats://{LOOPBACK}:{port}"


async def start_iris(
    supervisor: Supervisor, http: aiohttp.ClientSession, networks: Sequence[str]
) -> str:
    listeners = supervisor.listeners
    nodes = (f"{name}=http://{listeners.address(process_name(name))}" for name in networks)
    arguments = (str(listeners.port("iris")), str(supervisor.folder / "iris.sqlite"), *nodes)
    command = (*PYTHON_MODULE, "tollway.devnet.iris", *arguments)
    supervisor.add(Program(name="iris", command=command, is_server=True))
    url = f"http://{listeners.address('iris')}"
    await supervisor.until("iris", lambda: answers(http, f"{url}/control"))
    return url


async def start_postgres(supervisor: Supervisor, resources: ExitStack, progress: Progress) -> str:
    found = await asyncio.to_thread(programs.postgres, progress)
    home = supervisor.folder / "postgres"
    password = prepare_home(home)
    program, seen_as = as_its_owner(home, resources)
    program = replace(program, env=found.env)

    if not (home / "data").exists():
        shutil.rmtree(home / "draft", ignore_errors=True)
        initdb = [
            str(found.bin / "initdb"),
            f"--pgdata={seen_as}/draft",
            f"--pwfile={seen_as}/password",
            "--username=tollway",
            "--auth=password",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        ]
        await supervisor.run(replace(program, name="initdb", command=initdb))
        (home / "draft").rename(home / "data")

    port = supervisor.listeners.port("postgres")
    command = [str(found.bin / "postgres"), "-D", f"{seen_as}/data", "-p", str(port)]
    supervisor.add(replace(program, command=command + [f"--{s}" for s in POSTGRES_SETTINGS]))
    server = f"postgresql://tollway:{password}@{LOOPBACK}:{port}"
    await supervisor.until("postgres", lambda: _has_database(server))
    return f"{server}/tollway"


def prepare_home(home: Path) -> str:
    """Makes PostgreSQL's folder. Returns the password that keeps other local users out."""
    home.mkdir(mode=0o700, exist_ok=True)
    password = home / "password"
    if not password.exists():
        password.write_text(secrets.token_hex(16))
    if os.geteuid() == 0 and home.stat().st_uid != NOBODY:
        for path in (home, *home.rglob("*")):
            os.chown(path, NOBODY, NOBODY)
    return password.read_text()


def as_its_owner(home: Path, resources: ExitStack) -> tuple[Program, str]:
    """How to run PostgreSQL's programs, and the path by which they reach their folder."""
    # SIGTERM would wait for every client to leave.
    program = Program(name="postgres", command=(), stop_signal=SIGINT, is_server=True)
    if os.geteuid() != 0:
        return program, str(home)
    # PostgreSQL refuses to be root, and nobody may be barred from the folder's parents.
    # An inherited descriptor leads to the folder without passing through them.
    descriptor = os.open(home, os.O_RDONLY)
    resources.callback(os.close, descriptor)
    seen_as = f"/proc/self/fd/{descriptor}" if sys.platform == "linux" else str(home)
    return replace(program, user=NOBODY, pass_fds=(descriptor,)), seen_as


async def _has_database(server: str) -> bool:
    try:
        connection = await asyncpg.connect(f"{server}/postgres", timeout=PROBE_SECONDS, ssl=False)
    except (OSError, asyncpg.CannotConnectNowError, asyncpg.PostgresConnectionError):
        return False
    try:
        if not await connection.fetchval("SELECT 1 FROM pg_database WHERE datname = 'tollway'"):
            await connection.execute("CREATE DATABASE tollway")
    finally:
        await connection.close()
    return True
