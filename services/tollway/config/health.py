"""When Tollway stops taking payments that it could not pay out."""

from tollway.chains.network import Section


class Health(Section, frozen=True, kw_only=True):
    """docs/monitoring.md explains each."""
