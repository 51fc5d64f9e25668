"""The `[limits]` section."""

from tollway.chains.network import Section


class Limits(Section, frozen=True, kw_only=True):
    pass
