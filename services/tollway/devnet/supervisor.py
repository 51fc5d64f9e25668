"""Runs processes in a folder, restarts those that die, and leaves none behind."""

import asyncio
import fcntl
import json
import os
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGTERM, Signals
from typing import IO, Final, Self

from msgspec import Struct

from tollway.devnet import reaper
from tollway.devnet.cache import Progress, bytecode_folder, quiet
from tollway.devnet.errors import DevnetError
from tollway.devnet.listeners import Listeners

POLL_SECONDS: Final = 0.05
MAX_RESTART_DELAY_SECONDS: Final = 2
# After running for this long, a process that fails is restarted at once again.
STEADY_SECONDS: Final = 10
START_TIMEOUT_SECONDS: Final = 180
MAX_FAILED_STARTS: Final = 4

Probe = Callable[[], Awaitable[bool]]


class Program(Struct, frozen=True, kw_only=True):
    name: str
    command: Sequence[str]
    env: Mapping[str, str] = {}
    stop_signal: Signals = SIGTERM
    stop_seconds: float = 30
    # Clients are stopped before the servers that they need in order to drain.
    is_server: bool = False
    # It keeps its state in memory until it is stopped, so a restart cannot mend its death.
    vital: bool = False
    user: int | None = None
    pass_fds: tuple[int, ...] = ()


class _Child(Struct):
    program: Program
    process: subprocess.Popen[bytes] | None = None
    started_at: float = 0
    restart_at: float = 0
    failures: int = 0
    held: bool = False
    # Set once it has been ready.
    is_ready: Probe | None = None


