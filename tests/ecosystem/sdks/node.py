"""Pinned npm packages, installed once into the cache folder."""

import shutil
import subprocess
from hashlib import sha256

from tollway.devnet.cache import cached


def beside_node_modules(folder, scripts, into):
    """Copies the scripts to where they can import what the folder's lock file lists. Blocks."""

    def install(entry):
        assert shutil.which("npm"), "npm is missing: install Node.js 20 or later"
        for file in (*folder.glob("package*.json"), *folder.glob(".npmrc")):
            shutil.copy(file, entry)
        command = ["npm", "ci", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(command, cwd=entry, check=True)

    stamp = sha256((folder / "package-lock.json").read_bytes()).hexdigest()[:12]
    modules = cached(f"sdk-{folder.name}-{stamp}", install) / "node_modules"
    (into / "node_modules").symlink_to(modules)
    return [shutil.copy(script, into) for script in scripts]
