"""Coverage-guided fuzzing of every parser at once. scripts/fuzz runs it.

An input's first byte picks the parser. The first argument is a corpus folder, or a file to replay.
"""

import sys
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tollway"]):
    from tests.unit.fuzz.parsers import SEEDS, refusals

PARSERS = list(SEEDS)


def parse(data):
    if data:
        parser = PARSERS[data[0] % len(PARSERS)]
        with suppress(refusals(parser)):
            parser(data[1:])


def plant(corpus):
    for number, parser in enumerate(PARSERS):
        for index, seed in enumerate(SEEDS[parser]):
            (corpus / f"{parser.__name__}-{index}").write_bytes(bytes([number]) + seed)


if __name__ == "__main__":
    if (corpus := Path(sys.argv[1])).is_dir():
        plant(corpus)
    atheris.Setup(sys.argv, parse)
    atheris.Fuzz()
