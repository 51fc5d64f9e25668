"""A node's refusals, with its own words."""

from typing import Any, Final

import msgspec

from tollway.chains.ports import Unavailable
from tollway.chains.rpc.diagnosis import Trouble, diagnose

# A firewall may answer with a whole page.
MAX_QUOTED_CHARACTERS: Final = 300


class RpcError(Unavailable):
    """A node's error reply. Unless the caller knows what it means, it proves nothing."""

    def __init__(self, code: int, message: str, data: Any = None, status: int = 200) -> None:
        self.code = code
        self.message = message
        self.data = data
        self.status = status
        diagnosis = diagnose(code, message, data, status)
        self.kind = diagnosis.kind
        self.limit = diagnosis.limit
        self.retry_seconds = diagnosis.retry_seconds
        text = message
        if data and self.kind is not Trouble.REVERT:
            text += f" ({data if isinstance(data, str) else msgspec.json.encode(data).decode()})"
        said = code if status == 200 else f"HTTP {status}" + (f", {code}" if code else "")
        quoted = " ".join(text.split())[:MAX_QUOTED_CHARACTERS]
        super().__init__(f"the node answered {said}: {quoted}".removesuffix(": "))


class Throttled(Unavailable):
    """A rate limit let none of the calls through for as long as the caller could wait."""
