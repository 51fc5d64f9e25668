"""One JSON-RPC client for every chain family."""

from tollway.chains.rpc.client import (
    FAILURES,
    MAX_ERRORS_IN_A_ROW,
    JsonRpc,
    StallWatch,
    check_each,
    read,
)
from tollway.chains.rpc.errors import RpcError
from tollway.chains.rpc.limits import MAX_BATCH
from tollway.chains.rpc.provider import CALLS
from tollway.chains.rpc.wire import Request

__all__ = [
    "CALLS",
    "FAILURES",
    "MAX_BATCH",
    "MAX_ERRORS_IN_A_ROW",
    "JsonRpc",
    "Request",
    "RpcError",
    "StallWatch",
    "check_each",
    "read",
]
