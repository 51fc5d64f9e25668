"""The entry point. Each command's module adds its own parser and imports what it needs late."""

import argparse
import sys
from importlib import import_module
from importlib.metadata import version
from typing import Final, NoReturn

import uvloop

from tollway.chains.ports import Misconfigured
from tollway.cli.common import CommandError, plain
from tollway.config.secrets import ConfigError
from tollway.loops import Outage

COMMAND_MODULES: Final = ("demo", "dev", "run", "migrate", "settlements", "merchants", "parked")


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="tollway", description="A self-hosted facilitator for x402 and MPP payments."
    )
    root.add_argument("--version", action="version", version=version("tollway"))
    root.add_argument("--config", metavar="FILE", help="the settings (default: $TOLLWAY_CONFIG)")
    commands = root.add_subparsers(metavar="COMMAND", required=True)
    for name in COMMAND_MODULES:
        import_module(f"tollway.cli.{name}").register(commands)
    return root


def main() -> NoReturn:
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
