"""Checks all the nodes of a network."""

import asyncio
from collections.abc import Awaitable, Iterable

from tollway.chains.ports import Unavailable


async def check_each(checks: Iterable[Awaitable[None]]) -> None:
    """One wrong node is an error. One that is down is not, as long as another answers."""
    outcomes = await asyncio.gather(*checks, return_exceptions=True)
    problems = [outcome for outcome in outcomes if outcome is not None]
    for problem in problems:
        if not isinstance(problem, Unavailable):
            raise problem
    if len(problems) == len(outcomes):
        raise problems[0]
