"""The `[webhooks]` section."""

from tollway.chains.network import Section


class Webhooks(Section, frozen=True, kw_only=True):
    pass
