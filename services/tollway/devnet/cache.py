"""The folder that keeps what the devnet fetches or compiles."""

import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec

from tollway.devnet.errors import DevnetError

Progress = Callable[[str], None]


def quiet(_: str) -> None:
    """Shows no progress."""


def cache_folder() -> Path:
    if chosen := os.environ.get("TOLLWAY_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tollway"


def bytecode_folder() -> str | None:
    """Where to keep Python's bytecode, if the libraries have none and may not be given any.

    That is so under uv with PYTHONDONTWRITEBYTECODE. Each process would compile them all anew.
    """
    if sys.flags.dont_write_bytecode and not any(Path(msgspec.__file__).parent.glob("*/*.pyc")):
        return str(cache_folder() / "bytecode")
    return None


def cached(name: str, fill: Callable[[Path], None], *, root: Path | None = None) -> Path:
    """The entry's folder, filled by whichever process asks first while the others wait.

    It is filled in place, since conda writes a folder's path into the programs that it installs.
    """
    root = root or cache_folder()
    entry = root / name
    complete = entry / ".complete"
    if complete.exists():
        return entry
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock = (root / f"{name}.lock").open("w")
    except OSError as error:
        raise DevnetError(f"cannot write to {root} ({error.strerror}): set TOLLWAY_CACHE") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(entry, ignore_errors=True)
            entry.mkdir()
            fill(entry)
            complete.touch()
    return entry
