"""The `[console]` section."""

from typing import Annotated
from urllib.parse import quote

from msgspec import Meta, field

from tollway.chains.families import EXPLORERS
from tollway.chains.network import Section

# An http or https URL with a placeholder, or "" for no link.
TxUrl = Annotated[str, Meta(pattern=r"^(https?://\S*\{hash\}\S*)?$")]
TraceUrl = Annotated[str, Meta(pattern=r"^(https?://\S*\{traceId\}\S*)?$")]


class Console(Section, frozen=True, kw_only=True):
    enabled: bool = True
    session_seconds: Annotated[int, Meta(ge=60, le=30 * 86400)] = 12 * 3600
    trace_url: TraceUrl = ""
    # By network, in place of the usual ones.
    explorers: dict[str, TxUrl] = field(default_factory=dict)

    def transaction_link(self, network: str, tx_hash: str) -> str:
        template = self.explorers.get(network, EXPLORERS.get(network, ""))
        return template.replace("{hash}", quote(tx_hash, safe=""))

    def trace_link(self, trace_id: str) -> str:
        return self.trace_url.replace("{traceId}", quote(trace_id, safe=""))
