"""The entry point. Each command's module adds its own parser and imports what it needs late."""

import argparse
import sys
from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules
from typing import NoReturn

import uvloop

from tollway import cli
from tollway.chains.ports import Misconfigured
from tollway.cli.common import CommandError, plain
from tollway.config.secrets import ConfigError
from tollway.loops import Outage


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="tollway", description="A self-hosted facilitator for x402 and MPP payments."
    )
    root.add_argument("--version", action="version", version=version("tollway"))
    root.add_argument("--config", metavar="FILE", help="the settings (default: $TOLLWAY_CONFIG)")
    commands = root.add_subparsers(metavar="COMMAND", required=True)
    for module in iter_modules(cli.__path__, "tollway.cli."):
        if register := getattr(import_module(module.name), "register", None):
            register(commands)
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
