"""The one way in which every family asks its keys for signatures."""

import asyncio
from collections.abc import Sequence
from typing import Final

from tollway.chains.ports import KeySigner, SignerUnavailable

# The network's next batch waits for this one, and some transactions expire in about this time.
SIGNING_SECONDS: Final = 30


async def sign_batched(requests: Sequence[tuple[KeySigner, bytes]]) -> list[bytes]:
    """A signature for each message, in order. Each key gets one call, and the calls overlap.

    The chain may move on meanwhile. That is safe: the store refuses a slot that was given out.
    """
    batches: dict[str, tuple[KeySigner, list[bytes]]] = {}
    for signer, message in requests:
        batches.setdefault(signer.address, (signer, []))[1].append(message)
    calls = [asyncio.create_task(signer.sign(batch)) for signer, batch in batches.values()]
    try:
        async with asyncio.timeout(SIGNING_SECONDS):
            replies = await asyncio.gather(*calls)
    except TimeoutError:
        raise SignerUnavailable("a signer did not answer in time") from None
    finally:
        for call in calls:
            call.cancel()
    signatures = {
        address: dict(zip(batch, reply, strict=True))
        for (address, (_, batch)), reply in zip(batches.items(), replies, strict=True)
    }
    return [signatures[signer.address][message] for signer, message in requests]
