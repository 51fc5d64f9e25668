"""Freezes a release: `python -m tests.release.freeze COMMIT` writes `frozen/COMMIT/`."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web
from aiohttp.test_utils import RawTestServer

import tollway
from tests.release import interfaces, names, sampling
from tests.release.source import FROZEN, ROOT, leave_in_flight, source_of


async def left_by(release):
    async def refuse(_):
        return web.Response(status=503)

    async with RawTestServer(refuse) as webhooks:
        with TemporaryDirectory() as folder:
            return await leave_in_flight(release, Path(folder), str(webhooks.make_url("/")))


def freeze(release):
    source = source_of(release) / "services"
    if not Path(tollway.__file__).is_relative_to(source):
        # Everything that is frozen comes from the release's own code.
        command = [sys.executable, "-m", "tests.release.freeze", release]
        env = os.environ | {"PYTHONPATH": str(source)}
        sys.exit(subprocess.run(command, cwd=ROOT, env=env).returncode)
    files = {
        "names.txt": list(names.listing()),
        "interfaces.txt": list(interfaces.listing()),
        "samples.jsonl": list(sampling.lines(asyncio.run(left_by(release)))),
    }
    (FROZEN / release).mkdir(parents=True, exist_ok=True)
    for name, lines in files.items():
        (FROZEN / release / name).write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    commit = ["git", "rev-parse", "--short=7", f"{sys.argv[1]}^{{commit}}"]
    freeze(subprocess.check_output(commit, cwd=ROOT, text=True).strip())
