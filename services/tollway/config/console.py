"""The `[console]` section."""

from tollway.chains.network import Section


class Console(Section, frozen=True, kw_only=True):
    pass
