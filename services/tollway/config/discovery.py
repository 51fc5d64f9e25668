"""The `[discovery]` section."""

from tollway.chains.network import Section


class Discovery(Section, frozen=True, kw_only=True):
    pass
