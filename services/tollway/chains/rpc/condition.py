"""How a URL has lately served one process, in a form that is safe to show. Pure."""

import re
from collections.abc import Mapping
from typing import Final
from urllib.parse import urlsplit

from msgspec import Struct

MAX_TROUBLE_LENGTH: Final = 300


class NodeCondition(Struct, frozen=True, kw_only=True, omit_defaults=True):
    # Its place in `rpcUrls`.
    number: int
    provider: str
    # Why the last request failed. Empty if it was answered.
    trouble: str = ""
    # How long ago that request ended, and the first in a row that fared alike. None before any.
    asked_seconds_ago: float | None = None
    same_for_seconds: float = 0
    # What calls are held to, stated or learned. By method, with "" for all together.
    calls_per_second: Mapping[str, float] = {}
    batch_size: int


class Streak:
    """The latest requests in a row that were all answered, or that all failed."""

    def __init__(self) -> None:
        self.trouble = ""
        self.began_at = 0.0
        self.last_at: float | None = None

    def note(self, trouble: str, now: float) -> None:
        if self.last_at is None or bool(trouble) != bool(self.trouble):
            self.began_at = now
        self.trouble, self.last_at = trouble[:MAX_TROUBLE_LENGTH], now


def provider_name(url: str) -> str:
    """The end of the URL's host. Keys sit in logins, paths and queries, and some in subdomains."""
    host = urlsplit(url).hostname or ""
    is_address = ":" in host or re.fullmatch(r"[\d.]+", host)
    return host if is_address else ".".join(host.rstrip(".").split(".")[-2:])
