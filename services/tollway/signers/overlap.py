"""Signs a batch on a signer that takes one message a call."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Final

from tollway.chains.ports import Unavailable

CALL_SECONDS: Final = 5
MAX_CALLS_AT_ONCE: Final = 64
FIRST_PAUSE_SECONDS: Final = 0.05
LONGEST_PAUSE_SECONDS: Final = 2
# Below the sender's own limit, so that the failure which it reports has the signer's words.
PATIENCE_SECONDS: Final = 20


class Transient(Unavailable):
    """The signer throttled this call, or stumbled on it."""


async def sign_each(
    sign: Callable[[bytes], Awaitable[bytes]], messages: Sequence[bytes]
) -> list[bytes]:
    """Repeats only the calls that failed, so that a throttled batch still comes to an end.

    That is safe, since a signature that never arrived was never sent to a chain.
    """
    clock = asyncio.get_running_loop().time
    deadline = clock() + PATIENCE_SECONDS
    turns = asyncio.Semaphore(MAX_CALLS_AT_ONCE)

    async def patiently(message: bytes) -> bytes:
        pause = FIRST_PAUSE_SECONDS
        async with turns:
            while True:
                try:
                    return await sign(message)
                except Transient:
                    if clock() + pause > deadline:
                        raise
                await asyncio.sleep(random.uniform(pause / 2, pause))
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    calls = [asyncio.create_task(patiently(message)) for message in messages]
    try:
        return await asyncio.gather(*calls)
    finally:
        for call in calls:
            call.cancel()
