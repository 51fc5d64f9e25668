"""The operator's commands, run in this process: starting one costs seconds of imports."""

import io
import json
from contextlib import redirect_stdout

from tests.support.world import until
from tollway.cli.common import CommandError
from tollway.cli.main import parser


async def tollway(world, *words):
    """As `World.cli`. Not for two at once, unless their output does not matter."""
    arguments = parser().parse_args([*words, "--config", str(world.stack.config_file)])
    try:
        with redirect_stdout(io.StringIO()) as out:
            status = await arguments.run(arguments)
    except CommandError as error:
        return 1, str(error)
    return status, json.loads(out.getvalue()) if "--json" in words else out.getvalue()


async def differences(world):
    status, report = await tollway(world, "audit", "--json")
    assert status == bool(report["differences"]) == (not report["ok"])
    return report["differences"]


async def closed_books(world):
    """The report of an audit that finds nothing wrong, and nothing still moving."""

    async def closed():
        status, report = await tollway(world, "audit", "--json")
        assert status == 0, report["differences"]
        booked = all(books["unbooked"] == "0" for books in report["networks"].values())
        return booked and not report["pending"] and report["networks"]

    return await until(closed, "the books to close")


async def unknown(world, network):
    _, status = await tollway(world, "treasury", "status", "--json")
    return status["networks"][network]["unknown"]


async def account(world, *words):
    """Gives the result and the detail for one transaction."""
    status, reply = await tollway(world, "treasury", "account", *words, "--json")
    [item] = reply["items"]
    assert status == (item["result"] == "refused")
    return item["result"], item["detail"]
