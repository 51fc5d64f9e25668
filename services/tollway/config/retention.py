"""The `[retention]` section."""

from tollway.chains.network import Section


class Retention(Section, frozen=True, kw_only=True):
    pass
