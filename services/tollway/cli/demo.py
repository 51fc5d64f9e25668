"""`tollway demo`: one payment through a throwaway local stack."""

import shutil
import tempfile
from pathlib import Path

from tollway.cli.common import Arguments, Commands
from tollway.cli.dev import run_locally, say
from tollway.devnet.demo.deals import DEALS
from tollway.devnet.errors import DevnetError


def register(commands: Commands) -> None:
    summary = "settle one payment across local chains, and show each step"
    parser = commands.add_parser("demo", help=summary, description=summary)
    for flag, name, who, default in (
        ("--from", "source", "buyer", "eip155:84532"),
        ("--to", "destination", "seller", "eip155:421614"),
    ):
        parser.add_argument(
            flag,
            dest=name,
            default=default,
            metavar="NETWORK",
            help=f"the {who}'s network, by id or by name (default: {default})",
        )
    parser.add_argument(
        "--scheme",
        type=str.lower,
        choices=list(DEALS),
        default="exact",
        help="upto is a metered sale, and batch-settlement a channel (default: exact)",
    )
    parser.set_defaults(run=run)


async def run(args: Arguments) -> int:
    return await run_locally(lambda: _demonstrate(args), when_stopped=130)


async def _demonstrate(args: Arguments) -> int:
    from tollway.devnet.chains import network_named
    from tollway.devnet.demo.payment import show

    source, destination = network_named(args.source), network_named(args.destination)
    folder, keep = Path(tempfile.mkdtemp(prefix="tollway-demo-")), False
    try:
        await show(folder, source, destination, say, getattr(args, "scheme", "exact"))
    except DevnetError as error:
        if keep := (folder / "logs").exists():
            error.args = (f"{error}\nThe logs are in {folder / 'logs'}",)
        raise
    finally:
        if not keep:
            shutil.rmtree(folder)
    say("\nThe seller was paid the quote, to the unit. All of it ran on local chains.")
    return 0
