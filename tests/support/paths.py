"""Where the repository's own files are."""

import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
VECTORS = ROOT / "tests/vectors"


def read_vectors(name):
    return json.loads((VECTORS / f"{name}.json").read_text())
