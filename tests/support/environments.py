"""Python environments for programs whose pins must not mix with ours."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.paths import ROOT
from tollway.devnet.cache import cached

# Where scripts/install puts uv when it is not on PATH.
TOOLS = ROOT / ".tools/bin"


def python_with(lock):
    """The interpreter of a cached environment that holds exactly what the lock file pins."""

    def install(folder):
        uv = shutil.which("uv", path=f"{os.environ['PATH']}{os.pathsep}{TOOLS}")
        assert uv, "uv is missing: run scripts/install"
        venv, base = folder / "venv", Path(sys.executable).resolve()
        subprocess.run([uv, "venv", "--quiet", "--python", base, venv], check=True)
        sync = [uv, "pip", "sync", "--quiet", "--compile-bytecode", "--python", venv, lock]
        subprocess.run(sync, check=True)

    stamp = hashlib.sha256(lock.read_bytes() + sys.version.encode()).hexdigest()[:12]
    return cached(f"python-{stamp}", install) / "venv/bin/python"
