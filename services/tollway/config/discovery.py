"""The `[discovery]` section. docs/discovery.md explains it."""

from tollway.chains.network import Count, Seconds, Section


class Discovery(Section, frozen=True, kw_only=True):
    # What /.well-known/x402.json calls this facilitator.
    name: str = "Tollway"
    self_registration: bool = False
    registrations_per_hour: Count = 60
    resources_per_merchant: Count = 1000
    # A resource that no one has paid for in this long leaves the catalogue.
    listing_seconds: Seconds = 30 * 86400
