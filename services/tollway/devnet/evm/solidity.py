"""Compiles Solidity with npm's build of solc, which needs only Node.js. It blocks."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from tollway.devnet.errors import DevnetError

SETTINGS: Final = {
    "evmVersion": "cancun",
    "optimizer": {"enabled": True, "runs": 200},
    "outputSelection": {"*": {"*": ["evm.deployedBytecode.object"]}},
}
# The package's own wrapper needs seven more packages. The compiler alone needs none.
RUN_COMPILER: Final = """
const compile = require(process.argv[1]).cwrap("solidity_compile", "string", ["string"]);
process.stdout.write(compile(require("fs").readFileSync(0, "utf8")));
"""


def runtime_code(soljson: Path, sources: Mapping[str, str]) -> dict[str, str]:
    """The code of each contract by its name, from the text of each file by its name."""
    request = {
        "language": "Solidity",
        "sources": {name: {"content": text} for name, text in sources.items()},
        "settings": SETTINGS,
    }
    node = ["node", "--eval", RUN_COMPILER, str(soljson)]
    output = json.loads(subprocess.check_output(node, input=json.dumps(request), text=True))
    for problem in output.get("errors", ()):
        if problem["severity"] == "error":
            raise DevnetError(problem["formattedMessage"])
    return {
        name: "0x" + code
        for contracts in output["contracts"].values()
        for name, contract in contracts.items()
        if (code := contract["evm"]["deployedBytecode"]["object"])
    }
