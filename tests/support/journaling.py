"""Runs a route or a command, and fails unless it journals a change.

`unit/test_every_change_is_journaled.py` looks for the names that these functions are given.
"""

import re
from contextlib import asynccontextmanager

from tests.stack.audit.operating import tollway


@asynccontextmanager
async def journaled(world, name, who="cli:"):
    """The block must add an entry from `who`, with a before or an after."""
    [[last]] = await world.sql("SELECT coalesce(max(id), 0) FROM journal")
    yield
    query = """SELECT FROM journal WHERE id > $1 AND starts_with(sender, $2)
                 AND before IS DISTINCT FROM after"""
    assert await world.sql(query, last, who), f"{name} journaled no change"


async def journaled_call(world, route, *ids, body=None, token=None, who="admin"):
    """Calls the admin API. `ids` fill the route's braces in turn. Gives the reply."""
    method, path = re.sub(r"\{\w+\}", "{}", route).format(*ids).split()
    async with journaled(world, route, who):
        token = token or world.stack.admin_token
        status, reply = await world.request(method, world.stack.admin + path, token, body)
        assert status < 300, reply
    return reply


async def journaled_command(world, command, *words):
    """Gives the command's JSON."""
    async with journaled(world, command):
        status, reply = await tollway(world, *command.split(), *words, "--json")
        assert status == 0, reply
    return reply
