"""Free loopback ports, the same ones at the next start where possible."""

import json
import socket
import sys
from pathlib import Path
from typing import Final

LOOPBACK: Final = "127.0.0.1"


class Listeners:
    """Keeps each port bound, so that no one takes it while its server starts or restarts."""

    def __init__(self, memory: Path) -> None:
        self._memory = memory
        self._ports: dict[str, int] = json.loads(memory.read_text()) if memory.exists() else {}
        self._held: dict[str, socket.socket] = {}

    def port(self, name: str) -> int:
        if name not in self._held:
            self._held[name] = holder = self._bind(self._ports.get(name, 0))
            self._ports[name] = holder.getsockname()[1]
            if sys.platform != "linux":
                holder.close()  # Only Linux lets a server listen beside an idle holder.
            draft = self._memory.with_suffix(".draft")
            draft.write_text(json.dumps(self._ports, indent=2))
            draft.replace(self._memory)
        return self._ports[name]

    def address(self, name: str) -> str:
        return f"{LOOPBACK}:{self.port(name)}"

    def close(self) -> None:
        for holder in self._held.values():
            holder.close()

    def _bind(self, wanted: int) -> socket.socket:
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind((LOOPBACK, wanted))
        except OSError:
            holder.bind((LOOPBACK, 0))
        while holder.getsockname()[1] != wanted and holder.getsockname()[1] in self._ports.values():
            holder.close()  # Another name will ask for this one.
            holder = self._bind(0)
        return holder
