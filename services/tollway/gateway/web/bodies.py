"""Decodes untrusted JSON, with a limit on its depth."""

import re
from codecs import BOM_UTF8
from itertools import accumulate
from typing import Final, TypeVar

import msgspec

_T = TypeVar("_T")

# A stock body with a Bazaar declaration is 11 deep.
MAX_DEPTH: Final = 64

_STRING: Final = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_ALL_BUT_BRACKETS: Final = bytes(set(range(256)) - set(b"[]{}"))


def decode(body: bytes, kind: type[_T]) -> _T:
    """Returns the body as a `kind`. Raises `ValueError` with the cause."""
    if body.count(b"[") + body.count(b"{") > MAX_DEPTH:
        brackets = _STRING.sub(b"", body).translate(None, _ALL_BUT_BRACKETS)
        if max(accumulate(1 if b in b"[{" else -1 for b in brackets), default=0) > MAX_DEPTH:
            raise ValueError(f"the JSON is nested more than {MAX_DEPTH} deep")
    try:
        return msgspec.json.decode(body.removeprefix(BOM_UTF8), type=kind, strict=False)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
