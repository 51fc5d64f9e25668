"""Sends a payment's success, and records whether the kernel took the reply."""

import asyncio
import select
import socket
from enum import Enum, auto

import msgspec
from aiohttp import web

from tollway.gateway.context import ApiRequest
from tollway.gateway.settle.payments import ParsedPayment


class ReplyOutcome(Enum):
    # The kernel took all of it, which does not prove that the caller read it.
    WRITTEN = auto()
    # No byte of it left, and none will.
    NOT_WRITTEN = auto()
    # It waits in the process for a caller that is slow to read.
    UNKNOWN = auto()


async def send_success(call: ApiRequest, parsed: ParsedPayment, body: object) -> web.Response:
    """Returns the response, already sent. If it may not have left, its claim stays in doubt."""
    response, outcome = await send(call, body)
    claims = call.gateway.payments.claims
    match outcome:
        case ReplyOutcome.WRITTEN:
            claims.reply_written(parsed.id)
        case ReplyOutcome.NOT_WRITTEN:
            claims.reply_not_written(parsed.id, parsed.caller)
    return response


async def send(call: ApiRequest, body: object) -> tuple[web.Response, ReplyOutcome]:
    content = msgspec.json.encode(body)
    headers = call.reply_headers | {"Content-Length": str(len(content))}
    response = web.Response(headers=headers, content_type="application/json")
    return response, await write_out(call.request, response, content)


async def write_out(request: web.Request, response: web.Response, content: bytes) -> ReplyOutcome:
    """Returns how far the reply got. It never yields, so only this write can close the socket."""
    transport = request.transport
    if transport is None or transport.is_closing():
        return ReplyOutcome.NOT_WRITTEN
    if _has_hung_up(transport):
        transport.abort()
        return ReplyOutcome.NOT_WRITTEN
    await response.prepare(request)
    # uvloop would keep a small write until the end of its turn, and then fail without a word.
    transport.set_write_buffer_limits(high=0)
    await response.write(content)
    if transport.is_closing():
        return ReplyOutcome.NOT_WRITTEN
    transport.set_write_buffer_limits()
    return ReplyOutcome.UNKNOWN if transport.get_write_buffer_size() else ReplyOutcome.WRITTEN


def _has_hung_up(transport: asyncio.Transport) -> bool:
    """Whether the peer has closed. The kernel knows before the loop, yet would take a write."""
    descriptor, poller = transport.get_extra_info("socket").fileno(), select.poll()
    poller.register(descriptor, select.POLLIN)
    if not poller.poll(0):
        return False
    # What there is to read may be the caller's next request.
    borrowed = socket.socket(fileno=descriptor)
    try:
        return not borrowed.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    finally:
        borrowed.detach()
