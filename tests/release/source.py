"""The source of a release, taken from git, and a run of it."""

import asyncio
import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import msgspec

from tollway.devnet.cache import cached

ROOT = Path(__file__).parents[2]
FROZEN = Path(__file__).with_name("frozen")
# Each is the commit that was released.
RELEASES = sorted(folder.name for folder in FROZEN.glob("*"))


class NoHistory(Exception):
    """This copy of the repository lacks the release's commit."""


def source_of(release, *, repository=ROOT, cache=None):
    """A folder with the release's `services/` and `tests/`."""

    def extract(folder):
        # Without --git-dir, git would look for a repository in the folders above.
        git = ["git", f"--git-dir={repository / '.git'}"]
        command = [*git, "archive", release, "services", "tests"]
        try:
            archive = subprocess.run(command, capture_output=True, check=True).stdout
        except (FileNotFoundError, subprocess.CalledProcessError) as error:
            said = getattr(error, "stderr", b"git is not installed").decode().strip()
            raise NoHistory(
                f"cannot read the release {release} from git ({said}). "
                "Use a full clone, or run `git fetch --unshallow` in a shallow one."
            ) from None
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            for file in filter(tarfile.TarInfo.isfile, files):
                (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / file.name).write_bytes(files.extractfile(file).read())

    return cached(f"source-{release}", extract, root=cache)


async def leave_in_flight(release, folder, webhook_url):
    """Runs `in_flight.py` on the release's own code, and gives what it wrote."""
    source = source_of(release)
    script = Path(__file__).with_name("in_flight.py")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(source / "services"), str(source)])}
    command = [sys.executable, "-P", script, folder, webhook_url]
    process = await asyncio.create_subprocess_exec(*command, env=env)
    try:
        assert await process.wait() == 0, f"{release} could not be brought to every stage"
    finally:
        if process.returncode is None:
            process.terminate()
    left = msgspec.msgpack.decode((folder / "left.msgpack").read_bytes())
    assert Path(left["code"]).is_relative_to(source), "it was not the release that ran"
    return left
