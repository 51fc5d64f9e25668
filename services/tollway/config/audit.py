"""The `[audit]` section."""

from tollway.chains.network import Seconds, Section


class Audit(Section, frozen=True, kw_only=True):
    # How often the recorders, all together, reconcile what is new.
    period_seconds: Seconds = 300
    # How often that run also reads again the postings that it has already passed.
    sweep_seconds: Seconds = 86400
    # How long a node may fail to show an effect that another node showed as final.
    node_lag_seconds: Seconds = 120
