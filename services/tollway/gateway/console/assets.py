"""The console's own styles, script and icon."""

import hashlib
from functools import cache
from importlib.resources import files
from typing import Final

ASSETS: Final = {
    "console.css": "text/css",
    "live.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}


@cache
def content_of(name: str) -> bytes:
    """The stylesheet is console.css followed by the sections' own."""
    folder = files("tollway.gateway.console").joinpath("static")
    names = [name]
    if name.endswith(".css"):
        names += sorted({f.name for f in folder.iterdir() if f.name.endswith(".css")} - {name})
    return b"".join(folder.joinpath(each).read_bytes() for each in names)


@cache
def version_of(name: str) -> str:
    """Goes into its URL, so that no browser draws a new page with an old copy."""
    return hashlib.sha256(content_of(name)).hexdigest()[:8]
