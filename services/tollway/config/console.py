"""The `[console]` section."""

from typing import Annotated, Final
from urllib.parse import quote

from msgspec import Meta, field

from tollway.chains.network import Section

# An http or https URL with a placeholder, or "" for no link.
TxUrl = Annotated[str, Meta(pattern=r"^(https?://\S*\{hash\}\S*)?$")]
TraceUrl = Annotated[str, Meta(pattern=r"^(https?://\S*\{traceId\}\S*)?$")]

EXPLORERS: Final = {
    "eip155:1": "https://etherscan.io/tx/{hash}",
    "eip155:10": "https://optimistic.etherscan.io/tx/{hash}",
    "eip155:130": "https://uniscan.xyz/tx/{hash}",
    "eip155:137": "https://polygonscan.com/tx/{hash}",
    "eip155:480": "https://worldscan.org/tx/{hash}",
    "eip155:8453": "https://basescan.org/tx/{hash}",
    "eip155:42161": "https://arbiscan.io/tx/{hash}",
    "eip155:43114": "https://snowtrace.io/tx/{hash}",
    "eip155:59144": "https://lineascan.build/tx/{hash}",
    "eip155:84532": "https://sepolia.basescan.org/tx/{hash}",
    "eip155:421614": "https://sepolia.arbiscan.io/tx/{hash}",
    "eip155:11155111": "https://sepolia.etherscan.io/tx/{hash}",
    "solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp": "https://explorer.solana.com/tx/{hash}",
    "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1": "https://explorer.solana.com/tx/{hash}?cluster=devnet",
    "stellar:pubnet": "https://stellar.expert/explorer/public/tx/{hash}",
    "stellar:testnet": "https://stellar.expert/explorer/testnet/tx/{hash}",
}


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
