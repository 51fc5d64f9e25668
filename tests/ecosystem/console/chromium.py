"""The machine's Chromium. Root, as in CI, gets Debian's installed if there is none."""

import os
import shutil
import subprocess

FLAGS = ["--disable-gpu", "--disable-quic"]
NAMES = ("chromium", "chromium-browser", "google-chrome")


def find_chromium():
    if found := next(filter(None, map(shutil.which, NAMES)), None):
        return found
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise RuntimeError("these tests need Chromium on PATH: `apt install chromium`")
    return install_chromium()


def install_chromium():
    apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]
    install = [*apt, "install", "--no-install-recommends", "chromium", "fonts-dejavu-core"]
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    if subprocess.run(install, env=env).returncode:
        # The machine's package lists are missing or stale.
        subprocess.run([*apt, "update"])
        subprocess.run(install, env=env, check=True)
    return shutil.which("chromium")
