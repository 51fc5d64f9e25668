"""Where the repository's own files are, and how its vectors are read."""

import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
VECTORS = ROOT / "tests/vectors"


def read_vectors(name):
    return json.loads((VECTORS / f"{name}.json").read_text())


def unhex(text):
    return bytes.fromhex(text.removeprefix("0x"))
