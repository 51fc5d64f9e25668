"""One HTTP request of JSON-RPC calls, and its reply. Pure."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any, Final

import msgspec

from tollway.chains.rpc.errors import RpcError

Request = tuple[str, Any]

# Some nodes give a call's own error with HTTP 400.
ANSWERED: Final = (200, 400)
# Enough of a body that is no JSON-RPC reply to find its cause in.
MAX_TEXT_BYTES: Final = 16_384
# A part of a URL this long may be its key. Shorter ones are words such as "v2" or "solana".
_KEY_IN_URL: Final = re.compile(r"(?=\d*[a-zA-Z])[\w.~%-]{12,}")


class _Error(msgspec.Struct):
    code: int | str = 0
    message: str = ""
    data: Any = None


class _Reply(msgspec.Struct):
    id: int | str | None = None
    result: Any = msgspec.UNSET
    error: _Error | str | None = None


_decode: Final = msgspec.json.Decoder(_Reply | list[_Reply]).decode


def encode(requests: Sequence[Request]) -> bytes:
    """A lone call goes bare, since some plans take no batch, not even of one."""
    calls = [
        {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        for number, (method, params) in enumerate(requests)
    ]
    return msgspec.json.encode(calls if len(calls) > 1 else calls[0])


def outcomes(url: str, status: int, body: bytes, count: int) -> dict[int, Any] | RpcError:
    """The result or `RpcError` of each call that the reply names, or its refusal of them all."""
    try:
        decoded = _decode(body)
    except msgspec.DecodeError:
        decoded = []
    replies = decoded if isinstance(decoded, list) else [decoded]
    found: dict[int, Any] = {}
    errors = []
    for reply in replies:
        if reply.error is not None:
            errors.append(outcome := _error(url, status, reply.error))
        elif (outcome := reply.result) is msgspec.UNSET:
            continue
        if isinstance(reply.id, int) and 0 <= reply.id < count:
            found[reply.id] = outcome
    # geth refuses a batch with one error, under the id of its first call.
    if errors and len(errors) == len(replies) and len(found) < count:
        return errors[0]
    if found and (errors or status in ANSWERED):
        return found
    text = body[:MAX_TEXT_BYTES].decode(errors="replace")
    return RpcError(0, _without_key(url, text), status=status)


def retry_after_seconds(header: str, now: float) -> float:
    """The wait that a `Retry-After` header asks for, as seconds or as a date. Else 0."""
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).replace(tzinfo=UTC).timestamp() - now)
    return 0


def _error(url: str, status: int, error: _Error | str) -> RpcError:
    if isinstance(error, str):
        error = _Error(message=error)
    data = msgspec.json.decode(_without_key(url, msgspec.json.encode(error.data).decode()))
    code = error.code if isinstance(error.code, int) else 0
    return RpcError(code, _without_key(url, error.message), data, status)


def _without_key(url: str, text: str) -> str:
    """Providers quote the key that they refuse, and errors reach logs and sellers."""
    for part in _KEY_IN_URL.findall(url):
        text = text.replace(part, "…")
    return text
