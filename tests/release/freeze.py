"""Freezes a release: `python -m tests.release.freeze COMMIT` writes `frozen/COMMIT/`."""

import os
import subprocess
import sys
from pathlib import Path

import tollway
from tests.release import interfaces, names
from tests.release.source import FROZEN, ROOT, source_of


def freeze(release):
    source = source_of(release)
    if not Path(tollway.__file__).is_relative_to(source):
        # Everything that is frozen comes from the release's own code.
        command = [sys.executable, "-m", "tests.release.freeze", release]
        env = os.environ | {"PYTHONPATH": str(source)}
        sys.exit(subprocess.run(command, cwd=ROOT, env=env).returncode)
    folder = FROZEN / release
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in (("names", names.listing()), ("interfaces", interfaces.listing())):
        (folder / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    commit = ["git", "rev-parse", "--short=7", f"{sys.argv[1]}^{{commit}}"]
    freeze(subprocess.check_output(commit, cwd=ROOT, text=True).strip())
