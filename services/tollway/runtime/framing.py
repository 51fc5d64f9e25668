"""Finds where a request's head and body end, so that the parser is never given half of one.

aiohttp's parser still judges every byte. What is malformed ends here at once, for it to refuse.
"""

import re
from typing import Final

# An MPP credential with the largest Stellar transaction has 45 KiB. Envoy passes on at most 60.
MAX_HEADER_BYTES: Final = 64 * 1024
MAX_HEADER_LINES: Final = 256
# The largest body from a stock SDK, with a Bazaar declaration, is a few kilobytes.
MAX_BODY_BYTES: Final = 256 * 1024
# A chunked body's sizes, extensions and trailers, together.
MAX_CHUNKING_BYTES: Final = 16 * 1024

_BLANK_LINE: Final = re.compile(rb"\n\r?\n")
_CHUNK_SIZE: Final = re.compile(rb"[0-9a-fA-F]+")


class TooLarge(Exception):
    """Its text says which limit was passed."""


def head_end(received: bytearray, searched: int = 0) -> int | None:
    """Returns the head's length once it is whole. The first `searched` bytes held no end."""
    if not received[:1].isupper():
        # No method begins so. It may be TLS, which would never send a blank line.
        return 1
    if blank := _BLANK_LINE.search(received, max(searched - 2, 0), MAX_HEADER_BYTES):
        if received.count(b"\n", 0, blank.start()) > MAX_HEADER_LINES:
            raise TooLarge(f"a request may have at most {MAX_HEADER_LINES} headers")
        return blank.end()
    if len(received) >= MAX_HEADER_BYTES:
        raise TooLarge(f"a request's headers may have at most {MAX_HEADER_BYTES} bytes")
    return None


class Body:
    """A body of a stated length, or a chunked one. `end` is asked again as more arrives."""

    def __init__(self, length: int | None) -> None:
        # A body that is too large ends one byte past the limit, which is enough to refuse it.
        self.is_cut_short = False
        self._content_bytes = 0
        self._next_line = 0
        self._in_trailers = False
        self._end: int | None = None
        if length is not None:
            self._skip(length)
            self._end = self._next_line

    def end(self, received: bytearray) -> int | None:
        """Returns the body's length on the wire once it is whole."""
        while self._end is None:
            line_end = received.find(b"\n", self._next_line) + 1
            if (line_end or len(received)) - self._content_bytes > MAX_CHUNKING_BYTES:
                raise TooLarge(f"chunk sizes and trailers may have {MAX_CHUNKING_BYTES} bytes")
            if not line_end:
                return None
            line, self._next_line = received[self._next_line : line_end], line_end
            if self._is_last(line):
                self._end = self._next_line
        return self._end if self._end <= len(received) else None

    def _is_last(self, line: bytearray) -> bool:
        if self._in_trailers:
            return not line.strip()
        if not (digits := _CHUNK_SIZE.match(line)):
            self.is_cut_short = True
        elif size := int(digits[0], 16):
            self._skip(size)
            self._next_line += 0 if self.is_cut_short else len(b"\r\n")
        else:
            self._in_trailers = True
        return self.is_cut_short

    def _skip(self, size: int) -> None:
        size = min(size, MAX_BODY_BYTES + 1 - self._content_bytes)
        self._content_bytes += size
        self._next_line += size
        self.is_cut_short = self._content_bytes > MAX_BODY_BYTES
