"""Commands whose reader leaves early, as in `tollway report | head`."""

import asyncio
import os
from datetime import UTC, datetime

import pytest


async def run_with_no_reader(command, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    env = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    with open(writer, "wb") as pipe:  # noqa: ASYNC230
        process = await asyncio.create_subprocess_exec(
            *command, stdout=pipe, stderr=asyncio.subprocess.PIPE, env=env
        )
    _, errors = await process.communicate()
    return process.returncode, errors.decode()


@pytest.mark.parametrize(
    ("command", "unbuffered"),
    [
        (f"report --month {datetime.now(UTC):%Y-%m}", "1"),
        ("ledger export --format csv", "1"),
        # Its output is short, so the write fails only as it ends.
        ("ledger", ""),
        ("merchants --help", ""),
    ],
    ids=["report", "export", "short", "help"],
)
async def test_a_command_that_is_cut_off_ends_quietly(shared, command, unbuffered):
    command = shared.stack.command(*command.split())
    assert await run_with_no_reader(command, unbuffered) == (141, "")
