"""Which stellar-rpc the model answers as, and how that node's operator has set it."""

from typing import Annotated, Final

from msgspec import Meta, Struct

PROTOCOL: Final = 27


class NodeSettings(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    version: Annotated[str, Meta(pattern=r"^\d+\.\d+\.\d+$")] = "27.1.1"
    preflight_enable_debug: bool = True
    max_events_limit: int = 10_000
    max_transactions_limit: int = 200

    def is_from(self, major: int, minor: int) -> bool:
        return tuple(map(int, self.version.split("."))) >= (major, minor)

    @property
    def protocol(self) -> int:
        """The newest that the node follows. Its major version is the newest that it knows."""
        return min(PROTOCOL, int(self.version.partition(".")[0]))
