"""The machine's Chromium. Root, as in CI, gets Debian's headless shell if there is none."""

import os
import shutil
import subprocess

FLAGS = ["--disable-gpu", "--disable-quic"]
# The same engine without the browser around it, which takes half the CPU.
SHELL = "chromium-headless-shell"
NAMES = (SHELL, "chromium", "chromium-browser", "google-chrome")
# Without RenderDocument a tab keeps its frame from page to page. This flag replaces Playwright's
# own, so it repeats the two features of that which bear on keys and navigation.
SHELL_FLAG = "--disable-features=RenderDocument,PaintHolding,AvoidUnnecessaryBeforeUnloadCheckSync"


def flags_for(program):
    return [*FLAGS, SHELL_FLAG] if program.endswith(SHELL) else FLAGS


def find_chromium():
    if found := next(filter(None, map(shutil.which, NAMES)), None):
        return found
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise RuntimeError(f"these tests need Chromium on PATH: `apt install {SHELL}`")
    return install_chromium()


def install_chromium():
    apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]
    install = [*apt, "install", "--no-install-recommends", SHELL, "fonts-dejavu-core"]
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    if subprocess.run(install, env=env).returncode:
        # The machine's package lists are missing or stale.
        subprocess.run([*apt, "update"])
        subprocess.run(install, env=env, check=True)
    return shutil.which(SHELL)
