"""The machine's Chromium, or Debian's unpacked into the devnet's cache."""

import os
import shutil
from functools import partial

from tollway.devnet.cache import cached
from tollway.devnet.packages import from_apt

FLAGS = ["--disable-gpu", "--disable-quic"]


def find_chromium():
    """The program and its environment."""
    for name in ("chromium", "chromium-browser", "google-chrome"):
        if found := shutil.which(name):
            return found, dict(os.environ)
    return unpacked_chromium()


def unpacked_chromium():
    root = cached("chromium", partial(from_apt, "chromium"))
    folders = ("usr/lib/*-linux-gnu", "lib/*-linux-gnu", "usr/lib/*-linux-gnu/pulseaudio")
    libraries = [str(folder) for pattern in folders for folder in root.glob(pattern)]
    # Without any font it does not start.
    fonts = root / "fonts.conf"
    fonts.write_text(
        f"<fontconfig><dir>/usr/share/fonts</dir><dir>{root}/usr/share/fonts</dir>"
        f"<cachedir>{root}/font-cache</cachedir></fontconfig>"
    )
    env = {"LD_LIBRARY_PATH": os.pathsep.join(libraries), "FONTCONFIG_FILE": str(fonts)}
    return str(root / "usr/lib/chromium/chromium"), os.environ | env
