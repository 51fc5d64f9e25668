"""One JSON-RPC client for every chain family."""

from tollway.chains.rpc.client import (
    CALLS,
    FAILURES,
    MAX_BATCH,
    MAX_ERRORS_IN_A_ROW,
    JsonRpc,
    Request,
    RpcError,
    StallWatch,
    check_each,
    read,
)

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