class Supervisor:
    def __init__(self, folder: Path, progress: Progress = quiet) -> None:
        self.folder = folder.absolute()
        self._progress = progress
        self._children: dict[str, _Child] = {}
        self._resources = ExitStack()
        self._failure: DevnetError | None = None

    async def __aenter__(self) -> Self:
        with ExitStack() as resources:
            try:
                for name in ("pids", "logs"):
                    (self.folder / name).mkdir(parents=True, exist_ok=True)
                ours = resources.enter_context((self.folder / "supervisor.lock").open("w"))
                reapers = resources.enter_context((self.folder / "reaper.lock").open("w"))
            except OSError as error:
                raise DevnetError(f"cannot write to {self.folder}: {error.strerror}") from None
            if not _try_lock(ours):
                raise DevnetError(f"{self.folder} is in use by another local stack")
            # The reaper of a supervisor that was killed holds this until its work is done.
            while not _try_lock(reapers):  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)
            self._reaper = resources.enter_context(_start_reaper(reapers))
            self.listeners = Listeners(self.folder / "ports.json")
            resources.callback(self.listeners.close)
            self._resources = resources.pop_all()
        self._watcher = asyncio.create_task(self._watch())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._watcher.cancel()
        # If this is interrupted, the reaper stops the rest when its input closes.
        with self._resources:
            for servers in (False, True):
                tier = [n for n, c in self._children.items() if c.program.is_server == servers]
                await asyncio.gather(*map(self.stop, tier))

    @property
    def names(self) -> list[str]:
        return list(self._children)

    def pid(self, name: str) -> int | None:
        process = self._children[name].process
        return process.pid if process and process.poll() is None else None

    def log(self, name: str) -> Path:
        return self.folder / "logs" / f"{name}.log"

    def add(self, program: Program) -> None:
        if program.vital and self.pid_file(program.name).exists():
            raise DevnetError(
                f"{program.name} was not stopped cleanly, so it has lost blocks that the database "
                f"knows. Delete {self.folder}, or choose another folder."
            )
        self._children[program.name] = _Child(program)
        self.start(program.name)

    def start(self, name: str) -> None:
        """Starts the process unless it is running, and lets it be restarted again."""
        child = self._children[name]
        child.held = False
        if child.process is None:
            child.process, child.started_at = self._spawn(child.program), time.monotonic()
            self._tell_reaper()
            draft = self.folder / "pid.draft"
            draft.write_text(f"{child.process.pid}\n")
            draft.replace(self.pid_file(name))

    async def kill(self, name: str, signal: Signals = SIGKILL, *, hold: bool = False) -> None:
        """Signals the process, and returns once it is dead. It is restarted unless held."""
        child = self._children[name]
        child.held = hold
        if (process := child.process) is None:
            if hold and not child.program.vital:
                self.pid_file(name).unlink(missing_ok=True)
            return
        deadline = time.monotonic() + child.program.stop_seconds
        if process.poll() is None:
            reaper.send(process.pid, signal, SIGCONT)
        while process.poll() is None:
            if time.monotonic() > deadline:
                reaper.send(process.pid, SIGKILL)
            await asyncio.sleep(POLL_SECONDS / 2)
        if child.process is process:
            self._record_exit(child, process.returncode)

    async def stop(self, name: str) -> None:
        """Lets the process drain and exit. It is not restarted until `start`."""
        await self.kill(name, self._children[name].program.stop_signal, hold=True)

    async def run(self, program: Program) -> None:
        """Runs a one-off command to its end."""
        self._children[program.name] = child = _Child(program)
        self.start(program.name)
        child.held, process = True, child.process
        assert process is not None

        async def has_ended() -> bool:
            return child.process is None

        await self.until(program.name, has_ended)
        del self._children[program.name]
        if process.returncode:
            raise self._error(program.name, _ending(process.returncode))

    async def until(self, name: str, is_ready: Probe) -> None:
        """Waits for a process to be ready. Raises with the end of its log if it never will be."""
        child, deadline = self._children[name], time.monotonic() + START_TIMEOUT_SECONDS
        while not await is_ready():
            if self._failure:
                raise self._failure
            if not child.is_ready and child.failures >= MAX_FAILED_STARTS:
                raise self._error(name, "keeps failing")
            if time.monotonic() > deadline:
                raise self._error(name, f"was not ready after {START_TIMEOUT_SECONDS} s")
            await asyncio.sleep(POLL_SECONDS * 2)
        child.is_ready = is_ready

    async def until_ready(self, name: str) -> None:
        """Waits for a process that was ready before to be so again."""
        is_ready = self._children[name].is_ready
        assert is_ready is not None
        await self.until(name, is_ready)

    async def failure(self) -> DevnetError:
        """Waits for a failure that a restart cannot mend, and returns it."""
        await asyncio.shield(self._watcher)
        assert self._failure is not None
        return self._failure

    async def _watch(self) -> None:
        while self._failure is None:
            for name, child in self._children.items():
                if child.process and (code := child.process.poll()) is not None:
                    self._record_exit(child, code)
                if not (child.process or child.held) and time.monotonic() >= child.restart_at:
                    try:
                        self.start(name)
                    except DevnetError as error:
                        self._failure = error
            await asyncio.sleep(POLL_SECONDS)

    def _record_exit(self, child: _Child, code: int) -> None:
        name, now = child.program.name, time.monotonic()
        child.process = None
        self._tell_reaper()
        # The file of a vital process stays as the mark that its state was not saved. That of
        # one about to be restarted stays until it is replaced, so that readers always find one.
        if code in (0, -SIGTERM) if child.program.vital else child.held:
            self.pid_file(name).unlink(missing_ok=True)
        if child.held:
            return
        if child.program.vital:
            child.held = True
            what = f"{_ending(code)}. A local chain that dies loses blocks, so the stack stops"
            self._failure = self._error(name, what)
            return
        failed_early = code >= 0 and now - child.started_at < STEADY_SECONDS
        child.failures = child.failures + 1 if failed_early else 0
        delay = min(POLL_SECONDS * 2 ** min(child.failures, 10), MAX_RESTART_DELAY_SECONDS)
        child.restart_at = now + delay
        self._progress(f"{name} {_ending(code)}; starting it again")

    def _spawn(self, program: Program) -> subprocess.Popen[bytes]:
        # The shell's own Tollway settings would override the stack's configuration file.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TOLLWAY_")}
        if folder := bytecode_folder():
            inherited |= {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        with self.log(program.name).open("ab") as log:
            try:
                return subprocess.Popen(
                    program.command,
                    env=inherited | dict(program.env),
                    cwd="/" if program.user else None,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=program.pass_fds,
                    user=program.user,
                    group=program.user,
                    extra_groups=[] if program.user else None,
                    # Ctrl-C must reach the supervisor alone, which stops things in order.
                    start_new_session=True,
                )
            except OSError as error:
                raise DevnetError(f"cannot start {program.name}: {error}") from None

    def _tell_reaper(self) -> None:
        running = [
            (c.process.pid, c.program.stop_signal, c.program.vital, str(self.pid_file(name)))
            for name, c in self._children.items()
            if c.process
        ]
        assert self._reaper.stdin is not None
        with suppress(BrokenPipeError):
            self._reaper.stdin.write(json.dumps(running).encode() + b"\n")

    def pid_file(self, name: str) -> Path:
        return self.folder / "pids" / f"{name}.pid"

    def _error(self, name: str, what: str) -> DevnetError:
        tail = self.log(name).read_text(errors="replace").splitlines()[-12:]
        return DevnetError("\n  ".join([f"{name} {what}. Its log is {self.log(name)}", *tail]))


def _start_reaper(lock: IO[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-I", "-S", reaper.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        pass_fds=[lock.fileno()],
        start_new_session=True,
    )


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _ending(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
