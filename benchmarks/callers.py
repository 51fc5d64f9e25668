"""HTTP callers that take little CPU, since they share the cores with what they measure."""

import asyncio
import time
from collections import Counter
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import msgspec

TURNED_AWAY = (429, 503)
TRY_AGAIN = ("settlement_pending", "unexpected_settle_error", "unexpected_verify_error")
# As `Retry-After` says.
RETRY_SECONDS = 1
MAX_TRIES = 60
CONNECTING_AT_ONCE = 64
# By reason, the requests that were made again. They are work too, so many would skew a figure.
REPEATED = Counter()


class Caller:
    """One kept connection, which asks one thing at a time."""

    def __init__(self, reader, writer, headers):
        self._reader, self._writer, self._headers = reader, writer, headers

    @classmethod
    async def open(cls, url, key):
        address = urlsplit(url)
        headers = (
            f"Host: {address.netloc}\r\nAuthorization: Bearer {key}\r\n"
            "Content-Type: application/json"
        )
        return cls(*await asyncio.open_connection(address.hostname, address.port), headers)

    def close(self):
        self._writer.close()

    async def succeed(self, path, body, verdict):
        """Asks again while it is told to, as a seller does. A refusal raises."""
        for _ in range(MAX_TRIES):
            status, reply = await self._post(path, body)
            if reply.get(verdict):
                return
            reason = reply.get("errorReason") or reply.get("invalidReason")
            if status not in TURNED_AWAY and reason not in TRY_AGAIN:
                break
            REPEATED[reason or reply.get("error")] += 1
            await asyncio.sleep(RETRY_SECONDS)
        raise RuntimeError(f"a payment was refused: {reply}")

    async def _post(self, path, body):
        body = body.encode()
        head = f"POST {path} HTTP/1.1\r\n{self._headers}\r\nContent-Length: {len(body)}\r\n\r\n"
        self._writer.write(head.encode() + body)
        head = (await self._reader.readuntil(b"\r\n\r\n")).lower()
        length = int(head.partition(b"content-length:")[2].partition(b"\r")[0])
        return int(head.split(None, 2)[1]), msgspec.json.decode(
            await self._reader.readexactly(length)
        )


async def drive(url, key, bodies, callers, verdict):
    """Each caller sends its next body when it has its answer. Gives seconds, and the latencies."""
    waiting, latencies, path = iter(bodies), [], urlsplit(url).path

    async def call(caller):
        for body in waiting:
            began = time.perf_counter()
            await caller.succeed(path, body, verdict)
            latencies.append(time.perf_counter() - began)

    with ExitStack() as exits:
        opened = []
        # All at once would overflow a listener's queue, and the kernel would wait a second.
        while missing := min(callers - len(opened), CONNECTING_AT_ONCE):
            more = await asyncio.gather(*(Caller.open(url, key) for _ in range(missing)))
            opened += [exits.enter_context(closing(caller)) for caller in more]
        began = time.perf_counter()
        await together(map(call, opened))
        return time.perf_counter() - began, latencies


async def together(coroutines):
    """Their results. The first failure cancels the others, and is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in coroutines]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]
