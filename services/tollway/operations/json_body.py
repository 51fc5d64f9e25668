"""The base of every request and reply of Tollway's own."""

import msgspec


class Json(msgspec.Struct, kw_only=True, rename="camel", omit_defaults=True):
    """A body. Keys are camelCase, and what is not known is left out, not null."""
