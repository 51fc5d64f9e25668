"""The code that genesis places on a local EVM chain. Every function blocks."""

import hashlib
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Final

from tollway.devnet import programs
from tollway.devnet.cache import Progress, cached, quiet

SOURCES: Final = Path(__file__).with_name("contracts")
STAND_INS: Final = ("messenger", "minter", "transmitter")


def stand_ins(progress: Progress = quiet) -> dict[str, str]:
    """The code of our CCTP contracts by name, compiled once for each version of their source."""
    source = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.vy")))

    def compile_into(folder: Path) -> None:
        progress("Compiling the CCTP stand-ins")
        vyper = [sys.executable, "-m", "vyper", "-f", "bytecode_runtime", "-o", f"{folder}/code"]
        subprocess.run([*vyper, *(f"{name}.vy" for name in STAND_INS)], cwd=SOURCES, check=True)

    folder = cached(f"cctp-{hashlib.sha256(source).hexdigest()[:16]}", compile_into)
    return dict(zip(STAND_INS, (folder / "code").read_text().split(), strict=True))


def circle(contract: str, signature_checker: str = "") -> str:
    """The code of one of USDC's contracts, such as `v2/FiatTokenV2_2`, linked to its library."""
    artifact = programs.usdc_artifacts() / f"{contract}.sol" / f"{Path(contract).name}.json"
    code = json.loads(artifact.read_text())["deployedBytecode"]
    return re.sub(r"__\$\w{34}\$__", signature_checker.removeprefix("0x"), code)
