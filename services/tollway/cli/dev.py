"""`tollway dev`: the local stack, until it is told to stop."""

import argparse
import asyncio
import math
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Final

from tollway.cli.common import Arguments, Commands
from tollway.devnet.cache import bytecode_folder
from tollway.devnet.errors import DevnetError

MAX_REPLICAS: Final = 8
MAX_SPARE_TREASURIES: Final = 4
MIN_BLOCK_SECONDS: Final = 0.01
EXTRA_MODULES: Final = ("tomli_w", "vyper", "trustme", "x402", "fastapi", "uvicorn", "httpx")
# What `tollway init` turns on, but for `[changes]`: here a wallet changes at once.
NEW_INSTALLATION: Final[dict[str, dict[str, object]]] = {
    "roles": {"enabled": True},
    "gateway": {"refuseUnknownFields": True, "cancelUnsignedPulls": True},
    "limits": {"fairShares": True},
    "health": {"closeAfterSeconds": 3600},
    "holds": {"denyList": True},
}


def register(commands: Commands) -> None:
    summary = "run Tollway and local chains on this machine"
    parser = commands.add_parser("dev", help=summary, description=summary)
    parser.add_argument(
        "--dir", type=Path, required=True, help="where state, logs and devnet.json are kept"
    )
    parser.add_argument(
        "--replicas",
        type=int,
        choices=range(1, MAX_REPLICAS + 1),
        default=1,
        metavar="N",
        help=f"processes for each service, 1 to {MAX_REPLICAS} (default: 1)",
    )
    parser.add_argument(
        "--block-time",
        type=seconds,
        metavar="SECONDS",
        help="for every chain (default: 0.5 on EVM, 0.2 on Solana, 1 on Stellar)",
    )
    parser.add_argument(
        "--network",
        action="append",
        metavar="NETWORK",
        help="run only this one, by id or by name; repeat for more (default: four testnets)",
    )
    parser.add_argument(
        "--settings",
        type=Path,
        metavar="FILE",
        help="a TOML file to merge over the generated configuration",
    )
    parser.add_argument(
        "--spare-treasuries",
        type=int,
        choices=range(MAX_SPARE_TREASURIES + 1),
        default=0,
        metavar="N",
        help="further treasuries on each network, to rehearse a replacement (default: 0)",
    )
    parser.add_argument(
        "--signer",
        type=str.lower,
        choices=["pkcs11"],
        help="make every treasury, gas and authorizer key in SoftHSM (for a new --dir)",
    )
    parser.set_defaults(run=run)


def seconds(text: str) -> float:
    if not MIN_BLOCK_SECONDS <= (value := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"expected at least {MIN_BLOCK_SECONDS}, got {text}")
    return value


async def run(args: Arguments) -> int:
    return await run_locally(lambda: _serve(args), when_stopped=0)


async def run_locally(work: Callable[[], Awaitable[int]], *, when_stopped: int) -> int:
    """Runs work that needs the devnet, winding it down on a signal. Returns the exit status."""
    if missing := [name for name in EXTRA_MODULES if not find_spec(name)]:
        cure = "install Tollway with its devnet extra, as in `pip install '.[devnet]'`"
        print(f"tollway: {', '.join(missing)} not found: {cure}", file=sys.stderr)
        return 1
    if folder := bytecode_folder():
        sys.pycache_prefix, sys.dont_write_bytecode = folder, False
    task = asyncio.ensure_future(work())
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Only the first signal cancels: a second would cut short the saving of the chains.
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: task.cancelling() or task.cancel()
        )
    try:
        return await task
    except asyncio.CancelledError:
        return when_stopped
    except DevnetError as error:
        print(f"tollway: {error}", file=sys.stderr)
        return 1


def say(line: str = "") -> None:
    # A reader that has left, as `head` does, is no reason to abandon the stack.
    with suppress(BrokenPipeError):
        print(line, flush=True)


async def _serve(args: Arguments) -> int:
    from tollway.devnet.chains import NETWORKS
    from tollway.devnet.stack import Options, Stack

    options = Options(
        args.dir,
        args.replicas,
        args.block_time,
        args.network or NETWORKS,
        NEW_INSTALLATION,
        progress=say,
        settings_file=getattr(args, "settings", None),
        signer=getattr(args, "signer", None),
        spare_treasuries=getattr(args, "spare_treasuries", 0),
    )
    async with Stack(options) as stack:
        rows = {
            "gateway": stack.gateway,
            "admin": stack.admin,
            "console": f"{stack.admin}/console/  (sign in with adminToken from devnet.json)",
            **{network: chain.url for network, chain in sorted(stack.chains.items())},
            "tokens and keys": stack.dir / "devnet.json",
            "configuration": stack.config_file,
            "logs": stack.dir / "logs",
        }
        say("Ready. Ctrl-C stops it.")
        for name, value in rows.items():
            say(f"  {name:{max(map(len, rows))}}  {value}")
        raise await stack.supervisor.failure()
