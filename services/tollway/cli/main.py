"""The entry point. Each command's module adds its own parser."""

import argparse
import gc
import sys
from importlib import import_module
from importlib.metadata import version
from typing import Final, NoReturn

import uvloop

from tollway.chains.ports import Misconfigured
from tollway.cli.common import CommandError
from tollway.cli.output import plain, quiet_if_cut_off
from tollway.config.secrets import ConfigError
from tollway.loops import Outage

# Python's own threshold, 700, has it look for cycles many times in every batch of payments.
ALLOCATIONS_PER_COLLECTION: Final = 50_000

# A new module of commands is added here. `tollway --help` keeps this order.
_COMMAND_MODULES: Final = (
    "tollway.cli.attempts",
    "tollway.cli.audit",
    "tollway.cli.channels",
    "tollway.cli.check",
    "tollway.cli.contracts",
    "tollway.cli.controls",
    "tollway.cli.demo",
    "tollway.cli.deposits",
    "tollway.cli.dev",
    "tollway.cli.gas",
    "tollway.cli.health",
    "tollway.cli.holds",
    "tollway.cli.init",
    "tollway.cli.journal",
    "tollway.cli.keys",
    "tollway.cli.leak",
    "tollway.cli.ledger",
    "tollway.cli.merchants",
    "tollway.cli.migrate",
    "tollway.cli.parked",
    "tollway.cli.refunds",
    "tollway.cli.report",
    "tollway.cli.rotation",
    "tollway.cli.run",
    "tollway.cli.settlements",
    "tollway.cli.solana",
    "tollway.cli.treasury",
    "tollway.cli.webhooks",
    "tollway.cli.wallet_changes",
)


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="tollway", description="A self-hosted facilitator for x402 and MPP payments."
    )
    root.add_argument("--version", action="version", version=version("tollway"))
    root.add_argument("--config", metavar="FILE", help="the settings (default: $TOLLWAY_CONFIG)")
    commands = root.add_subparsers(metavar="COMMAND", required=True)
    for name in _COMMAND_MODULES:
        import_module(name).register(commands)
    return root


@quiet_if_cut_off()
def main() -> NoReturn:
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    arguments = parser().parse_args()
    try:
        sys.exit(uvloop.run(arguments.run(arguments)))
    except (ConfigError, Misconfigured) as error:
        _fail(2, error)
    except (CommandError, Outage) as error:
        _fail(1, error)
    except KeyboardInterrupt:
        sys.exit(130)


def _fail(status: int, error: Exception) -> NoReturn:
    print(f"tollway: {plain(str(error))}", file=sys.stderr)
    sys.exit(status)
