"""Unpacks packages into a folder, through the machine's own package managers and their settings."""

import hashlib
import shutil
import subprocess
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from tollway.devnet.errors import DevnetError

FETCH_TIMEOUT_SECONDS: Final = 600


def from_npm(package: str, integrity: str, into: Path, only: Sequence[str] = ()) -> None:
    """Unpacks an npm package without running its scripts. Refuses any but the pinned bytes."""
    with TemporaryDirectory(dir=into) as scratch:
        _run("npm", "pack", "--ignore-scripts", "--loglevel=error", package, cwd=scratch)
        [archive] = Path(scratch).glob("*.tgz")
        found = "sha512-" + b64encode(hashlib.sha512(archive.read_bytes()).digest()).decode()
        if found != integrity:
            raise DevnetError(f"{package} has the checksum {found}, not the pinned {integrity}")
        files = [f"package/{path}" for path in only]
        _run("tar", "-xzf", archive, "--strip-components=1", "--no-same-owner", *files, cwd=into)


def from_apt(package: str, into: Path) -> None:
    """Unpacks a Debian package and its missing dependencies. Installs nothing; needs no root."""
    with TemporaryDirectory(dir=into) as scratch:
        archives, lists = Path(scratch, "archives"), Path(scratch, "lists")
        for folder in (archives, lists):
            (folder / "partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", "-o", f"Dir::Cache={scratch}", "-o", "Debug::NoLocking=1"]
        download = ["install", "--download-only", "--reinstall", "--no-install-recommends", package]
        try:
            _run(*apt, *download)
        except DevnetError:
            # The machine's package lists are missing or stale.
            apt += ["-o", f"Dir::State::Lists={lists}"]
            _run(*apt, "update", check=False)
            _run(*apt, *download)
        for archive in archives.glob("*.deb"):
            _run("dpkg", "-x", archive, into)


def from_conda(package: str, into: Path) -> None:
    client = next(filter(shutil.which, ("micromamba", "mamba", "conda")), "micromamba")
    channel = ("--override-channels", "--channel", "conda-forge")
    _run(client, "create", "--yes", "--quiet", "--prefix", into / "env", *channel, package)


def _run(*command: str | Path, cwd: str | Path | None = None, check: bool = True) -> None:
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=FETCH_TIMEOUT_SECONDS,
        )
    except FileNotFoundError:
        raise DevnetError(f"{command[0]} is not on PATH") from None
    except subprocess.TimeoutExpired:
        raise DevnetError(f"{command[0]} took over {FETCH_TIMEOUT_SECONDS} s") from None
    if check and done.returncode:
        raise DevnetError(f"{command[0]} failed: {done.stderr.strip()[-400:]}")
