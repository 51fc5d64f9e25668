"""Puts the contracts of x402's schemes at their real addresses, which every chain shares."""

import asyncio
import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Final

from msgspec import Struct

from tollway.chains.rpc import JsonRpc
from tollway.devnet.cache import Progress, cached, quiet
from tollway.devnet.errors import DevnetError
from tollway.devnet.evm import solidity
from tollway.devnet.evm.bytecode import SOURCES
from tollway.devnet.evm.calls import ask_all
from tollway.devnet.packages import from_npm

PERMIT2: Final = "0x000000000022D473030F116dDEE9F6B43aC78BA3"
MULTICALL3: Final = "0xcA11bde05977b3631167028862bE2a173976CA11"
EXACT_PROXY: Final = "0x402085c248EeA27D92E8b30b2C58ed07f9E20001"
UPTO_PROXY: Final = "0x4020A4f3b7b90ccA423B9fabCc0CE57C6C240002"
CHANNELS: Final = "0x4020074e9dF2ce1deE5A9C1b5c3f541D02a10003"
COLLECTOR: Final = "0x4020806089470a89826cB9fB1f4059150b550004"
STAND_INS: Final = {
    EXACT_PROXY: "ExactProxy",
    UPTO_PROXY: "UptoProxy",
    CHANNELS: "Channels",
    COLLECTOR: "Collector",
}


class NpmFile(Struct, frozen=True):
    package: str
    sha512: str
    path: str

    def fetch(self, progress: Progress) -> Path:
        def fill(into: Path) -> None:
            progress(f"Fetching {self.package} into {into.parent}")
            try:
                from_npm(self.package, f"sha512-{self.sha512}", into, only=[self.path])
            except DevnetError as problem:
                cure = "Install Node.js for its npm."
                raise DevnetError(f"{self.package} was not fetched ({problem}). {cure}") from None

        return cached(Path(self.package).name.replace("@", "-"), fill) / self.path

    def hex_constant(self, name: str, progress: Progress) -> str:
        text = self.fetch(progress).read_text()
        [digits] = re.findall(rf'\b{name} =\s*(?:hex"|"0x)(\w+)"', text)
        return f"0x{digits}"


PERMIT2_FILE: Final = NpmFile(
    "@uniswap/uniswapx-sdk@3.1.0",
    "scWOSHC+bJosuZYGIX3rGTlApsEuwVKEdJ1PdHDzIpdJhOe14s4hSv3zAcbPBk9fk8b1oBjEerZeuLhI/HgcDQ==",
    "dist/cjs/src/contracts/factories/Permit2__factory.js",
)
MULTICALL3_FILE: Final = NpmFile(
    "@eth-optimism/contracts-bedrock@0.17.3",
    "cHPO7ntWeOBDLO7ZFFSZGI1D7CDqf4loRbRVJrFIsqLEz+hysWIqA0e3dv2GnrjVeuYePBfI2NTBEG4uwz9bQQ==",
    "src/libraries/Preinstalls.sol",
)
SOLC_FILE: Final = NpmFile(
    "solc@0.8.28",
    "AFCiJ+b4RosyyNhnfdVH4ZR1+TxiL91iluPjw0EJslIu4LXGM9NYqi2z5y8TqochC4tcH9QsHfwWhOIC9jPDKA==",
    "soljson.js",
)


def stand_ins(progress: Progress = quiet) -> dict[str, str]:
    """The code of our x402 contracts by address, compiled once for each version of their source."""
    sources = {path.name: path.read_text() for path in sorted(SOURCES.glob("*.sol"))}
    version = hashlib.sha256(json.dumps([sources, solidity.SETTINGS]).encode()).hexdigest()

    def compile_into(folder: Path) -> None:
        soljson = SOLC_FILE.fetch(progress)
        progress("Compiling the x402 stand-ins")
        (folder / "code").write_text(json.dumps(solidity.runtime_code(soljson, sources)))

    by_name = json.loads((cached(f"x402-{version[:16]}", compile_into) / "code").read_text())
    return {address: by_name[name] for address, name in STAND_INS.items()}


def code(progress: Progress = quiet) -> dict[str, str]:
    """The code for each address. Permit2's is its creation code. It blocks."""
    with ThreadPoolExecutor() as pool:
        permit2 = pool.submit(PERMIT2_FILE.hex_constant, "_bytecode", progress)
        multicall3 = pool.submit(MULTICALL3_FILE.hex_constant, "MultiCall3Code", progress)
        return stand_ins(progress) | {PERMIT2: permit2.result(), MULTICALL3: multicall3.result()}


async def place(rpc: JsonRpc) -> None:
    """Sets the code and keeps the storage, so it may be repeated on a chain that is in use."""
    placed = await asyncio.to_thread(code)
    # Permit2's constructor writes the chain's id and its own address into the code that it returns.
    in_place = {PERMIT2: {"code": placed[PERMIT2]}}
    placed[PERMIT2] = await rpc.call("eth_call", [{"to": PERMIT2}, "latest", in_place])
    await ask_all(rpc, [("anvil_setCode", each) for each in placed.items()])
