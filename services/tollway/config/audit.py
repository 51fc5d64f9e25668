"""The `[audit]` section."""

from tollway.chains.network import Section


class Audit(Section, frozen=True, kw_only=True):
    pass
